"""The kernel for the standard errors of Lorentzians. `uncertainty` describes them."""

import numpy as np

from cestlearn.fitting.backends.compiling import borrowing, entry_point
from cestlearn.fitting.backends.lanes import load, sqrt, store
from cestlearn.fitting.backends.numba_lorentzians import Pools, fill_gram
from cestlearn.fitting.backends.numba_steps import Floats, factorise


@borrowing
def _invert(errors: Floats, factor: Floats, gram: Floats, prior: Floats, variance: Floats) -> None:
    """Write the roots of the diagonal of (J'J / variance + prior)^-1 to `errors`."""
    n = len(errors)
    size, noise = n + 1, load(variance, 0)
    for j in range(n):
        store(factor, j * size + j, load(gram, j * size + j) + noise * prior[j])
    factorise(factor, gram, n)
    column = n * size  # The last row is free to hold one column of the factor's inverse.
    for j in range(n):
        store(factor, column + j, load(factor, j * size + j))
        squares = load(factor, column + j) * load(factor, column + j)
        for i in range(j + 1, n):
            entry = load(factor, i * size + j) * load(factor, column + j)
            for k in range(j + 1, i):
                entry += load(factor, i * size + k) * load(factor, column + k)
            entry *= load(factor, i * size + i)
            store(factor, column + i, 0.0 - entry)
            squares += entry * entry
        store(errors, j, sqrt(noise * squares))


@entry_point
def find_errors(
    parameters: Floats,
    variance: Floats,
    prior: Floats,
    pools: Pools,
    work: tuple[Floats, ...],
    errors: Floats,
) -> None:
    """Write the `errors` of `parameters`, both (n_voxels, n) with the baseline first, in float64.

    `prior` (n,) is each parameter's precision before the fit, with the baseline last. `work` holds
    zeroed arrays with the row counts of `work_rows`.
    """
    spectra, rows, _, found, point, gram, _, factor, noise = work
    n, width = point.shape
    for first in range(0, len(parameters), width):
        for lane in range(width):
            voxel = np.uint64(min(first + lane, len(parameters) - 1))
            noise[0, lane], point[n - 1, lane] = variance[voxel], parameters[voxel, 0]
            for i in range(n - 1):
                point[i, lane] = parameters[voxel, i + 1]
        fill_gram(gram, rows, point, spectra, pools)
        _invert(found, factor, gram, prior, noise)
        for lane in range(min(width, len(parameters) - first)):
            errors[first + lane, 0] = found[n - 1, lane]
            for i in range(n - 1):
                errors[first + lane, i + 1] = found[i, lane]
