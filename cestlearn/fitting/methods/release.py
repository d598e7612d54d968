"""Dropping the boxes that do harm.

KALE and IDEAL, as published, keep every box. That forces a parent's values on an outlier, on a
tube of uniform liquid and on a spectrum with a B0 shift.
"""

import torch
from torch import Tensor

from cestlearn.fitting.fitter import Fitter
from cestlearn.fitting.solver import Solution

_MAX_COST_OF_A_BOX = 3.0
"""As a multiple of the cost without it."""


def release(boxed: Solution, z: Tensor, fitter: Fitter, check_all: bool) -> Solution:
    """Replace the fits of `z` whose box costs too much by free ones."""
    rows = torch.arange(len(z), device=z.device)
    if not check_all:  # A free fit will hardly beat the best voxels, so only costly ones try it.
        low_cost = boxed.cost.cpu().kthvalue(1 + len(z) // 10).values.item()
        rows = rows[boxed.cost > _MAX_COST_OF_A_BOX * low_cost]
    if len(rows) == 0:
        return boxed
    free = fitter.free(z[rows])
    wins = free.converged & (boxed.cost[rows] > _MAX_COST_OF_A_BOX * free.cost)
    return boxed.with_rows(rows[wins], free.select(wins))
