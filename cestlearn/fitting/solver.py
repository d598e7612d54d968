"""The bounded Levenberg-Marquardt method that both back ends run, and its constants.

With H = J'J and g = J'r, each step solves

    (H + damping * diag(H + RANGE_WEIGHT * cost / range^2) + diag(|g| / room)) step = -g

where `room` is each parameter's distance to the bound that descent takes it towards. That last
term is the Coleman-Li scaling: a parameter slows down before its bound instead of hitting it.
An amplitude that hits zero early leaves its width and centre without a gradient, which is how
clipping solvers end in poor minima. The term in `range`, the distance between the bounds,
stops the width and centre of a vanishing pool from jumping about and stalling the other
parameters. The damping follows Nielsen's gain-ratio rule.

A back end's `solve` takes starts and bounds from the table, or from `limits`, which holds the
start, lower and upper vectors of each voxel: (n_voxels, 3, n_parameters).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MAX_ITERATIONS = 500
RANGE_WEIGHT = 10.0
INITIAL_DAMPING = 3e-4
MAX_DAMPING = 1e10
MIN_DAMPING_IN_EPSILONS = 8.0
"""Damping below a few rounding errors would let the Cholesky factorisation fail."""
STEP_BACK = 0.05
"""A step that would cross a bound leaves this share of the way there untravelled."""
TINY = 1e-10
"""Keeps diagonals and distances to bounds clear of zero and of slow subnormal numbers."""
TOLERANCE = 1e-5
"""A voxel is done when a step's actual and predicted gains are both under this share of its
cost, or are lost in rounding."""


class Solution(NamedTuple):
    """A back end's result, with one row per voxel."""

    parameters: Tensor
    cost: Tensor
    """The sum of squared residuals."""
    iterations: Tensor
    converged: Tensor

    @staticmethod
    def joined(parts: Sequence["Solution"]) -> "Solution":
        """Put the rows of several solutions one after the other."""
        return Solution(*map(torch.cat, zip(*parts, strict=True)))

    def select(self, rows: Tensor) -> "Solution":
        """Return the solution of the voxels in `rows`."""
        return Solution(*(field[rows] for field in self))

    def with_rows(self, rows: Tensor, other: "Solution") -> "Solution":
        """Return a copy in which `other` replaces the voxels in `rows`."""
        return Solution(*(a.index_put((rows,), b) for a, b in zip(self, other, strict=True)))
