"""Training voxels that were never scanned: shifted in B0, or with diseased amplitudes."""

import torch
from torch import Tensor

from cestlearn.core.protocol import Protocol
from cestlearn.physics.lorentzian import pool_lines
from cestlearn.physics.pools import PoolTable
from cestlearn.preprocessing.b0 import apply_shift

AMPLITUDE_FACTORS = (0.2, 1.8)
_BELOW_ZERO = 0.02
_RIDGE = 1e-6
"""Two pools whose lines coincide must not make the amplitudes' system singular."""


def shifted(x: Tensor, protocol: Protocol, shift_ppm: Tensor) -> Tensor:
    """The inputs (n_voxels, n_inputs) as if each voxel's water dip lay `shift_ppm` higher."""
    moved = x.clone()
    for level in protocol.levels.values():
        offsets, order = torch.tensor(list(level.values()), dtype=torch.float64).sort()
        columns = torch.tensor(list(level))[order]
        moved[:, columns] = apply_shift(x[:, columns], offsets, -shift_ppm)
    return moved


def diseased(
    x: Tensor,
    y: Tensor,
    protocol: Protocol,
    table: PoolTable,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Inputs and targets with each pool's amplitude scaled at random, within its bounds.

    `y` holds the table's free parameters, then any B0 shift. The change is added to the measured
    spectrum, which keeps its noise and its misfit. Scaling a line only scales its columns of the
    Jacobian, so the new targets are still a minimum of the fit. No tissue model is involved.
    Voxels whose Z would turn negative are left out.
    """
    start, lower, upper = x.new_tensor(table.limits)
    free = (lower < upper).nonzero()[:, 0]
    parameters = start.repeat(len(y), 1).index_copy(1, free, y[:, : len(free)])
    shift_ppm = y[:, len(free) :].sum(dim=1, keepdim=True)  # Zero without B0 correction.
    amplitudes = parameters[:, 1::3].clone()
    unit = parameters.clone()
    unit[:, 1::3] = 1
    factors = torch.empty_like(amplitudes).uniform_(*AMPLITUDE_FACTORS, generator=generator)
    bounds = (lower[1::3], upper[1::3])
    changed = (amplitudes * factors).clamp(*bounds)
    if (water := table.water_index) is not None:
        # Water makes up the difference at its own centre, where the saturation stays complete.
        changed[:, water] = amplitudes[:, water]
        at_water = pool_lines(unit, parameters[:, 3::3][:, water, None, None], table)[..., 0]
        changed[:, water] -= ((changed - amplitudes) * at_water).sum(dim=1)
        changed = changed.clamp(*bounds)
    growth = (changed / amplitudes - 1).nan_to_num(0, 0, 0)

    new_x = x.clone()
    for level in protocol.levels.values():
        offsets = x.new_tensor(list(level.values())) - shift_ppm
        lines = pool_lines(unit, offsets[:, None], table)
        own = _amplitudes_at_level(x[:, list(level)], lines, parameters[:, :1])
        new_x[:, list(level)] -= ((growth * own)[:, None] @ lines)[:, 0]
    parameters[:, 1::3] = changed
    new_y = torch.column_stack([parameters[:, free], y[:, len(free) :]])
    possible = (new_x >= x.clamp_max(0) - _BELOW_ZERO).all(dim=1)
    return new_x[possible], new_y[possible]


def _amplitudes_at_level(z: Tensor, lines: Tensor, baseline: Tensor) -> Tensor:
    """The targets hold at one B1, and each acquired level has amplitudes of its own."""
    lines = lines.double()
    normal = lines @ lines.mT + _RIDGE * torch.eye(lines.shape[1])
    return torch.linalg.solve(normal, lines @ (baseline - z).double()[..., None])[..., 0].to(z)
