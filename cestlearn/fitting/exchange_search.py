"""Finding the best minimum of a Bloch-McConnell fit, from several starts.

A few spectra are each fitted from many starts. In a map, only some typical voxels are. Every other
voxel starts from the most similar of those, and from the pool file. It is then fitted to its own
spectra alone, so that nothing is smoothed.
"""

from typing import NamedTuple

import scipy
import torch
from torch import Tensor

from cestlearn.fitting.backends.torch_backend import least_squares
from cestlearn.fitting.exchange_problem import Problem
from cestlearn.fitting.fitter import OnProgress
from cestlearn.fitting.solver import Solution

_STARTS, _TYPICAL = 16, 16
_TRAIN_STARTS, _TRAIN_TYPICAL = 3, 4
"""Pulse trains cost a hundred times more, so only the best drafts are propagated."""
_VOXELS_PER_BATCH, _TRAIN_VOXELS_PER_BATCH = 2048, 64
_MOST_ITERATIONS = 150
_NEGLIGIBLE_CHI_SQUARED = 0.02
_SUSPECT_COST = 1.5
_WORTH_A_LOOK, _CLEARLY_BETTER, _CLEAR_CHI_SQUARED, _WRONG_GAIN = 0.95, 0.9, 50.0, 1.25
"""Stated B1 levels give way only if other ones lower the cost by a tenth, far beyond chance, and
three quarters of the spectra find one level off by this factor."""
_FINE_RESIDUAL, _RINGING_T2S = 0.001, 7.0
_NO_MARGIN = 1e-4
_MARGIN = 0.05
"""Starts keep this share of their range from the bounds, where the solver moves slowly."""


class Minima(NamedTuple):
    """The best solution of each voxel, and where its other starts have ended."""

    best: Solution
    rivals: Tensor
    """(n_voxels, n_starts, n_free)."""
    rival_costs: Tensor
    """(n_voxels, n_starts), and infinite for a start that was not tried."""


def search(problem: Problem, on_progress: OnProgress) -> tuple[Problem, Minima]:
    """Return the problem with the B1 levels that its spectra show, and every voxel's minima."""
    z = problem.z
    typical = _typical(z, _TRAIN_TYPICAL if problem.is_pulsed else _TYPICAL)
    thorough = _from_many_starts(problem, typical)
    if (strict := _strict_minima(problem, thorough.best, typical)) is not None:
        problem, thorough = problem.strict(), strict
    elif (gains := _delivered_gains(problem, thorough.best, typical)) is not None:
        problem = problem.with_gains(gains)
        thorough = _from_many_starts(problem, typical)
    on_progress(len(typical))
    order, parts, width = [typical], [thorough], thorough.rivals.shape[1]
    rest = torch.ones_like(z[:, 0], dtype=torch.bool).index_fill(0, typical, False).nonzero()[:, 0]
    pulsed = problem.is_pulsed
    size = _TRAIN_VOXELS_PER_BATCH if pulsed else _VOXELS_PER_BATCH
    for rows in rest.split(size) if len(rest) else ():
        nearest = torch.cdist(z[rows], z[typical]).argmin(dim=1)
        first = _solve(problem, thorough.best.parameters[nearest], rows)
        again = torch.arange(len(rows), device=z.device)
        if pulsed:
            again = again[~first.converged | (first.cost > _SUSPECT_COST * first.cost.median())]
        second = _solve(problem, problem.start.expand(len(again), -1), rows[again])
        untried = first._replace(cost=first.cost + torch.inf)
        parts.append(_ranked([first, untried.with_rows(again, second)], width))
        order.append(rows)
        on_progress(len(rows))
    back = torch.cat(order).argsort()
    bests, rivals, costs = zip(*parts, strict=True)
    best = Solution.joined(bests).select(back)
    return problem, Minima(best, torch.cat(rivals)[back], torch.cat(costs)[back])


def _strict_minima(problem: Problem, best: Solution, rows: Tensor) -> Minima | None:
    """Return the minima of the strict equations, if the spectra are good enough to need them."""
    points, strict = best.parameters, problem.strict()
    if problem.is_pulsed:
        residual = (best.cost / problem.z.shape[1]).sqrt().median()
        if residual > _FINE_RESIDUAL or not any(one.saturation.is_shaped for one in problem.levels):
            return None
        return _ranked([_solve(strict, points, rows, margin=_NO_MARGIN)], 2)

    # Water with a long T2 still rings at the readout, unless the voxel dephases it.
    t2_s = problem.parameters(points, rows)[:, problem.model.columns.index("water_t2_s")]
    if _RINGING_T2S * t2_s.median() < min(one.saturation.pulse_s for one in problem.levels):
        return None
    # Its phase turns with a thousandth of a ppm, so B0 must be that of the map, or none.
    starts = [points.clone(), points.clone()]
    if "water_center" in problem.names:
        column = problem.names.index("water_center")
        starts[0][:, column], starts[1][:, column] = 0, -problem.levels[0].shift_ppm[rows]
    glance = _ranked([_solve(strict, start, rows, most_iterations=3) for start in starts], 2).best
    if not glance.cost.sum() < best.cost.sum() / 2:
        return None
    return _ranked([_solve(strict, start, rows) for start in (glance.parameters, *starts)], 3)


def _delivered_gains(problem: Problem, best: Solution, rows: Tensor) -> Tensor | None:
    """Return each level's actual B1 over its stated one, if the two clearly differ.

    Some amplifiers fall short at low power. The water line and the peaks both show that, and a
    fit that trusts the stated levels would turn it into wrong exchange rates.
    """
    if len(problem.levels) < 2:
        return None
    free = problem.with_gains(None)
    count = len(problem.names)
    points = torch.column_stack([best.parameters, free.start[count:].expand(len(rows), -1)])
    glance = _solve(free, points, rows, most_iterations=3, margin=_NO_MARGIN)
    if not glance.cost.sum() < _WORTH_A_LOOK * best.cost.sum():
        return None
    tries = [
        _solve(free, start, rows) for start in (glance.parameters, free.start.expand_as(points))
    ]
    found = _ranked(tries, len(tries)).best
    ratio = float(found.cost.sum() / best.cost.sum())
    chi_squared = (1 - ratio) * int(problem.used[rows].sum()) - len(rows) * len(problem.levels)
    low, median, high = free.gains(found.parameters).quantile(
        points.new_tensor([0.25, 0.5, 0.75]), 0
    )
    is_off = bool(((low > _WRONG_GAIN) | (high < 1 / _WRONG_GAIN)).any())
    return (
        median if is_off and ratio < _CLEARLY_BETTER and chi_squared > _CLEAR_CHI_SQUARED else None
    )


def _typical(z: Tensor, count: int) -> Tensor:
    """Return all rows if they are few, or else those nearest to the centres of `count` clusters."""
    if len(z) <= 2 * count:
        return torch.arange(len(z), device=z.device)
    some = z[:: max(len(z) // 1000, 1)].cpu().double().numpy()
    centres, _ = scipy.cluster.vq.kmeans(some, count, iter=1, rng=0)
    return torch.cdist(torch.from_numpy(centres).to(z), z).argmin(dim=1).unique()


def _from_many_starts(problem: Problem, rows: Tensor) -> Minima:
    starts = _starts(problem)
    found = _solve(problem, starts.repeat(len(rows), 1), rows.repeat_interleave(len(starts)), True)
    count = len(starts)
    if problem.is_pulsed:
        order = found.cost.view(len(rows), -1).nan_to_num(torch.inf).argsort(dim=1)
        # Ranks that lie apart are more likely to be different minima.
        chosen = order[:, : count // 2 : count // 2 // (_TRAIN_STARTS - 1)]
        drafts = found.parameters.view(len(rows), count, -1).take_along_dim(chosen[:, :, None], 1)
        starts = torch.cat([drafts, problem.start.expand(len(rows), 1, -1)], dim=1)
        count = starts.shape[1]
        found = _solve(problem, starts.flatten(0, 1), rows.repeat_interleave(count))
    each = torch.arange(len(rows), device=rows.device) * count
    return _ranked([found.select(each + number) for number in range(count)], count)


def _starts(problem: Problem) -> Tensor:
    """Return the pool file's start, and others that spread the pools over their ranges."""
    lower, upper, names = problem.lower, problem.upper, problem.names
    engine = torch.quasirandom.SobolEngine(len(names), scramble=True, seed=0)
    shares = engine.draw(_STARTS - 1).to(lower)
    starts = problem.start.repeat(_STARTS, 1)
    for column, name in enumerate(names):
        if name.endswith(("_exchange_rate", "_t2_s")) and name != "water_t2_s":
            spread = 0.15 + 0.7 * shares[:, column]
            starts[1:, column] = torch.lerp(lower[column], upper[column], spread)
        elif name.endswith("_fraction"):
            starts[1:, column] += 3 * (shares[:, column] - 0.5)
    return starts


def _solve(
    problem: Problem,
    starts: Tensor,
    rows: Tensor,
    draft: bool = False,
    most_iterations: int = _MOST_ITERATIONS,
    margin: float = _MARGIN,
) -> Solution:
    lower, upper, n_samples = problem.lower, problem.upper, problem.z.shape[1]
    return least_squares(
        lambda points, known: problem.linearised(points, known[:, 0].long(), draft),
        starts.new_zeros(len(rows), n_samples),
        starts.clamp(lower.lerp(upper, margin), upper.lerp(lower, margin)),
        lower,
        upper,
        most_iterations,
        known=rows[:, None].to(starts),
        in_graph=False,
        tolerance=_NEGLIGIBLE_CHI_SQUARED / n_samples,
    )


def _ranked(solutions: list[Solution], width: int) -> Minima:
    """Choose each voxel's best solution, and list all of them in `width` columns."""
    points, costs, iterations, converged = (torch.stack(x, 1) for x in zip(*solutions, strict=True))
    costs = costs.nan_to_num(torch.inf, torch.inf)
    voxels, best = torch.arange(len(costs), device=costs.device), costs.argmin(dim=1)
    cost = costs[voxels, best]
    # A start that still creeps along a valley is as good as one that has stopped beside it.
    settled = (converged & (costs <= 1.01 * cost[:, None])).any(dim=1)
    columns = torch.arange(width).clamp_max(len(solutions) - 1)
    solution = Solution(points[voxels, best], cost, iterations.sum(dim=1), settled)
    return Minima(solution, points[:, columns], costs[:, columns])
