"""The fused Levenberg-Marquardt kernel. `solver` describes the method.

It fits `WIDTH` voxels side by side and refills a lane as soon as its voxel is done. Work arrays
are (rows, WIDTH). The Jacobian has three columns per pool, then the baseline's column of ones,
which is not stored, and the residual. One product of that matrix with itself, the "Gram matrix",
thus holds J'J, J'r and the cost, in 3 x 3 blocks that fit in registers. To suit this, the
kernel's parameter vectors have the baseline last.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.fitting.backends.compiling import entry_point, inner
from cestlearn.fitting.backends.lanes import WIDTH, broadcast, if_less, load, sqrt, store
from cestlearn.fitting.solver import (
    INITIAL_DAMPING,
    MAX_DAMPING,
    MIN_DAMPING_IN_EPSILONS,
    RANGE_WEIGHT,
    STEP_BACK,
    TINY,
    TOLERANCE,
)

Floats = NDArray[np.float32]
Lanes = Any

_EPSILON = float(np.finfo(np.float32).eps)
_IDLE = -1
# Rows of `control`, which holds one number of each kind per lane.
_DAMPING, _GROWTH, _PREDICTED, _DONE = range(4)


@inner
def _larger(a: Lanes, b: Lanes) -> Lanes:
    return if_less(a, b, b, a)


@inner
def _smaller(a: Lanes, b: Lanes) -> Lanes:
    return if_less(b, a, b, a)


@inner
def _magnitude(a: Lanes) -> Lanes:
    return if_less(a, 0.0, 0.0 - a, a)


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
            u = (distance - _larger(_smaller(distance, half), 0.0 - half)) * scale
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


@inner
def _judge(
    point: Floats, gram: Floats, trial: Floats, trial_gram: Floats, control: Floats, n_offsets: int
) -> None:
    """Keep the trial in the lanes where it is better, adapt the damping, and mark lanes done."""
    n = len(point)
    size = n + 1
    cost, trial_cost = load(gram, n * size + n), load(trial_gram, n * size + n)
    gain, predicted = cost - trial_cost, load(control, _PREDICTED)
    damping, growth = load(control, _DAMPING), load(control, _GROWTH)

    negligible = TOLERANCE * cost + _EPSILON * sqrt(cost) + n_offsets * _EPSILON**2
    stalled = if_less(_larger(_magnitude(gain), _magnitude(predicted)), negligible, 1.0, 0.0)
    store(control, _DONE, if_less(MAX_DAMPING, damping, 1.0, stalled))

    swing = 2.0 * _smaller(_larger(gain / predicted, 0.0), 1.0) - 1.0
    shrink = _larger(1.0 - swing * swing * swing, 1.0 / 3.0)
    damping *= if_less(trial_cost, cost, shrink, growth)
    store(control, _DAMPING, _larger(damping, MIN_DAMPING_IN_EPSILONS * _EPSILON))
    store(control, _GROWTH, if_less(trial_cost, cost, 2.0, 2.0 * growth))
    for i in range(n):
        store(point, i, if_less(trial_cost, cost, load(trial, i), load(point, i)))
    for i in range(n + 1):
        for row in range(i * size, i * size + i + 1):
            store(gram, row, if_less(trial_cost, cost, load(trial_gram, row), load(gram, row)))


@inner
def _propose(
    trial: Floats, point: Floats, gram: Floats, factor: Floats, control: Floats, bounds: Floats
) -> None:
    """Write the next point to `trial` and its predicted gain to `control`."""
    n = len(point)
    size = n + 1
    gradient = n * size
    damping, cost = load(control, _DAMPING), load(gram, gradient + n)

    # Cholesky, with reciprocals on the diagonal. Treating the gradient as one more row does the
    # forward substitution too. A failure gives NaN, which `_judge` rejects.
    for j in range(n):
        slope, value = load(gram, gradient + j), load(point, j)
        lower, upper = load(bounds, j), load(bounds, n + j)
        room = _larger(if_less(0.0, slope, value - lower, upper - value), TINY)
        pivot = load(gram, j * size + j)
        floor = RANGE_WEIGHT * cost / ((upper - lower) * (upper - lower) + TINY)
        pivot += damping * (pivot + floor + TINY) + _magnitude(slope) / room
        pivot += if_less(lower, upper, 0.0, 1.0 / TINY)
        for k in range(j):
            pivot -= load(factor, j * size + k) * load(factor, j * size + k)
        reciprocal = 1.0 / sqrt(pivot)
        store(factor, j * size + j, reciprocal)
        for i in range(j + 1, n + 1):
            entry = load(gram, i * size + j)
            for k in range(j):
                entry -= load(factor, i * size + k) * load(factor, j * size + k)
            store(factor, i * size + j, entry * reciprocal)
    for i in range(n - 1, -1, -1):
        entry = load(factor, gradient + i)
        for k in range(i + 1, n):
            entry -= load(factor, k * size + i) * load(factor, gradient + k)
        store(factor, gradient + i, entry * load(factor, i * size + i))

    predicted = broadcast(0.0)
    for i in range(n):
        value, lower, upper = load(point, i), load(bounds, i), load(bounds, n + i)
        lowest = lower + _larger(STEP_BACK * (value - lower), TINY)
        highest = upper - _larger(STEP_BACK * (upper - value), TINY)
        store(trial, i, _smaller(_larger(value - load(factor, gradient + i), lowest), highest))
        step = load(trial, i) - value
        slope = load(gram, gradient + i) + 0.5 * load(gram, i * size + i) * step
        for k in range(i):
            slope += load(gram, i * size + k) * (load(trial, k) - load(point, k))
        predicted -= 2.0 * step * slope
    store(control, _PREDICTED, predicted)


@entry_point
def fit_voxels(
    z: Floats,
    offsets: Floats,
    limits: Floats,
    half_plateaus: Floats,
    anchors: NDArray[np.int64],
    max_iterations: int,
    work: tuple[Floats, ...],
    results: tuple[Floats, Floats, NDArray[np.int32], NDArray[np.bool_]],
) -> None:
    """Fit every row of `z`, writing parameters, costs, iterations and convergence to `results`.

    `limits` has each voxel's start, lower and upper vectors. `anchors` names the pool that each
    centre counts from, or is -1. `work` holds zeroed arrays with the row counts of `work_rows`.
    """
    spectra, jacobian, bounds, point, trial, gram, trial_gram, factor, control = work
    parameters, costs, iterations, converged = results
    n, n_offsets = len(point), len(offsets)
    cost_row = n * (n + 1) + n
    voxels = np.full(WIDTH, _IDLE)
    n_started = n_finished = 0
    while n_finished < len(z):
        for lane in range(WIDTH):
            if voxels[lane] == _IDLE and n_started < len(z):
                voxels[lane] = n_started
                iterations[n_started] = -1
                for k in range(n_offsets):
                    spectra[k, lane] = z[n_started, k]
                for i in range(n):
                    trial[i, lane] = limits[n_started, 0, i]
                    bounds[i, lane] = limits[n_started, 1, i]
                    bounds[n + i, lane] = limits[n_started, 2, i]
                # The start enters as a trial that cannot lose.
                gram[cost_row, lane] = np.inf
                n_started += 1

        _fill_jacobian(jacobian, trial, spectra, offsets, half_plateaus, anchors)
        _fill_gram(trial_gram, jacobian, n_offsets, n + 1)
        _judge(point, gram, trial, trial_gram, control, n_offsets)

        for lane in range(WIDTH):
            voxel = voxels[lane]
            if voxel == _IDLE:
                continue
            iterations[voxel] += 1
            if iterations[voxel] == 0:
                control[_DAMPING, lane] = INITIAL_DAMPING
            elif control[_DONE, lane] or iterations[voxel] == max_iterations:
                for i in range(n):
                    parameters[voxel, i] = point[i, lane]
                costs[voxel] = gram[cost_row, lane]
                converged[voxel] = control[_DONE, lane] != 0
                voxels[lane] = _IDLE
                n_finished += 1
        _propose(trial, point, gram, factor, control, bounds)


def work_rows(n_parameters: int, n_offsets: int) -> tuple[int, ...]:
    """Return the number of rows in each of the kernel's work arrays."""
    size = n_parameters + 1
    vectors = (2 * n_parameters, n_parameters, n_parameters)
    return (n_offsets, n_parameters * n_offsets, *vectors, *[size * size] * 3, 4)
