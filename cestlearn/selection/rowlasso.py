"""The rowLASSO problem on standardised data.

    minimise  |Y - X W'|^2 / (2 n)  +  penalty * sum over inputs j of |W[:, j]|

This is scikit-learn's `MultiTaskLasso` with alpha = penalty. W is a layer's weight, so an input's
"row" in the coefficient matrix of Glang et al. is a column here.

Inputs may come in groups of one width that enter and leave together. X then holds the first member
of every group, then the second, and so on. W is reshaped to one column per group, which leaves the
penalty as it is.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class RowLassoProblem(NamedTuple):
    """The moments that define the problem, as a tuple that Lightning can move like a batch."""

    gram: Tensor
    """X'X / n."""
    cross: Tensor
    """Y'X / n, reshaped to (n_targets * width, n_groups)."""
    variance: float = 1.0
    """|Y|^2 / n. Only the reported loss needs it."""

    @property
    def n_groups(self) -> int:
        """The number of groups to choose from."""
        return self.cross.shape[1]

    @property
    def width(self) -> int:
        """The number of inputs in each group."""
        return len(self.gram) // self.n_groups

    @property
    def max_penalty(self) -> float:
        """The smallest penalty that removes every input."""
        return float(self.cross.norm(dim=0).max())

    @property
    def lipschitz(self) -> float:
        """The largest eigenvalue of `gram`, whose inverse is a safe length for gradient steps."""
        return float(torch.linalg.eigvalsh(self.gram)[-1])

    def loss(self, weight: Tensor, penalty: float) -> float:
        """Return the value of the objective."""
        squared_error = (self.variance + (weight * (self.gradient(weight) - self.cross)).sum()) / 2
        return float(squared_error + penalty * weight.norm(dim=0).sum())

    def strongest(self, weight: Tensor, penalty: float, size: int) -> list[int]:
        """Choose `size` groups by their weights' norm, then by how near they are to entering."""
        norms, pull = weight.norm(dim=0), self.gradient(weight).norm(dim=0)
        rank = torch.where(norms > 0, norms, pull - 2 * penalty)
        return sorted(rank.argsort(descending=True, stable=True)[:size].tolist())

    def gradient(self, weight: Tensor) -> Tensor:
        """Return the gradient of the squared-error term, in the shape of `weight`."""
        return (weight.reshape(-1, len(self.gram)) @ self.gram).view(weight.shape) - self.cross

    def violation(self, weight: Tensor, penalty: float) -> float:
        """Return the worst breach of the optimality conditions, as a share of the penalty."""
        gradient, norms = self.gradient(weight), weight.norm(dim=0)
        retained = (gradient + penalty * weight / norms).norm(dim=0)
        removed = (gradient.norm(dim=0) - penalty).clamp_min(0)
        return float(torch.where(norms > 0, retained, removed).max()) / penalty


def support(weight: Tensor) -> list[int]:
    """List the columns of `weight` that are not zero."""
    return weight.norm(dim=0).nonzero()[:, 0].tolist()
