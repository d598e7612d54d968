"""What a signal model needs to know of the scan, such as T1: one value, or one for each voxel."""

from collections.abc import Mapping

import torch
from torch import Tensor

from cestlearn.core.errors import InputError, listed
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import KNOWN_VALUES

Known = Mapping[str, Tensor | float]
"""Values by the names of `KNOWN_VALUES`. A tensor has the spectra's leading shape."""


def bind(model: SignalModel, known: Known, like: Tensor) -> tuple[SignalModel, Tensor | None]:
    """Return the model with typical values for its `needs`, and each voxel's own if they differ.

    `like` are the spectra (..., n_offsets). The voxels' values are (n_voxels, n_needs), with NaN
    where one is missing or implausible.
    """
    known = {n: one.start for n, one in model.parameters.items() if n in model.needs} | dict(known)
    if missing := [name for name in model.needs if name not in known]:
        raise InputError(
            f"the model {model.title} needs {listed([KNOWN_VALUES[n].meaning for n in missing])}. "
            f"Give {listed([f'`{name}`' for name in missing])}."
        )
    typical, columns = {}, []
    for name in model.needs:
        entry, values = KNOWN_VALUES[name], torch.as_tensor(known[name], dtype=like.dtype).detach()
        if values.numel() > 1 and values.shape != like.shape[:-1]:
            raise InputError(
                f"`{name}` has shape {tuple(values.shape)}, and the spectra have the leading shape "
                f"{tuple(like.shape[:-1])}. Give one value, or one for each spectrum."
            )
        values, (low, high) = values.flatten().to(like), entry.plausible
        typical[name] = float(values[values > 0].median() if (values > 0).any() else values[0])
        if not low <= typical[name] <= high:
            raise InputError(
                f"`{name}` is {typical[name]:g}. Give {entry.meaning} in {entry.unit}, from "
                f"{low:g} to {high:g}."
            )
        columns.append(values.masked_fill(~((values >= low) & (values <= high)), torch.nan))
    if all(len(column) == 1 for column in columns):
        return model.given(**typical), None
    return model.given(**typical), torch.stack(torch.broadcast_tensors(*columns), dim=1)


def known_in(parameters: Tensor | None, model: SignalModel) -> Known:
    """Return the values for the model's `needs` that a parameter array holds."""
    if parameters is None:
        return {}
    return {name: parameters[..., model.columns.index(name)] for name in model.needs}
