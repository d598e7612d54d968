"""Batched Levenberg-Marquardt in torch, for any device. `solver` describes the method."""

import torch
from torch import Tensor

from cestlearn.core import devices
from cestlearn.fitting import solver
from cestlearn.physics.lorentzian import spectrum_and_jacobian
from cestlearn.physics.pools import PoolTable

_JACOBIANS_IN_CPU_CACHE = 1024


def batch_size(z: Tensor, table: PoolTable) -> int:
    """Large batches share the cost of the last iterations, which only a few voxels need."""
    n = len(table.parameters)
    return devices.batch_size(z.device, 8192, z.itemsize * n * (3 * z.shape[1] + 6 * n))


@torch.no_grad()
def solve(
    z: Tensor, offsets_ppm: Tensor, table: PoolTable, limits: Tensor | None = None
) -> solver.Solution:
    """Fit finite spectra `z` (n_voxels, n_offsets) in their own dtype and on their own device."""
    n_voxels, n_offsets = z.shape
    if limits is None:
        limits = z.new_tensor(table.limits).expand(n_voxels, -1, -1)
    point, lower, upper = limits.unbind(1)
    epsilon = torch.finfo(z.dtype).eps
    solution = solver.Solution(
        parameters=z.new_empty(point.shape),
        cost=z.new_empty(n_voxels),
        iterations=z.new_zeros(n_voxels, dtype=torch.int32),
        converged=z.new_zeros(n_voxels, dtype=torch.bool),
    )

    voxels = torch.arange(n_voxels, device=z.device)
    hessian, gradient, cost = _linearise(point, z, offsets_ppm, table)
    damping = torch.full_like(cost, solver.INITIAL_DAMPING)
    growth = torch.full_like(cost, 2.0)
    for iteration in range(1, solver.MAX_ITERATIONS + 1):
        trial = _propose(point, hessian, gradient, cost, damping, lower, upper)
        step = trial - point
        curvature = (hessian * step[:, None, :]).sum(dim=2)
        predicted = -(step * (2 * gradient + curvature)).sum(dim=1)
        trial_hessian, trial_gradient, trial_cost = _linearise(trial, z, offsets_ppm, table)
        gain = cost - trial_cost
        negligible = solver.TOLERANCE * cost + epsilon * cost.sqrt() + n_offsets * epsilon**2
        done = (torch.maximum(gain.abs(), predicted.abs()) <= negligible) | (
            damping > solver.MAX_DAMPING
        )

        better = gain > 0
        ratio = (gain / predicted).clamp(0, 1)
        damping *= torch.where(better, (1 - (2 * ratio - 1) ** 3).clamp_min(1 / 3), growth)
        damping.clamp_min_(solver.MIN_DAMPING_IN_EPSILONS * epsilon)
        growth = torch.where(better, 2.0, 2 * growth)
        point = torch.where(better[:, None], trial, point)
        gradient = torch.where(better[:, None], trial_gradient, gradient)
        torch.where(better[:, None, None], trial_hessian, hessian, out=hessian)
        cost = torch.where(better, trial_cost, cost)

        solution.parameters[voxels] = point
        solution.cost[voxels] = cost
        solution.iterations[voxels] = iteration
        solution.converged[voxels] = done
        keep = (~done).nonzero()[:, 0]
        if len(keep) == 0:
            break
        if len(keep) < len(voxels):
            state = (voxels, z, lower, upper, point, hessian, gradient, cost, damping, growth)
            voxels, z, lower, upper, point, hessian, gradient, cost, damping, growth = (
                rows.index_select(0, keep) for rows in state
            )
    return solution


def _linearise(
    point: Tensor, z: Tensor, offsets_ppm: Tensor, table: PoolTable
) -> tuple[Tensor, Tensor, Tensor]:
    """J'J, J'r and r'r at `point`."""
    hessian = point.new_empty(*point.shape, point.shape[1])
    gradient, cost = torch.empty_like(point), point.new_empty(len(point))
    size = _JACOBIANS_IN_CPU_CACHE if z.is_cpu else max(len(z), 1)
    for first in range(0, len(z), size):
        part = slice(first, first + size)
        spectrum, jacobian = spectrum_and_jacobian(point[part], offsets_ppm, table)
        residual = spectrum.sub_(z[part])
        torch.bmm(jacobian, jacobian.mT, out=hessian[part])
        torch.sum(jacobian.mul_(residual[:, None, :]), dim=2, out=gradient[part])
        torch.sum(residual.square_(), dim=1, out=cost[part])
    return hessian, gradient, cost


def _propose(
    point: Tensor,
    hessian: Tensor,
    gradient: Tensor,
    cost: Tensor,
    damping: Tensor,
    lower: Tensor,
    upper: Tensor,
) -> Tensor:
    """The next point to try. It is NaN, and so rejected, where the factorisation fails."""
    below, above = point - lower, upper - point
    room = torch.where(gradient > 0, below, above).clamp_min(solver.TINY)
    system = hessian.clone().mT  # The same matrix, in the memory order that LAPACK wants.
    diagonal = system.diagonal(dim1=1, dim2=2)
    floor = solver.RANGE_WEIGHT * cost[:, None] / ((upper - lower) ** 2 + solver.TINY)
    diagonal += damping[:, None] * (diagonal + floor + solver.TINY) + gradient.abs() / room
    diagonal += (lower == upper) / solver.TINY
    factor, failure = torch.linalg.cholesky_ex(system)
    step = torch.linalg.solve_triangular(factor, -gradient[:, :, None], upper=False)
    step = torch.linalg.solve_triangular(factor.mT, step, upper=True)[:, :, 0]
    trial = (point + step).clamp(
        lower + (solver.STEP_BACK * below).clamp_min(solver.TINY),
        upper - (solver.STEP_BACK * above).clamp_min(solver.TINY),
    )
    return trial.masked_fill((failure != 0)[:, None], torch.nan)
