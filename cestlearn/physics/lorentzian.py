"""The multi-pool Lorentzian model and its analytic Jacobian.

    Z(w) = baseline - sum over pools of amplitude / (1 + u^2),   u = 2 (w - center) / width

A plateau replaces |w - center| by max(|w - center| - plateau / 2, 0).

`parameters` is (..., n_parameters) in the order of `PoolTable.parameters`, and `offsets_ppm` is
(n_offsets,).
"""

import torch
from torch import Tensor

from cestlearn.core.threads import by_batches
from cestlearn.physics.pools import PoolTable

_VALUES_IN_CPU_CACHE = 2**18


def pool_lines(parameters: Tensor, offsets_ppm: Tensor, table: PoolTable) -> Tensor:
    """Return what each pool takes from the baseline: (..., n_pools, n_offsets)."""
    u = scaled_distance(parameters, offsets_ppm, table)
    return parameters[..., 1::3, None] / (1 + u * u)


def z_spectrum(parameters: Tensor, offsets_ppm: Tensor, table: PoolTable) -> Tensor:
    """Return the model's Z-spectrum (..., n_offsets), also for lines of other shapes."""

    def of_rows(rows: Tensor) -> Tensor:
        return rows[..., :1] - table.parts(rows, offsets_ppm).sum(dim=-2)

    is_shared = offsets_ppm.ndim == 1 and not offsets_ppm.requires_grad
    n_values = max(len(table.pools) * offsets_ppm.shape[-1], 1)
    size, rows = 1 + _VALUES_IN_CPU_CACHE // n_values, parameters.shape[:-1]
    if not (parameters.is_cpu and is_shared and rows.numel() > 4 * size):
        return of_rows(parameters)
    return by_batches(of_rows, size, parameters.flatten(0, -2)).unflatten(0, rows)


@torch.no_grad()
def spectrum_and_jacobian(
    parameters: Tensor, offsets_ppm: Tensor, table: PoolTable
) -> tuple[Tensor, Tensor]:
    """Return the spectrum (..., n_offsets) and its derivatives (..., n_parameters, n_offsets)."""
    amplitude, width = parameters[..., 1::3, None], parameters[..., 2::3, None]
    u = scaled_distance(parameters, offsets_ppm, table)
    jacobian = parameters.new_empty(*parameters.shape, len(offsets_ppm))
    by_amplitude, by_width, by_center = (jacobian[..., first::3, :] for first in (1, 2, 3))

    # The fitter spends most of its time here, so results go straight into their rows.
    jacobian[..., 0, :] = 1
    dip = torch.reciprocal(torch.addcmul(u.new_full((), -1.0), u, u, value=-1), out=by_amplitude)
    spectrum = (dip * amplitude).sum(dim=-2).add_(parameters[..., :1])
    torch.mul((dip * dip).mul_(u), -4 * amplitude / width, out=by_center)
    torch.addcmul(u.new_zeros(()), by_center, u, value=0.5, out=by_width)
    for index, pool in enumerate(table.pools):
        if pool.relative_to_water:
            by_center[..., table.water_index, :] += by_center[..., index, :]
    return spectrum, jacobian


def scaled_distance(parameters: Tensor, offsets_ppm: Tensor, table: PoolTable) -> Tensor:
    """Return u = 2 (w - center) / width, which is 0 on a plateau: (..., n_pools, n_offsets)."""
    width, center = parameters[..., 2::3, None], parameters[..., 3::3, None]
    if any(pool.relative_to_water for pool in table.pools):
        follows = _column([pool.relative_to_water for pool in table.pools], center)
        center = center + follows * center[..., table.water_index, None, :]
    distance = offsets_ppm - center
    if any(pool.plateau_ppm for pool in table.pools):
        half = _column([pool.plateau_ppm / 2 for pool in table.pools], center)
        # Not `clamp`, whose gradient is wrong where both limits are zero.
        distance = distance - torch.where(distance.abs() < half, distance, half * distance.sign())
    return distance * (2 / width)


def _column(values: list[float], like: Tensor) -> Tensor:
    """Make (n, 1) on the device itself: a copy from the host cannot be part of a CUDA graph."""
    return torch.stack([like.new_full((1,), value) for value in values])
