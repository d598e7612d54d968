"""IDEAL: fit the image from coarse to fine, each scale in a box around the one before."""

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.fitting.fitter import Fitter, OnProgress, silent
from cestlearn.fitting.methods.background import fit_apart_from_background
from cestlearn.fitting.methods.layout import Layout, sum_by_cell
from cestlearn.fitting.methods.release import release
from cestlearn.fitting.solver import Solution
from cestlearn.fitting.task import Estimate, FitTask

RELATIVE_REACH = 0.10
"""For the baseline, amplitudes and widths."""
CENTER_REACH_IN_WIDTHS = 0.05
_CHEAP_TO_CHECK = 64


def fit_ideal(task: FitTask) -> Estimate:
    """Fit an image from coarse to fine. A list of spectra is refused."""
    return fit_apart_from_background(_fit_tissue, task)


def _fit_tissue(
    z: Tensor, layout: Layout | None, fitter: Fitter, on_progress: OnProgress
) -> Solution:
    if layout is None:
        raise InputError(
            "ideal needs an image, but the spectra form a list. Give them as (x, y, offsets) or "
            "(x, y, z, offsets), or use another method."
        )
    return _fit_scale(z, torch.ones_like(z[:, :1]), layout, fitter, on_progress)


def _fit_scale(
    sums: Tensor, counts: Tensor, layout: Layout, fitter: Fitter, on_progress: OnProgress
) -> Solution:
    """Fit cells that each hold the sum of the spectra of `counts` voxels of the mask."""
    if len(sums) == 1:
        return fitter.free(sums / counts, on_progress)
    coarse, cell = layout.coarsened()
    above = _fit_scale(sum_by_cell(sums, cell), sum_by_cell(counts, cell), coarse, fitter, silent)
    start = layout.interpolate_from(coarse, above.parameters)
    reach = RELATIVE_REACH * start.abs()
    names = fitter.table.columns
    for column, (name, parameter) in enumerate(fitter.table.parameters.items()):
        if name.endswith("_center") and (width := f"{name.removesuffix('center')}width") in names:
            reach[:, column] = CENTER_REACH_IN_WIDTHS * start[:, names.index(width)]
        elif parameter.lower < 0 and not name.endswith("_amplitude"):  # It may have to pass 0.
            reach[:, column] = RELATIVE_REACH * (parameter.upper - parameter.lower)
    boxed = fitter.boxed(sums / counts, start, reach, on_progress)
    return release(boxed, sums / counts, fitter, check_all=len(sums) <= _CHEAP_TO_CHECK)
