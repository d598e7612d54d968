"""The fused Levenberg-Marquardt kernel for Lorentzians.

`numba_steps` has the solver itself, and `numba_lorentzians` the model.
"""

import numpy as np
from numpy.typing import NDArray

from cestlearn.fitting.backends.compiling import entry_point
from cestlearn.fitting.backends.numba_lorentzians import Pools, fill_gram
from cestlearn.fitting.backends.numba_steps import Floats, Results, advance, fill_lanes


@entry_point
def fit_voxels(
    z: Floats,
    limits: Floats,
    pools: Pools,
    max_iterations: int,
    voxels: NDArray[np.int64],
    work: tuple[Floats, ...],
    results: Results,
) -> None:
    """Fit every row of `z`, writing parameters, costs, iterations and convergence to `results`.

    `limits` has each voxel's start, lower and upper vectors, with the baseline last. `work` holds
    zeroed arrays with the row counts of `work_rows`, and `voxels` is `IDLE` for each lane. An array
    made in here would have Numba import its code for arrays whenever it loads the kernel.
    """
    spectra, rows, _, _, trial, _, trial_gram, _, _ = work
    n_started = n_finished = np.int64(0)
    while n_finished < len(z):
        n_started = fill_lanes(voxels, n_started, z, limits, work, results)
        fill_gram(trial_gram, rows, trial, spectra, pools)
        n_finished += advance(voxels, max_iterations, work, results)
