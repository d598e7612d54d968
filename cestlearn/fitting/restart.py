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
from cestlearn.physics.signal_model import WATER, SignalModel

Solve = Callable[[Tensor, Tensor, SignalModel, Tensor | None], Solution]

_AT_BOUND, _SHARE_OF_RANGE = 1e-5, 1e-3
_CLEARLY_BETTER = 0.999


def solve_with_restart(
    solve: Solve, z: Tensor, offsets_ppm: Tensor, model: SignalModel, known: Tensor | None = None
) -> Solution:
    """Fit `z` (n_voxels, n_offsets), fit its doubtful voxels again, and keep the better result.

    `known` (n_voxels, n_needs) has each voxel's own values for the model's `needs`.
    """
    _, lower, upper = z.new_tensor(model.limits)
    first = solve(z, offsets_ppm, model, None if known is None else limits_with(model, known))
    reached = snap(first.parameters, lower, upper)
    widths = {f"{pool}_width" for pool in model.pool_names}
    narrow = {
        name: replace(width, start=min(1.1 * width.lower, width.start))
        for name, width in model.parameters.items()
        if name in widths and name != f"{WATER}_width"
    }
    if not narrow:
        return first._replace(parameters=reached)
    is_strength, is_width = (
        lower.new_tensor([name in names for name in model.columns]).bool() & (lower < upper)
        for names in (model.strengths.values(), widths)
    )
    vanished_or_spread = ((reached == lower) & is_strength) | ((reached == upper) & is_width)
    suspects = (vanished_or_spread.any(dim=1) | ~first.converged).nonzero()[:, 0]

    model = model.with_parameters(narrow)
    limits = None if known is None else limits_with(model, known[suspects])
    second = solve(z[suspects], offsets_ppm, model, limits)
    is_lower = second.cost < _CLEARLY_BETTER * first.cost[suspects]
    wins = second.converged & (is_lower | ~first.converged[suspects])
    return Solution(
        reached.index_put((suspects[wins],), snap(second.parameters[wins], lower, upper)),
        first.cost.index_put((suspects[wins],), second.cost[wins]),
        first.iterations.index_add(0, suspects, second.iterations),
        first.converged.index_fill(0, suspects[wins], True),
    )


def limits_with(model: SignalModel, known: Tensor) -> Tensor:
    """Return each voxel's limits (n, 3, n_parameters), with its `known` values (n, n_needs)."""
    limits = known.new_tensor(model.limits).repeat(len(known), 1, 1)
    limits[:, :, [model.columns.index(name) for name in model.needs]] = known[:, None]
    return limits


def snap(parameters: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Move parameters onto a bound that they nearly touch, as the solver only approaches it."""
    # A parameter may be tiny throughout, as a semisolid's T2 in seconds is.
    most = torch.where(lower < upper, _SHARE_OF_RANGE * (upper - lower), torch.inf)
    for bound in (lower, upper):
        close = (parameters - bound).abs() <= (_AT_BOUND * bound.abs().clamp_min(1)).minimum(most)
        parameters = torch.where(close, bound, parameters)
    return parameters
