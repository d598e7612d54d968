"""Plausibility checks that stop a wrong input before it becomes a plausible map."""

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.status import Status, flag

# Most protocols spend most of their frames within a few ppm of water. Wide ones, for MT or
# paramagnetic agents, still take finer steps than any list in Hz does.
MAX_MEDIAN_OFFSET_PPM = 30.0
_COARSEST_STEP_PPM = 4.0
MIN_OFFSET_SPAN_PPM = 0.25
MAX_DIP_OFFSET_PPM = 1.0
_SHIMMED_SHARE = 0.03
# Noise and motion lift Z a little over 1. Values past these come from a near-zero M0.
Z_RANGE = (-1.0, 2.0)
B1_RANGE = (0.2, 3.0)
MAX_B0_SHIFT_PPM = 2.0
MAX_T1_S = 10.0
MAX_COLUMNS = 2000
"""The most columns of a user's matrix. One with more is most likely transposed."""


def check_offsets_in_ppm(offsets_ppm: Tensor) -> None:
    """Refuse offsets that cannot be in ppm."""
    if not offsets_ppm.isfinite().all():
        raise InputError("the offsets hold NaN or infinity. List M0 frames as -300 ppm.")
    distinct = offsets_ppm.unique()
    low, high = float(distinct[0]), float(distinct[-1])
    is_wide = len(distinct) > 3 and distinct.abs().median() > MAX_MEDIAN_OFFSET_PPM
    if is_wide and distinct.diff().min() > _COARSEST_STEP_PPM:
        raise InputError(
            f"the offsets run from {low:g} to {high:g} ppm, so they look like Hz. Convert them "
            "with `offset_unit='hz'` and the scanner's `frequency_mhz`. If other lists are in ppm, "
            "start this one with the line '# Hz' and give only the frequency."
        )
    if len(distinct) > 3 and high - low < MIN_OFFSET_SPAN_PPM:
        raise InputError(
            f"the offsets span only {low:g} to {high:g} ppm. If they were in ppm already, do not "
            "convert them from Hz."
        )


def check_water_dip(z: Tensor, offsets_ppm: Tensor, b0_map_ppm: Tensor | None = None) -> None:
    """Refuse usable spectra `z` (n_voxels, n_offsets) that are darkest far from 0 ppm.

    A poor shim moves the dip in most voxels but not in all, or as the `b0_map_ppm` says.
    """
    # A shortened protocol may skip the water line, and then any offset can be the darkest.
    if len(z) == 0 or offsets_ppm.abs().min() > MAX_DIP_OFFSET_PPM / 2:
        return
    dips = offsets_ppm[z.argmin(dim=1).to(offsets_ppm.device)]
    dip_ppm = float(dips.median())
    expected = 0.0 if b0_map_ppm is None else float(b0_map_ppm.nanmedian())
    some_near = (dips.abs() <= MAX_DIP_OFFSET_PPM / 2).float().mean() >= _SHIMMED_SHARE
    limit = MAX_B0_SHIFT_PPM if some_near else MAX_DIP_OFFSET_PPM
    if abs(dip_ppm) > limit and not abs(dip_ppm - expected) <= MAX_DIP_OFFSET_PPM:
        raise InputError(
            f"the water dip is at {dip_ppm:g} ppm, far from 0 ppm. List the offsets in the order "
            "of the frames, and relative to water. If the scan was that far off resonance, give a "
            "B0 map."
        )


def spectrum_status(z: Tensor) -> Tensor:
    """Return the status (...) of normalised spectra `z` (..., n_offsets) before any fit."""
    low, high = z.aminmax(dim=-1)  # Both are NaN if any sample is.
    status = torch.zeros(z.shape[:-1], dtype=torch.uint8, device=z.device)
    status = flag(status, ~(low.isfinite() & high.isfinite()), Status.NOT_FINITE)
    flat = high == low if z.shape[-1] > 1 else high == 0
    status = flag(status, flat, Status.NO_SIGNAL)
    return flag(status, (low < Z_RANGE[0]) | (high > Z_RANGE[1]), Status.OUT_OF_RANGE)


def b1_map_status(relative_b1: Tensor) -> Tensor:
    """Flag the voxels whose relative B1 is missing or beyond what a coil produces."""
    return _field_status((relative_b1 >= B1_RANGE[0]) & (relative_b1 <= B1_RANGE[1]))


def b0_map_status(shift_ppm: Tensor) -> Tensor:
    """Flag the voxels whose B0 shift is missing or too large to correct."""
    return _field_status(shift_ppm.abs() <= MAX_B0_SHIFT_PPM)


def _field_status(usable: Tensor) -> Tensor:
    return flag(torch.zeros_like(usable, dtype=torch.uint8), ~usable, Status.BAD_FIELD_MAP)
