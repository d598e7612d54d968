"""Bloch-McConnell fits of regions' mean spectra, which determine what single voxels do not.

Averaging spectra of different B0 and B1 would blur the water line, and interpolation would too.
So each voxel's own fit first says how its spectra would change at the region's B0 and B1.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cestlearn.fitting.exchange_fit import ExchangeFit, fit_levels
from cestlearn.fitting.exchange_problem import Level
from cestlearn.physics.exchange_model import RELATIVE_B1

_VOXELS_PER_BATCH = 128


@torch.no_grad()
def fit_regions(
    fit: ExchangeFit, levels: Sequence[Level], regions: Sequence[Tensor], backend: str
) -> ExchangeFit:
    """Fit the mean of `levels` in each of `regions`, which are masks of voxels that `fit` has."""
    b1, t1, center, nominal = map(
        fit.model.columns.index, (RELATIVE_B1, "t1_s", "water_center", "b1_ut")
    )
    pairs = zip(levels, fit.b1_gains, strict=True)
    levels = [replace(level, peak_ut=gain * level.peak_ut) for level, gain in pairs]
    inside = [region.nonzero()[:, 0].to(fit.parameters.device) for region in regions]
    mean_b1 = torch.stack([fit.parameters[rows, b1].mean() for rows in inside])
    mean_t1 = torch.stack([1 / (1 / fit.parameters[rows, t1]).mean() for rows in inside])

    def mean_of(level: Level, rows: Tensor, region_b1: Tensor) -> Tensor:
        model = fit.model.under(level.saturation, level.peak_ut / level.b1_ut)
        offsets, shifts = level.offsets_ppm.to(level.z), level.shift_ppm.to(level.z)
        total = torch.zeros_like(offsets)
        for batch in rows.split(_VOXELS_PER_BATCH):
            own = fit.parameters[batch]
            own[:, nominal] = level.b1_ut
            moved = own.clone()
            own[:, center] += shifts[batch]
            moved[:, center], moved[:, b1] = model.parameters["water_center"].start, region_b1
            change = model.spectrum(moved, offsets) - model.spectrum(own, offsets)
            total += (level.z[batch].abs() + change).sum(dim=0)
        return total / len(rows)

    means = [
        replace(
            level,
            z=torch.stack([mean_of(level, *pair) for pair in zip(inside, mean_b1, strict=True)]),
            shift_ppm=torch.zeros_like(mean_b1),
        )
        for level in levels
    ]
    return fit_levels(fit.model, means, mean_t1, mean_b1, backend=backend)
