"""Follow the rowLASSO solution from the largest penalty down, by warm-started Newton steps.

With one slack d >= 0 for each group, and D their diagonal matrix, rowLASSO is the smooth convex
problem

    minimise  penalty^2 sum(d) - trace(C D R),   R = (I + G D)^-1 C',

where G and C are the problem's `gram` and `cross`. R holds each input's covariance with the
residuals, and the weights are D R. Newton's method does not mind that spectra are nearly collinear,
so it takes a few steps where proximal gradient takes thousands.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cestlearn.core.errors import ConvergenceError
from cestlearn.selection.rowlasso import RowLassoProblem, support

TOLERANCE = 1e-6
MIN_RELATIVE_PENALTY = 1e-6
"""Below this, the float32 rounding of collinear inputs would decide."""
_STRIDE = 0.85
_TIE = 1.0001
"""Inputs that enter at penalties closer than this ratio count as entering together."""
_DAMPING = 1e-10
_ROUNDING = 1e-15
_MAX_STEPS = 1000


@dataclass(frozen=True, eq=False)
class PathPoint:
    """The rowLASSO weights at one penalty, their groups, and their breach of optimality."""

    penalty: float
    weight: Tensor
    support: frozenset[int]
    violation: float


class Continuation:
    """The path of one problem, which is followed only as far as it is asked for."""

    def __init__(self, problem: RowLassoProblem):
        self.problem = problem
        self._solutions = _follow(problem)
        self._seen: list[PathPoint] = []

    def of_size(self, size: int) -> tuple[list[int], PathPoint]:
        """Return the first support with `size` groups, and the solution that it comes from.

        The path may skip a size, because groups enter together, or end before it. The next or the
        last solution then ranks the groups.
        """
        solution = next((seen for seen in self._seen if len(seen.support) >= size), None)
        while solution is None and (further := next(self._solutions, None)):
            self._seen.append(further)
            solution = further if len(further.support) >= size else None
        solution = solution or self._seen[-1]
        return self.problem.strongest(solution.weight, solution.penalty, size), solution


def _follow(problem: RowLassoProblem) -> Iterator[PathPoint]:
    """Yield solutions by falling penalty, so close that none skips a size not yet reached."""
    last = PathPoint(problem.max_penalty, torch.zeros_like(problem.cross), frozenset(), 0)
    yield last
    ahead: list[PathPoint] = []
    largest = 0
    while ahead or last.penalty > MIN_RELATIVE_PENALTY * problem.max_penalty:
        if not ahead:
            ahead.append(solve(problem, _STRIDE * last.penalty, last.weight))
        following = ahead[-1]
        entering = len(following.support - last.support)
        n_changes = len(following.support ^ last.support)
        unclear = n_changes > 1 and len(last.support) + entering > largest
        if unclear and last.penalty > _TIE * following.penalty:
            between = math.sqrt(last.penalty * following.penalty)
            ahead.append(solve(problem, between, (last.weight + following.weight) / 2))
        else:
            last = ahead.pop()
            largest = max(largest, len(last.support))
            yield last


def solve(problem: RowLassoProblem, penalty: float, start: Tensor) -> PathPoint:
    """Solve the problem at `penalty`, from the weights `start`."""
    slack = start.norm(dim=0) / penalty
    residual, unexplained = _state(problem, slack)
    for _ in range(_MAX_STEPS):
        weight = residual * slack
        # Huge weights on nearly collinear inputs limit how well the conditions can be checked.
        rounding = _ROUNDING * float(weight.abs().sum()) / penalty
        if (violation := problem.violation(weight, penalty)) <= max(TOLERANCE, rounding):
            return PathPoint(penalty, weight, frozenset(support(weight)), violation)
        step = _newton_step(problem, slack, residual, unexplained, penalty)
        room = torch.where(step < 0, -slack / step, math.inf)
        length = min(1.0, float(room.min()))
        while True:
            moved = torch.where(room <= length, 0, slack + length * step)
            after = _state(problem, moved)
            # The exact change of the objective, without subtracting two nearly equal values.
            change = (moved - slack) @ (penalty**2 - (residual * after[0]).sum(dim=0))
            if change <= 0 or length < TOLERANCE:
                break
            length /= 2
        slack, (residual, unexplained) = moved, after
    raise ConvergenceError(
        f"the rowLASSO path stalls at {penalty / problem.max_penalty:.2g} of the largest penalty. "
        "Retain fewer inputs, or leave out inputs that others determine."
    )


def _state(problem: RowLassoProblem, slack: Tensor) -> tuple[Tensor, Tensor]:
    """Return R in the shape of `cross`, and (I + G D)^-1 G."""
    gram, n = problem.gram, len(problem.gram)
    system = gram * slack.repeat(problem.width)
    system.diagonal().add_(1)
    solved = torch.linalg.solve(system, torch.cat([problem.cross.reshape(-1, n), gram]).T).T
    return solved[:-n].reshape(problem.cross.shape), solved[-n:]


def _newton_step(
    problem: RowLassoProblem, slack: Tensor, residual: Tensor, unexplained: Tensor, penalty: float
) -> Tensor:
    """Return the slacks' step. A zero stays, unless both the gradient and the step raise it."""
    gradient = (penalty**2 - residual.square().sum(dim=0)) / 2
    by_input = residual.reshape(-1, len(problem.gram))
    blocks = (unexplained * (by_input.T @ by_input)).reshape((problem.width, problem.n_groups) * 2)
    hessian = blocks.sum(dim=(0, 2))
    hessian.diagonal().mul_(1 + _DAMPING)
    free = ((slack > 0) | (gradient < 0)).nonzero()[:, 0]
    while True:
        step = torch.linalg.solve(hessian[free][:, free], -gradient[free])
        blocked = (slack[free] == 0) & (step < 0)
        if not blocked.any():
            return torch.zeros_like(slack).index_copy_(0, free, step)
        free = free[~blocked]
