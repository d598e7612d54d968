"""Dropping the boxes that do harm.

KALE and IDEAL, as published, keep every box. That forces a parent's values on an outlier, on a
tube of uniform liquid and on a spectrum with a B0 shift.
"""

from torch import Tensor

from cestlearn.fitting.fitter import Fitter
from cestlearn.fitting.solver import Solution

_MAX_COST_OF_A_BOX = 3.0
"""As a multiple of the cost without it."""


def release(boxed: Solution, z: Tensor, fitter: Fitter, check_all: bool) -> Solution:
    """Replace the fits of `z` whose box costs too much by free ones."""
    if check_all:
        return box_or_free(boxed, fitter.free(z))
    # A free fit will hardly beat the best voxels, so only costly ones try it.
    low_cost = boxed.cost.cpu().kthvalue(1 + len(z) // 10).values.item()
    rows = (boxed.cost > _MAX_COST_OF_A_BOX * low_cost).nonzero()[:, 0]
    if len(rows) == 0:
        return boxed
    return boxed.with_rows(rows, box_or_free(boxed.select(rows), fitter.free(z[rows])))


def box_or_free(boxed: Solution, free: Solution) -> Solution:
    """Choose, for each spectrum, its free fit where the box costs too much."""
    wins = (free.converged & (boxed.cost > _MAX_COST_OF_A_BOX * free.cost)).nonzero()[:, 0]
    return boxed.with_rows(wins, free.select(wins)) if len(wins) else boxed
