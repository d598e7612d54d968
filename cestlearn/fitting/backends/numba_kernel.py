"""The fused Levenberg-Marquardt kernel for Lorentzians. `numba_steps` has the solver itself.

The Jacobian has three columns per pool, then the baseline's column of ones, which is not stored,
and the residual. Its Gram matrix is summed in 3 x 3 blocks that fit in registers. To suit this, the
kernel's parameter vectors have the baseline last.
"""

import numpy as np
from numpy.typing import NDArray

from cestlearn.fitting.backends.compiling import entry_point, inner
from cestlearn.fitting.backends.lanes import WIDTH, broadcast, load, store
from cestlearn.fitting.backends.numba_steps import (
    IDLE,
    Floats,
    Lanes,
    Results,
    advance,
    fill_lanes,
    larger,
    smaller,
)


@inner
def _fill_jacobian(
    jacobian: Floats,
    point: Floats,
    spectra: Floats,
    offsets: Floats,
    half_plateaus: Floats,
    anchors: NDArray[np.int64],
) -> None:
    """Pool column c at offset k goes to row 3 * (n_offsets * (c // 3) + k) + c % 3."""
    n_offsets, n_pools = len(offsets), len(anchors)
    last = 3 * n_offsets * n_pools
    baseline = load(point, 3 * n_pools)
    for k in range(n_offsets):
        store(jacobian, last + k, baseline - load(spectra, k))
    for pool in range(n_pools):
        amplitude = load(point, 3 * pool)
        scale = 2.0 / load(point, 3 * pool + 1)
        center = load(point, 3 * pool + 2)
        if anchors[pool] >= 0:
            center += load(point, 3 * anchors[pool] + 2)
        slope_scale = -2.0 * amplitude * scale
        half = broadcast(half_plateaus[pool])
        for k in range(n_offsets):
            distance = offsets[k] - center
            u = (distance - larger(smaller(distance, half), 0.0 - half)) * scale
            dip = -1.0 / (1.0 + u * u)
            slope = slope_scale * u * dip * dip
            row = 3 * (n_offsets * pool + k)
            store(jacobian, row, dip)
            store(jacobian, row + 1, 0.5 * u * slope)
            store(jacobian, row + 2, slope)
            residual = last + k
            store(jacobian, residual, load(jacobian, residual) + amplitude * dip)
    for pool in range(n_pools):
        if anchors[pool] >= 0:
            for k in range(n_offsets):
                row = 3 * (n_offsets * anchors[pool] + k) + 2
                own = load(jacobian, 3 * (n_offsets * pool + k) + 2)
                store(jacobian, row, load(jacobian, row) + own)


@inner
def _store_three(rows: Floats, first: int, a: Lanes, b: Lanes, c: Lanes) -> None:
    store(rows, first, a)
    store(rows, first + 1, b)
    store(rows, first + 2, c)


@inner
def _fill_gram(gram: Floats, jacobian: Floats, n_offsets: int, size: int) -> None:
    """The lower triangle of the (size, size) Gram matrix, one pool's rows at a time."""
    zero, ones, last = broadcast(0.0), size - 2, n_offsets * (size - 2)
    for i in range(0, ones, 3):
        for j in range(0, i, 3):
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = zero
            for k in range(n_offsets):
                a, b = n_offsets * i + 3 * k, n_offsets * j + 3 * k
                a0, a1, a2 = load(jacobian, a), load(jacobian, a + 1), load(jacobian, a + 2)
                b0, b1, b2 = load(jacobian, b), load(jacobian, b + 1), load(jacobian, b + 2)
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
            _store_three(gram, i * size + j, s00, s01, s02)
            _store_three(gram, (i + 1) * size + j, s10, s11, s12)
            _store_three(gram, (i + 2) * size + j, s20, s21, s22)
        # The pool with itself needs six sums, which leaves registers for its last two rows.
        s00 = s10 = s11 = s20 = s21 = s22 = t0 = t1 = t2 = r0 = r1 = r2 = zero
        for k in range(n_offsets):
            a, residual = n_offsets * i + 3 * k, load(jacobian, last + k)
            a0, a1, a2 = load(jacobian, a), load(jacobian, a + 1), load(jacobian, a + 2)
            s00, s10, s11 = s00 + a0 * a0, s10 + a1 * a0, s11 + a1 * a1
            s20, s21, s22 = s20 + a2 * a0, s21 + a2 * a1, s22 + a2 * a2
            t0, t1, t2 = t0 + a0, t1 + a1, t2 + a2
            r0, r1, r2 = r0 + residual * a0, r1 + residual * a1, r2 + residual * a2
        _store_three(gram, i * size + i, s00, zero, zero)
        _store_three(gram, (i + 1) * size + i, s10, s11, zero)
        _store_three(gram, (i + 2) * size + i, s20, s21, s22)
        _store_three(gram, ones * size + i, t0, t1, t2)
        _store_three(gram, (ones + 1) * size + i, r0, r1, r2)
    total = cost = zero
    for k in range(n_offsets):
        residual = load(jacobian, last + k)
        total, cost = total + residual, cost + residual * residual
    store(gram, ones * size + ones, n_offsets)
    store(gram, (ones + 1) * size + ones, total)
    store(gram, (ones + 1) * size + ones + 1, cost)


@entry_point
def fit_voxels(
    z: Floats,
    offsets: Floats,
    limits: Floats,
    half_plateaus: Floats,
    anchors: NDArray[np.int64],
    max_iterations: int,
    work: tuple[Floats, ...],
    results: Results,
) -> None:
    """Fit every row of `z`, writing parameters, costs, iterations and convergence to `results`.

    `limits` has each voxel's start, lower and upper vectors. `anchors` names the pool that each
    centre counts from, or is -1. `work` holds zeroed arrays with the row counts of `work_rows`.
    """
    spectra, jacobian, _, _, trial, _, trial_gram, _, _ = work
    voxels = np.full(WIDTH, IDLE)
    n_started = n_finished = np.int64(0)
    while n_finished < len(z):
        n_started = fill_lanes(voxels, n_started, z, limits, work, results)
        _fill_jacobian(jacobian, trial, spectra, offsets, half_plateaus, anchors)
        _fill_gram(trial_gram, jacobian, len(offsets), len(trial) + 1)
        n_finished += advance(voxels, max_iterations, work, results)
