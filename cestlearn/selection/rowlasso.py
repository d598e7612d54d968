"""The rowLASSO problem on standardised data, and the search for a support of a given size.

    minimise  |Y - X W'|^2 / (2 n)  +  penalty * sum over inputs j of |W[:, j]|

This is scikit-learn's `MultiTaskLasso` with alpha = penalty. W is a layer's weight, so an input's
"row" of the paper's coefficient matrix is a column here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MIN_RELATIVE_PENALTY = 1e-5
_TIE = 1.001
"""Inputs that enter at penalties closer than this ratio count as entering together."""


class RowLassoProblem(NamedTuple):
    """A tuple, so that Lightning can move it between devices as a batch."""

    gram: Tensor
    """X'X / n."""
    cross: Tensor
    """Y'X / n."""

    @property
    def max_penalty(self) -> float:
        """The smallest penalty that removes every input."""
        return float(self.cross.norm(dim=0).max())

    @property
    def lipschitz(self) -> float:
        return float(torch.linalg.eigvalsh(self.gram)[-1])

    def gradient(self, weight: Tensor) -> Tensor:
        """The gradient of the squared-error term."""
        return torch.addmm(self.cross, weight, self.gram, beta=-1)

    def violation(self, weight: Tensor, penalty: float) -> float:
        """The worst breach of the optimality conditions, as a share of the penalty."""
        gradient, norms = self.gradient(weight), weight.norm(dim=0)
        retained = (gradient + penalty * weight / norms).norm(dim=0)
        removed = (gradient.norm(dim=0) - penalty).clamp_min(0)
        return float(torch.where(norms > 0, retained, removed).max()) / penalty


def support(weight: Tensor) -> list[int]:
    return weight.norm(dim=0).nonzero()[:, 0].tolist()


def support_of_size(
    problem: RowLassoProblem, size: int, solve: Callable[[float], Tensor]
) -> list[int]:
    """Search the penalty at which `solve(penalty)` retains `size` inputs.

    The search comes down from the largest penalty and then bisects. If no penalty gives that size,
    because inputs enter together or the path ends early, the last solution decides: retained
    inputs rank by their weights' norm, and the others after them by how near they are to entering.
    """
    too_few, too_many = problem.max_penalty, None
    floor = MIN_RELATIVE_PENALTY * problem.max_penalty
    while True:
        penalty = max(too_few / 4, floor) if too_many is None else math.sqrt(too_few * too_many)
        weight = solve(penalty)
        found = len(support(weight))
        too_few, too_many = (penalty, too_many) if found < size else (too_few, penalty)
        if found == size or too_few < _TIE * (too_many or floor):
            break
    norms = weight.norm(dim=0)
    rank = torch.where(norms > 0, norms, problem.gradient(weight).norm(dim=0) - 2 * penalty)
    return sorted(rank.argsort(descending=True, stable=True)[:size].tolist())
