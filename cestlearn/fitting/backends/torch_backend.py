"""Batched Levenberg-Marquardt in torch, for any model and device. `solver` describes the method."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.core import devices
from cestlearn.core.threads import one_thread, run_tasks
from cestlearn.fitting import solver
from cestlearn.fitting.backends import cuda_graphs
from cestlearn.fitting.backends.torch_lorentzians import NormalEquations
from cestlearn.fitting.jacobians import linearised
from cestlearn.fitting.stages import Step
from cestlearn.physics.lorentzian import spectrum_and_jacobian
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.signal_model import SignalModel

SpectrumModel = Callable[..., tuple[Tensor, Tensor]]
"""From parameters (n_voxels, n_parameters) to new tensors of their spectra (n_voxels, n_offsets)
and their Jacobians (n_voxels, n_parameters, n_offsets). If the solver is given `known` values,
those voxels' rows of them are a second argument."""

_Model = SpectrumModel | NormalEquations

_VOXELS_IN_CPU_CACHE = 1024
_VOXELS_PER_THREAD = 8192
_MOST_THREADS = 4
"""More would only wait for the interpreter."""
_FINAL_DAMPING = 1e-6
"""About the least that float32 allows, so that float64 goes on where that has stopped."""
_MOST_IN_GRAPH = 32768
"""With fewer voxels than this, a GPU would spend its time waiting for kernels to be launched."""
_FEWEST_IN_GRAPH = 512
"""With fewer, an iteration gets no quicker."""
_REPLAYS_PER_WAIT = 4
_SHRINK = 3
"""A graph has a fixed size, so a new one is recorded once its voxels have shrunk this much."""


class _Batch(NamedTuple):
    """The solver's state, with one row per voxel. An iteration changes it in place."""

    voxels: Tensor
    z: Tensor
    lower: Tensor
    upper: Tensor
    point: Tensor
    hessian: Tensor
    gradient: Tensor
    cost: Tensor
    damping: Tensor
    growth: Tensor
    iterations: Tensor
    going: Tensor
    known: Tensor

    @property
    def results(self) -> solver.Solution:
        return solver.Solution(self.point, self.cost, self.iterations, ~self.going)

    def parts(self) -> list["_Batch"]:
        """Return views of as many voxels as suit the device's cache."""
        if not self.z.is_cpu or len(self.z) <= _VOXELS_IN_CPU_CACHE:
            return [self]
        split = (rows.split(_VOXELS_IN_CPU_CACHE) for rows in self)
        return [_Batch(*part) for part in zip(*split, strict=True)]


def batch_size(z: Tensor, table: SignalModel) -> int:
    """Return how many voxels to fit at once. Large batches share the slow last iterations."""
    n = len(table.parameters)
    on_cpu = _VOXELS_PER_THREAD * (_n_threads() if table.is_lorentzian else 1)
    return devices.batch_size(z.device, on_cpu, z.itemsize * n * (3 * z.shape[1] + 6 * n))


def solve(
    z: Tensor, offsets_ppm: Tensor, table: PoolTable, limits: Tensor | None = None
) -> solver.Solution:
    """Fit the table's Lorentzians to finite spectra `z` (n_voxels, n_offsets)."""
    if limits is None:
        limits = z.new_tensor(table.limits).expand(len(z), -1, -1)
    if not z.is_cpu:
        model = partial(spectrum_and_jacobian, offsets_ppm=offsets_ppm, table=table)
        start, lower, upper = limits.unbind(1)
        return least_squares(model, z, start, lower, upper, solver.MAX_ITERATIONS)
    if (n_parts := min(_n_threads(), len(z) // _VOXELS_IN_CPU_CACHE)) <= 1:
        return _solve_on_cpu(z, limits, offsets_ppm, table)
    # The operations are too small to share, and torch factorises a batch on one core anyway.
    parts = list(zip(z.tensor_split(n_parts), limits.tensor_split(n_parts), strict=True))
    with one_thread():
        found = run_tasks(lambda part: _solve_on_cpu(*part, offsets_ppm, table), parts, n_parts)
    return solver.Solution.joined(found)


def _solve_on_cpu(
    z: Tensor, limits: Tensor, offsets_ppm: Tensor, table: PoolTable
) -> solver.Solution:
    """Approach the minimum in float32, which is quicker, and finish in the precision of `z`."""
    fit = partial(least_squares, max_iterations=solver.MAX_ITERATIONS)
    near = fit(NormalEquations(offsets_ppm.float(), table), z.float(), *limits.float().unbind(1))
    if z.dtype == torch.float32:
        return near
    _, lower, upper = limits.unbind(1)
    model, start = NormalEquations(offsets_ppm.to(z), table), near.parameters.to(z)
    found = fit(model, z, start.clamp(lower, upper), lower, upper, damping=_FINAL_DAMPING)
    return found._replace(iterations=near.iterations + found.iterations)


def _n_threads() -> int:
    return min(torch.get_num_threads(), _MOST_THREADS)


def solve_step(
    z: Tensor, offsets_ppm: Tensor, model: SignalModel, step: Step, limits: Tensor
) -> solver.Solution:
    """Fit one step of any other model, with Jacobians from autodiff or from the model."""
    derive = linearised(model, offsets_ppm, step.names, limits[:2, 0])
    columns, units = torch.tensor(step.columns, device=z.device), z.new_tensor(step.units)

    def in_units(point: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        spectra, jacobian = derive(rows.index_copy(1, columns, point * units))
        return spectra, jacobian.mul_(units[:, None])

    start, lower, upper = (limits[:, :, columns] / units).unbind(1)
    # A formula may copy from the host, which a CUDA graph cannot.
    found = least_squares(
        in_units, z, start, lower, upper, solver.MAX_ITERATIONS, limits[:, 0], in_graph=False
    )
    # A formula whose slope is not finite stalls, which is no minimum.
    hessian = _linearise(in_units, found.parameters, z, limits[:, 0])[0]
    converged = found.converged & hessian.isfinite().all(dim=(1, 2))
    return found._replace(parameters=found.parameters * units, converged=converged)


@torch.no_grad()
def least_squares(
    model: _Model,
    z: Tensor,
    start: Tensor,
    lower: Tensor,
    upper: Tensor,
    max_iterations: int,
    known: Tensor | None = None,
    in_graph: bool = True,
    tolerance: float = solver.TOLERANCE,
    damping: float = solver.INITIAL_DAMPING,
) -> solver.Solution:
    """Fit `model` to finite spectra `z` (n_voxels, n_offsets), in their dtype and on their device.

    `start` is (n_voxels, n_parameters), and the bounds broadcast to it. `known` (n_voxels, n) holds
    what else `model` needs of each voxel. On CUDA, `model` is recorded in a graph if `in_graph`,
    and must then not copy to or from the host.
    """
    known = z[:, :0] if known is None else known
    hessian, gradient, cost = _linearise(model, start, z, known)
    batch = _Batch(
        torch.arange(len(z), device=z.device),
        z,
        lower.expand_as(start),
        upper.expand_as(start),
        start.clone(memory_format=torch.contiguous_format),
        hessian,
        gradient,
        cost,
        damping=torch.full_like(cost, damping),
        growth=torch.full_like(cost, 2.0),
        iterations=torch.zeros_like(cost, dtype=torch.int32),
        going=torch.ones_like(cost, dtype=torch.bool),
        known=known,
    )
    solution = solver.Solution(*map(torch.empty_like, batch.results))
    left, warm = max_iterations, False
    while left and len(batch.voxels):
        recordable = in_graph and z.is_cuda and 1 < len(batch.voxels) <= _MOST_IN_GRAPH
        if recordable and warm:
            left -= _iterate_in_graph(model, batch, left, tolerance)
        else:
            for part in batch.parts():
                _iterate(model, part, tolerance)
            left -= 1
            warm = recordable  # CUDA's libraries cannot set themselves up during a recording.
        for everywhere, values in zip(solution, batch.results, strict=True):
            everywhere[batch.voxels] = values
        keep = batch.going.nonzero()[:, 0]
        if len(keep) < len(batch.voxels):
            batch = _Batch(*(rows.index_select(0, keep) for rows in batch))
    return solution


def _iterate_in_graph(model: _Model, batch: _Batch, most: int, tolerance: float) -> int:
    """Iterate until a smaller graph is worth recording, and return the number of iterations."""
    replay = cuda_graphs.record(partial(_iterate, model, batch, tolerance), batch.z.device)
    enough = len(batch.z) // _SHRINK if len(batch.z) > _FEWEST_IN_GRAPH else 0
    for count in range(1, most + 1):
        replay()
        if count % _REPLAYS_PER_WAIT == 0 and batch.going.sum() <= enough:
            break
    return count


def _iterate(model: _Model, batch: _Batch, tolerance: float) -> None:
    """Try one step for each voxel. Those that are done keep their results."""
    _, z, _, _, point, hessian, gradient, cost, damping, growth, iterations, going, known = batch
    epsilon = torch.finfo(z.dtype).eps
    trial = _propose(batch)
    step = trial - point
    curvature = _times(hessian, step, torch.empty_like(step))
    predicted = -(step * curvature.add_(gradient, alpha=2)).sum(dim=1)
    trial_hessian, trial_gradient, trial_cost = _linearise(model, trial, z, known)
    gain = cost - trial_cost
    negligible = tolerance * cost + epsilon * cost.sqrt() + z.shape[1] * epsilon**2
    stalled = torch.maximum(gain.abs(), predicted.abs()) <= negligible
    better = (gain > 0) & going
    iterations += going
    going.masked_fill_(stalled | (damping > solver.MAX_DAMPING), False)

    ratio = (gain / predicted).clamp(0, 1)
    damping *= torch.where(better, (1 - (2 * ratio - 1) ** 3).clamp_min(1 / 3), growth)
    damping.clamp_min_(solver.MIN_DAMPING_IN_EPSILONS * epsilon)
    growth.mul_(2).masked_fill_(better, 2)
    torch.where(better[:, None], trial, point, out=point)
    torch.where(better[:, None], trial_gradient, gradient, out=gradient)
    torch.where(better[:, None, None], trial_hessian, hessian, out=hessian)
    torch.where(better, trial_cost, cost, out=cost)


def _linearise(
    model: _Model, point: Tensor, z: Tensor, known: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return J'J, J'r and r'r at `point`."""
    if isinstance(model, NormalEquations):
        return model(point, z)
    hessian = point.new_empty(*point.shape, point.shape[1])
    gradient, cost = point.new_empty(point.shape), point.new_empty(len(point))
    size = _VOXELS_IN_CPU_CACHE if z.is_cpu else max(len(z), 1)
    for first in range(0, len(z), size):
        part = slice(first, first + size)
        spectrum, jacobian = (
            model(point[part], known[part]) if known.shape[1] else model(point[part])
        )
        residual = spectrum.sub_(z[part])
        torch.bmm(jacobian, jacobian.mT, out=hessian[part])
        _times(jacobian, residual, gradient[part])
        torch.sum(residual.square_(), dim=1, out=cost[part])
    return hessian, gradient, cost


def _times(matrices: Tensor, vectors: Tensor, out: Tensor) -> Tensor:
    """Multiply each matrix by its vector. On a CPU, `bmm` is the slower way to do that."""
    if matrices.is_cpu:
        return torch.sum(matrices * vectors[:, None, :], dim=2, out=out)
    return torch.bmm(matrices, vectors[:, :, None], out=out[:, :, None])[:, :, 0]


def _propose(batch: _Batch) -> Tensor:
    """Return the next point to try. It is NaN, and so rejected, where the factorisation fails."""
    _, _, lower, upper, point, hessian, gradient, cost, damping, *_ = batch
    below, above = point - lower, upper - point
    room = torch.where(gradient > 0, below, above).clamp_min(solver.TINY)
    system = hessian.clone().mT  # The same matrix, in the memory order that LAPACK wants.
    diagonal = system.diagonal(dim1=1, dim2=2)
    floor = solver.RANGE_WEIGHT * cost[:, None] / ((upper - lower) ** 2 + solver.TINY)
    diagonal += damping[:, None] * (diagonal + floor + solver.TINY) + gradient.abs() / room
    diagonal += (lower == upper) / solver.TINY
    if system.is_cuda and len(system) > _MOST_IN_GRAPH:  # Twice as quick, but unsafe in a graph.
        step, failure = torch.linalg.solve_ex(system, -gradient[:, :, None])
    else:
        factor, failure = torch.linalg.cholesky_ex(system)
        step = torch.linalg.solve_triangular(factor, -gradient[:, :, None], upper=False)
        step = torch.linalg.solve_triangular(factor.mT, step, upper=True)
    trial = (point + step[:, :, 0]).clamp(
        lower + (solver.STEP_BACK * below).clamp_min(solver.TINY),
        upper - (solver.STEP_BACK * above).clamp_min(solver.TINY),
    )
    return trial.masked_fill((failure != 0)[:, None], torch.nan)
