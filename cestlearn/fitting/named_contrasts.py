"""Contrasts by the names of their maps, such as `ld_3.5ppm`, for use as training targets."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.fitting import contrasts
from cestlearn.fitting.fit import Method
from cestlearn.physics.signal_model import WATER, SignalModel

_AT_OFFSET = re.compile(r"(ld|mtr_asym)_([+-]?\d+(?:\.\d*)?)(?:ppm)?")


def spelled_contrasts(wanted: Sequence[str], model: SignalModel) -> tuple[str, ...]:
    """Return the names as `fit` writes them, and refuse those that are no contrast."""
    inverse = [f"{pool}_mtr_rex" for pool in model.pool_names if pool != WATER]
    names = []
    for name in wanted:
        if found := _AT_OFFSET.fullmatch(name.lower()):
            kind, offset_ppm = found[1], float(found[2])
            names.append(f"{kind}_{offset_ppm if kind == 'ld' else abs(offset_ppm):g}ppm")
        elif name in inverse:
            names.append(name)
        else:
            examples = ", ".join(["ld_3.5ppm", "ld_-3.5ppm", "mtr_asym_3.5ppm", *inverse[:1]])
            raise InputError(
                f"targets.contrasts: '{name}' is no contrast that a model can learn. Name them as "
                f"`fit` does, such as {examples}."
            )
    return tuple(dict.fromkeys(names))


def named_contrasts(
    names: Sequence[str],
    z: Tensor,
    offsets_ppm: Tensor,
    parameters: Tensor,
    model: SignalModel,
    method: Method,
    mask: Tensor | None = None,
) -> Tensor:
    """Return the contrasts (n_voxels, n_names) of corrected spectra `z` and their `parameters`."""
    columns, difference = [z[:, :0]], None
    for name in names:
        if (found := _AT_OFFSET.fullmatch(name)) is None:
            columns.append(
                contrasts.inverse_difference(parameters, model, name[: -len("_mtr_rex")])
            )
        elif found[1] == "mtr_asym":
            columns.append(contrasts.mtr_asymmetry(z, offsets_ppm, float(found[2])))
        else:
            difference = difference or contrasts.lorentzian_difference(
                z, offsets_ppm, method.for_reference, mask, model.spoilt_ppm
            )
            columns.append(difference.at(float(found[2])))
    return torch.column_stack([column.to(z) for column in columns])
