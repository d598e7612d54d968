"""Run the Numba kernel on every core."""

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.threads import run_tasks
from cestlearn.fitting import solver
from cestlearn.fitting.backends.lanes import WIDTH
from cestlearn.fitting.backends.numba_kernel import fit_voxels, work_rows
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.signal_model import SignalModel

_VOXELS_PER_TASK = 1024


def batch_size(z: Tensor, table: SignalModel) -> int:
    """Return enough voxels to keep every thread busy between two progress reports."""
    return 16 * _VOXELS_PER_TASK * torch.get_num_threads()


def solve(
    z: Tensor, offsets_ppm: Tensor, table: PoolTable, limits: Tensor | None = None
) -> solver.Solution:
    """Fit finite CPU spectra `z` (n_voxels, n_offsets), computing in float32."""
    spectra = z.float().contiguous().numpy()
    offsets = offsets_ppm.float().contiguous().numpy()
    if limits is None:
        limits = torch.tensor(table.limits).expand(min(len(z), _VOXELS_PER_TASK), -1, -1)
    boxes = limits.float().roll(-1, 2).contiguous().numpy()  # The baseline goes last.
    half_plateaus = np.array([pool.plateau_ppm / 2 for pool in table.pools], dtype=np.float32)
    anchors = np.array(
        [table.water_index if pool.relative_to_water else -1 for pool in table.pools], np.int64
    )
    n_voxels, n_parameters = len(z), boxes.shape[2]
    results = (
        np.empty((n_voxels, n_parameters), np.float32),
        np.empty(n_voxels, np.float32),
        np.empty(n_voxels, np.int32),
        np.empty(n_voxels, np.bool_),
    )

    def fit_part(first: int) -> None:
        part = slice(first, first + _VOXELS_PER_TASK)
        # torch aligns memory to cache lines, which the kernel's wide loads gain from.
        sizes = work_rows(n_parameters, len(offsets))
        work = tuple(torch.zeros(rows, WIDTH, dtype=torch.float32).numpy() for rows in sizes)
        own = boxes[part] if len(boxes) == n_voxels else boxes  # The table's serve every task.
        outputs = tuple(result[part] for result in results)
        fit_voxels(
            spectra[part], offsets, own, half_plateaus, anchors, solver.MAX_ITERATIONS,
            work, outputs,
        )  # fmt: skip

    run_tasks(fit_part, range(0, n_voxels, _VOXELS_PER_TASK))
    parameters, cost, iterations, converged = map(torch.from_numpy, results)
    return solver.Solution(parameters.roll(1, 1).to(z), cost.to(z), iterations, converged)
