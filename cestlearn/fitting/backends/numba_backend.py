"""Run the Numba kernels on every core."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.threads import run_tasks
from cestlearn.fitting import solver
from cestlearn.fitting.backends import torch_backend
from cestlearn.fitting.backends.lanes import WIDTH
from cestlearn.fitting.backends.numba_kernel import fit_voxels
from cestlearn.fitting.backends.numba_steps import Floats, Results, work_rows
from cestlearn.fitting.stages import Step
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.signal_model import SignalModel

Work = tuple[Floats, ...]

_VOXELS_PER_TASK = 1024


def batch_size(z: Tensor, table: SignalModel) -> int:
    """Return enough voxels to keep every thread busy between two progress reports."""
    return 16 * _VOXELS_PER_TASK * torch.get_num_threads()


def solve(
    z: Tensor, offsets_ppm: Tensor, table: PoolTable, limits: Tensor | None = None
) -> solver.Solution:
    """Fit Lorentzians to finite CPU spectra `z` (n_voxels, n_offsets), computing in float32."""
    spectra = z.float().contiguous().numpy()
    offsets = offsets_ppm.float().contiguous().numpy()
    if limits is None:
        limits = torch.tensor(table.limits).expand(min(len(z), _VOXELS_PER_TASK), -1, -1)
    boxes = limits.float().roll(-1, 2).contiguous().numpy()  # The baseline goes last.
    half_plateaus = np.array([pool.plateau_ppm / 2 for pool in table.pools], dtype=np.float32)
    anchors = np.array(
        [table.water_index if pool.relative_to_water else -1 for pool in table.pools], np.int64
    )

    def fit_part(part: slice, work: Work, results: Results) -> None:
        own = boxes[part] if len(boxes) == len(z) else boxes  # The table's serve every task.
        fit_voxels(
            spectra[part], offsets, own, half_plateaus, anchors, solver.MAX_ITERATIONS,
            work, results,
        )  # fmt: skip

    found = _in_tasks(fit_part, z, boxes.shape[2], boxes.shape[2] * len(offsets))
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

    def run(first: int) -> None:
        part, (parameters, cost, iterations, converged) = (
            slice(first, first + _VOXELS_PER_TASK),
            results,
        )
        # torch aligns memory to cache lines, which the kernel's wide loads gain from.
        sizes = work_rows(n_parameters, z.shape[1], n_model_rows)
        work = tuple(torch.zeros(rows, WIDTH, dtype=torch.float32).numpy() for rows in sizes)
        fit_part(part, work, (parameters[part], cost[part], iterations[part], converged[part]))

    run_tasks(run, range(0, len(z), _VOXELS_PER_TASK))
    parameters, cost, iterations, converged = map(torch.from_numpy, results)
    return solver.Solution(parameters.to(z), cost.to(z), iterations, converged)
