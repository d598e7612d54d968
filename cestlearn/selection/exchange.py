"""Search for the inputs with the lowest refitted error, by adding, removing and swapping groups.

For a set of inputs, least squares leaves each other group a covariance V of its own and a
covariance R with the residuals. Adding it gains trace(R' V^-1 R). Removing a group changes V and R
by a term of its width, so one factorisation prices every swap.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from cestlearn.selection.rowlasso import RowLassoProblem

RIDGE = 1e-10
"""Keeps collinear sets solvable. It is about where `fit_least_squares` cuts off."""
_MIN_GAIN = 1e-10


class Subset:
    """Some of a problem's groups, and the variance of the targets that they explain."""

    def __init__(self, problem: RowLassoProblem, groups: Iterable[int]):
        self.problem, self.groups = problem, sorted(groups)
        members = torch.arange(len(problem.gram)).view(problem.width, -1).T
        columns = members[self.groups].flatten()
        rows = problem.gram[columns]
        self._factor = torch.linalg.cholesky(rows[:, columns] + RIDGE * torch.eye(len(columns)))
        self._cross = problem.cross.reshape(-1, len(problem.gram))
        both = torch.cat([rows, self._cross.T[columns]], dim=1)
        # The inputs and the targets, in an orthonormal basis of this subset.
        self._projected = torch.linalg.solve_triangular(self._factor, both, upper=False)
        self.explained = float(self._projected[:, len(problem.gram) :].square().sum())

    def with_best_added(self) -> "Subset":
        """Add the group that explains most."""
        gains = self._gains(*self._unexplained)
        return Subset(self.problem, [*self.groups, int(gains.argmax())])

    def with_worst_removed(self) -> "Subset":
        """Remove the group that is missed least."""
        worst = self.groups[int(self._unique[1].square().sum(dim=(1, 2)).argmin())]
        return Subset(self.problem, set(self.groups) - {worst})

    def with_best_swap(self) -> "Subset":
        """Exchange one group for one outside, choosing the pair that then explains most."""
        (covariance, residual), (inputs, targets) = self._unexplained, self._unique
        gains = self._gains(
            covariance + torch.einsum("iaxg,iayg->xyig", inputs, inputs).movedim(2, 0),
            residual + torch.einsum("iaxg,iat->ixtg", inputs, targets),
        )
        gains -= targets.square().sum(dim=(1, 2))[:, None]
        leaving, entering = divmod(int(gains.argmax()), self.problem.n_groups)
        return Subset(self.problem, set(self.groups) - {self.groups[leaving]} | {entering})

    def exchanged(self) -> "Subset":
        """Make the best swap until none helps."""
        best = self
        while 0 < len(best.groups) < self.problem.n_groups:
            swapped = best.with_best_swap()
            if swapped.explained <= best.explained + _MIN_GAIN:
                break
            best = swapped
        return best

    @property
    def _unexplained(self) -> tuple[Tensor, Tensor]:
        """V (width, width, n_groups) and R (width, n_targets, n_groups)."""
        gram, shape = self.problem.gram, (self.problem.width, self.problem.n_groups)
        inputs, targets = self._projected[:, : len(gram)], self._projected[:, len(gram) :]
        covariance = (gram - inputs.T @ inputs).view(*shape, *shape).diagonal(dim1=1, dim2=3)
        residual = (self._cross - targets.T @ inputs).view(-1, *shape)
        return covariance, residual.transpose(0, 1)

    @property
    def _unique(self) -> tuple[Tensor, Tensor]:
        """The inputs and the targets, in a basis of what each group alone adds to this subset."""
        size, width, n = len(self.groups), self.problem.width, len(self.problem.gram)
        identity = torch.eye(size * width, dtype=self._factor.dtype)
        dual = torch.linalg.solve_triangular(self._factor, identity, upper=False)
        basis = torch.linalg.qr(dual.T.reshape(size, width, -1).mT).Q.mT
        both = basis @ self._projected
        return both[..., :n].reshape(size, width, width, -1), both[..., n:]

    def _gains(self, covariance: Tensor, residual: Tensor) -> Tensor:
        """Return trace(R' V^-1 R) for each group outside the subset, one member at a time."""
        gains = torch.zeros_like(covariance[..., 0, 0, :])
        while covariance.shape[-2]:
            pivot = covariance[..., :1, :1, :].clamp_min(0) + RIDGE
            gains += (residual[..., :1, :, :].square() / pivot).sum(dim=(-3, -2))
            share = covariance[..., 1:, :1, :] / pivot
            residual = residual[..., 1:, :, :] - share * residual[..., :1, :, :]
            covariance = covariance[..., 1:, 1:, :] - share * covariance[..., :1, 1:, :]
        gains[..., self.groups] = -torch.inf
        return gains


class ExchangeSearch:
    """A search for the best set of any size that swaps reach from several starts."""

    def __init__(self, problem: RowLassoProblem):
        self.problem = problem
        self._forward: list[list[int]] = [[]]

    def of_size(self, rowlasso: Sequence[int]) -> list[int]:
        """Choose as many groups as the support `rowlasso` has, and never worse ones."""
        size = len(rowlasso)
        while len(self._forward) <= size:
            self._forward.append(Subset(self.problem, self._forward[-1]).with_best_added().groups)
        starts = dict.fromkeys(map(tuple, (rowlasso, self._forward[size], self._backward[size])))
        found = (Subset(self.problem, start).exchanged() for start in starts)
        return max(found, key=lambda subset: subset.explained).groups

    @cached_property
    def _backward(self) -> list[list[int]]:
        subset = Subset(self.problem, range(self.problem.n_groups))
        by_size = [subset.groups]
        while subset.groups:
            subset = subset.with_worst_removed()
            by_size.append(subset.groups)
        return by_size[::-1]
