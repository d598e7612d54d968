"""A second start for the voxels whose fit looks like a poor local minimum.

The usual poor minimum has a pool that has vanished or spread as wide as it may, while a neighbour
takes over its signal. That shows as bright speckles in the neighbour's map. Starting again with
narrow lines usually finds the better minimum, if there is one.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cestlearn.fitting.solver import Solution
from cestlearn.physics.pools import WATER, Pool, PoolTable

Solve = Callable[[Tensor, Tensor, PoolTable], Solution]

_AT_BOUND = 1e-5
_CLEARLY_BETTER = 0.999


def solve_with_restart(solve: Solve, z: Tensor, offsets_ppm: Tensor, table: PoolTable) -> Solution:
    """Fit `z` (n_voxels, n_offsets), fit its doubtful voxels again, and keep the better result."""
    _, lower, upper = z.new_tensor(table.limits)
    first = solve(z, offsets_ppm, table)
    reached = snap(first.parameters, lower, upper)
    vanished = ((reached == lower) & (lower < upper))[:, 1::3]
    spread = ((reached == upper) & (lower < upper))[:, 2::3]
    suspects = ((vanished | spread).any(dim=1) | ~first.converged).nonzero()[:, 0]

    narrow = replace(table, pools=tuple(map(_start_narrow, table.pools)))
    second = solve(z[suspects], offsets_ppm, narrow)
    is_lower = second.cost < _CLEARLY_BETTER * first.cost[suspects]
    wins = second.converged & (is_lower | ~first.converged[suspects])
    return Solution(
        reached.index_put((suspects[wins],), snap(second.parameters[wins], lower, upper)),
        first.cost.index_put((suspects[wins],), second.cost[wins]),
        first.iterations.index_add(0, suspects, second.iterations),
        first.converged.index_fill(0, suspects[wins], True),
    )


def _start_narrow(pool: Pool) -> Pool:
    start = min(1.1 * pool.width.lower, pool.width.start)
    return pool if pool.name == WATER else replace(pool, width=replace(pool.width, start=start))


def snap(parameters: Tensor, *bounds: Tensor) -> Tensor:
    """Move parameters onto a bound that they nearly touch, as the solver only approaches it."""
    for bound in bounds:
        close = (parameters - bound).abs() <= _AT_BOUND * bound.abs().clamp_min(1)
        parameters = torch.where(close, bound, parameters)
    return parameters
