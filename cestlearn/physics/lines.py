"""The lines of a pool table with any shapes. `lorentzian` has quicker code for Lorentzians."""

from collections.abc import Mapping

import torch
from torch import Tensor

from cestlearn.physics import line_shapes, pools
from cestlearn.physics.pools import WATER, Pool, PoolTable


def line(pool: Pool, offsets_ppm: Tensor, p: Mapping[str, Tensor]) -> Tensor:
    """Return what one pool takes from the baseline. `p` has the table's parameters by name."""
    amplitude, width, center = (p[f"{pool.name}_{key}"] for key in pools.QUANTITIES)
    distance = offsets_ppm - (center + p[f"{WATER}_center"] if pool.relative_to_water else center)
    if half := pool.plateau_ppm / 2:
        distance = distance - distance.clamp(-half, half)
    u = distance * (2 / width)
    match pool.shape:
        case pools.GAUSSIAN:
            return amplitude * line_shapes.gaussian(u)
        case pools.PSEUDO_VOIGT:
            return amplitude * line_shapes.pseudo_voigt(u, p[f"{pool.name}_{pools.GAUSSIAN_SHARE}"])
        case pools.SUPER_LORENTZIAN:
            return amplitude * line_shapes.super_lorentzian_line(u, width)
    return amplitude * line_shapes.lorentzian(u)


def pool_lines(parameters: Tensor, offsets_ppm: Tensor, table: PoolTable) -> Tensor:
    """Return every line (..., n_pools, n_offsets), at offsets (..., 1, n_offsets)."""
    p = dict(zip(table.columns, parameters[..., None, None].unbind(-3), strict=True))
    return torch.cat([line(pool, offsets_ppm, p) for pool in table.pools], dim=-2)
