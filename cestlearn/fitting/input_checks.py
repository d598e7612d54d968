"""What the spectra and their offsets must offer before any method may fit them."""

import torch
from torch import Tensor

from cestlearn.core.checks import check_offsets_in_ppm
from cestlearn.core.errors import InputError, listed
from cestlearn.core.status import Status
from cestlearn.fitting.jacobians import spectrum_and_jacobian
from cestlearn.fitting.stages import outside, steps_of
from cestlearn.physics.signal_model import SignalModel


def check_shapes(z: Tensor, offsets_ppm: Tensor) -> None:
    """Refuse spectra whose last axis does not have one entry for each offset."""
    if offsets_ppm.ndim != 1 or z.shape[-1:] != offsets_ppm.shape:
        raise InputError(
            f"the spectra have shape {tuple(z.shape)} and the offsets {tuple(offsets_ppm.shape)}. "
            "Give one offset for each entry along the spectra's last axis."
        )


def included(offsets_ppm: Tensor, table: SignalModel) -> Tensor:
    """Mark the offsets that lie outside the table's excluded ranges."""
    return outside(offsets_ppm, table.exclude_ppm)


def used_offsets(offsets_ppm: Tensor, table: SignalModel) -> Tensor:
    """Mark the offsets that the fit uses, and refuse a list that cannot determine the pools."""
    used = included(offsets_ppm, table)
    samples = offsets_ppm[used].unique()
    if len(samples) < len(table.free_names):
        raise InputError(
            f"{len(samples)} distinct offsets cannot determine {len(table.free_names)} free "
            "parameters. Use a pool file with fewer pools or more fixed parameters."
        )
    check_offsets_in_ppm(offsets_ppm)
    for pool, (center, reach) in table.windows.items():
        if (samples - center).abs().min() > reach:
            raise InputError(
                f"the {pool} pool at {center:g} ppm has no sample within {reach:g} ppm, so "
                "its map would mean nothing. Check the offsets, or use a pool file without it."
            )
    for step in steps_of(table, samples) if table.stages else ():
        if (count := int(step.used.sum())) < len(step.names):
            raise InputError(
                f"{count} offsets cannot determine {listed(step.names)}, which are fitted by "
                "themselves. Change the ranges of the fit in a pool file."
            )
    table.check_offsets(samples.tolist())
    return used


def check_normalised(spectra: Tensor, status: Tensor) -> None:
    """Refuse spectra (..., n_offsets) of which most lie far outside 0 to 1."""
    too_large = status == Status.OUT_OF_RANGE
    if too_large.sum() > (status == Status.OK).sum():
        raise InputError(
            f"most spectra reach about {float(spectra[too_large].amax(dim=1).median()):.3g}, so "
            "they are not normalised. Divide them by M0."
        )


def check_formula(model: SignalModel, offsets_ppm: Tensor) -> None:
    """Refuse a formula that is not finite at its start, or ignores a parameter that it fits."""
    if model.is_lorentzian:
        return
    if not model.parameters:
        model.formula(offsets_ppm, {})  # It says why there is nothing to fit.
    start, lower, upper = offsets_ppm.new_tensor(model.limits)
    points = torch.stack([start, lower + 0.37 * (upper - lower)])
    z, jacobian = spectrum_and_jacobian(points, offsets_ppm, model)
    slopes = {name: jacobian[:, model.columns.index(name)] for name in model.free_names}
    named = {"the formula": z} | {f"the slope by {name}": one for name, one in slopes.items()}
    for name, values in named.items():
        if len(bad := offsets_ppm[~values[0].isfinite()]):
            raise InputError(
                f"in the model {model.title}, {name} is not finite at {float(bad[0]):g} ppm with "
                "the parameters' start values. Change those, or leave the offset out in "
                "exclude_ppm."
            )
    if idle := [name for name, one in slopes.items() if not one.any()]:
        raise InputError(
            f"in the model {model.title}, Z does not depend on {listed(idle)} at these offsets. "
            "Use every parameter, in torch operations that pass gradients."
        )
