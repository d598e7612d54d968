"""Run the Numba kernels on every core."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.threads import run_tasks
from cestlearn.fitting import solver
from cestlearn.fitting.backends import torch_backend
from cestlearn.fitting.backends.lanes import WIDTH
from cestlearn.fitting.backends.numba_kernel import fit_voxels
from cestlearn.fitting.backends.numba_lorentzians import Pools, model_rows
from cestlearn.fitting.backends.numba_steps import IDLE, Floats, Results, work_rows
from cestlearn.fitting.stages import Step
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.signal_model import SignalModel

Work = tuple[Floats, ...]

DTYPE = torch.float32
_VOXELS_PER_TASK = 1024
_FEWEST_PER_TASK = 128
"""Fewer are done before a thread has started."""
_FIXED_RANGE = 1e-30


def batch_size(z: Tensor, table: SignalModel) -> int:
    """Return enough voxels to keep every thread busy between two progress reports."""
    return 16 * _VOXELS_PER_TASK * torch.get_num_threads()


def solve(
    z: Tensor, offsets_ppm: Tensor, table: PoolTable, limits: Tensor | None = None
) -> solver.Solution:
    """Fit Lorentzians to finite CPU spectra `z` (n_voxels, n_offsets), computing in float32."""
    spectra = z.float().contiguous().numpy()
    if limits is None:
        limits = torch.tensor(table.limits).expand(min(len(z), _VOXELS_PER_TASK), -1, -1)
    boxes = limits.float().roll(-1, 2).contiguous().numpy()  # The baseline goes last.
    pools = _pools(offsets_ppm, table, np.float32)

    def fit_part(part: slice, work: Work, results: Results) -> None:
        own = boxes[part] if len(boxes) == len(z) else boxes  # The table's serve every task.
        voxels = np.full(WIDTH, IDLE, np.int64)
        fit_voxels(spectra[part], own, pools, solver.MAX_ITERATIONS, voxels, work, results)

    found = _in_tasks(fit_part, z, boxes.shape[2], model_rows(len(table.pools), z.shape[1]))
    return found._replace(parameters=found.parameters.roll(1, 1))


def solve_step(
    z: Tensor, offsets_ppm: Tensor, model: SignalModel, step: Step, limits: Tensor
) -> solver.Solution:
    """Fit one step of any other model in float32, or in torch if its formula cannot be traced."""
    # Imported on use, so that a fit of Lorentzians need not wait for it.
    from cestlearn.fitting.backends.numba_formula import fit_formula
    from cestlearn.fitting.backends.tracing import trace

    n_offsets, units = len(offsets_ppm), dict(zip(step.names, step.units, strict=True))
    if (program := trace(model, units, n_offsets)) is None:
        return torch_backend.solve_step(z, offsets_ppm, model, step, limits)
    boxes = limits[:, :, step.columns] / limits.new_tensor(step.units)
    spectra, own, held = (one.float().contiguous().numpy() for one in (z, boxes, limits[:, 0]))
    columns, code = np.array(step.columns), (program.instructions, program.outputs, program.tables)

    def fit_part(part: slice, work: Work, results: Results) -> None:
        rows, first_constant = work[1], 2 * n_offsets + held.shape[1]
        rows[:n_offsets] = offsets_ppm.numpy()[:, None]
        rows[first_constant:][: len(program.constants)] = program.constants[:, None]
        fit_formula(
            spectra[part], own[part], held[part], columns, code, solver.MAX_ITERATIONS,
            work, results,
        )  # fmt: skip

    found = _in_tasks(fit_part, z, len(columns), program.n_rows)
    found = found._replace(parameters=found.parameters * z.new_tensor(step.units))
    # The formula may have left the range of float32, so torch has another try.
    rows = (~found.converged & (found.iterations < solver.MAX_ITERATIONS)).nonzero()[:, 0]
    if len(rows) == 0:
        return found
    again = torch_backend.solve_step(z[rows], offsets_ppm, model, step, limits[rows])
    return found.with_rows(rows, again)


def standard_errors(
    parameters: Tensor, variance: Tensor, offsets_ppm: Tensor, table: PoolTable
) -> Tensor:
    """Return the errors of Lorentzians' `parameters` (n_voxels, n_parameters), in float64.

    `variance` (n_voxels,) is the noise's. A fixed parameter's error is all but 0.
    """
    from cestlearn.fitting.backends.numba_errors import find_errors

    _, lower, upper = np.roll(table.limits, -1, axis=1)
    prior = 12 / np.where(lower < upper, upper - lower, _FIXED_RANGE) ** 2
    points, noise = (one.double().contiguous().numpy() for one in (parameters, variance))
    pools, errors = _pools(offsets_ppm, table, np.float64), np.empty_like(points)
    sizes = work_rows(len(prior), len(offsets_ppm), model_rows(len(table.pools), len(offsets_ppm)))

    def run(part: slice) -> None:
        work = _work(sizes, np.float64)
        find_errors(points[part], noise[part], prior, pools, work, errors[part])

    run_tasks(run, _parts(len(points), 4))
    return torch.from_numpy(errors)


def _parts(n_voxels: int, scale: int = 1) -> list[slice]:
    """Cut the voxels into equal tasks, as many for each thread. Quick work has a larger `scale`."""
    n_threads = torch.get_num_threads()
    n_rounds = max(math.ceil(n_voxels / (n_threads * scale * _VOXELS_PER_TASK)), 1)
    n_tasks = max(min(n_rounds * n_threads, n_voxels // (scale * _FEWEST_PER_TASK)), 1)
    return [slice(i * n_voxels // n_tasks, (i + 1) * n_voxels // n_tasks) for i in range(n_tasks)]


def _work(sizes: tuple[int, ...], dtype: type) -> Work:
    """Return zeroed arrays of lanes with these numbers of rows."""
    # torch aligns memory to cache lines, which the kernel's wide loads gain from.
    rows: Floats = torch.zeros(sum(sizes), WIDTH, dtype=torch.float32).numpy().view(dtype)
    return tuple(rows[first:end] for first, end in pairwise(accumulate(sizes, initial=0)))


def _pools(offsets_ppm: Tensor, table: PoolTable, dtype: type) -> Pools:
    anchors = [table.water_index if pool.relative_to_water else -1 for pool in table.pools]
    return (
        np.array(offsets_ppm.tolist(), dtype),
        np.array([pool.plateau_ppm / 2 for pool in table.pools], dtype),
        np.array(anchors, np.int64),
        float(offsets_ppm.max() - offsets_ppm.min()),
    )


def _in_tasks(
    fit_part: Callable[[slice, Work, Results], None],
    z: Tensor,
    n_parameters: int,
    n_model_rows: int,
) -> solver.Solution:
    """Run a kernel on each part of the voxels, with its own work arrays and results."""
    results = (
        np.empty((len(z), n_parameters), np.float32),
        np.empty(len(z), np.float32),
        np.empty(len(z), np.int32),
        np.empty(len(z), np.bool_),
    )

    def run(part: slice) -> None:
        parameters, cost, iterations, converged = results
        work = _work(work_rows(n_parameters, z.shape[1], n_model_rows), np.float32)
        fit_part(part, work, (parameters[part], cost[part], iterations[part], converged[part]))

    run_tasks(run, _parts(len(z)))
    parameters, cost, iterations, converged = map(torch.from_numpy, results)
    return solver.Solution(parameters.to(z), cost.to(z), iterations, converged)
