"""Dropping the boxes that do harm.

KALE and IDEAL, as published, keep every box. That forces a parent's values on an outlier, on a
tube of uniform liquid and on a spectrum with a B0 shift.
"""

from torch import Tensor

from cestlearn.fitting.fitter import Fitter
from cestlearn.fitting.solver import Solution

_MAX_COST_OF_A_BOX = 3.0
"""As a multiple of the cost without it."""


def release(boxed: Solution, z: Tensor, fitter: Fitter, floor: Tensor | float) -> Solution:
    """Replace the fits of `z` whose box costs too much by free ones.

    `floor` is a cost that a free fit will hardly beat, for all rows or for each. Only the rows far
    above it are tried.
    """
    rows = (boxed.cost > _MAX_COST_OF_A_BOX * floor).nonzero()[:, 0]
    if len(rows) == 0:
        return boxed
    return boxed.with_rows(rows, box_or_free(boxed.select(rows), fitter.free(z[rows])))


def box_or_free(boxed: Solution, free: Solution) -> Solution:
    """Choose, for each spectrum, its free fit where the box costs too much."""
    wins = (free.converged & (boxed.cost > _MAX_COST_OF_A_BOX * free.cost)).nonzero()[:, 0]
    return boxed.with_rows(wins, free.select(wins)) if len(wins) else boxed


def low_cost(solution: Solution) -> float:
    """Return the cost of the best voxels, as the tenth percentile."""
    return solution.cost.cpu().kthvalue(1 + len(solution.cost) // 10).values.item()
