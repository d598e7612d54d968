"""The solver's steps in Numba, for any model. `solver` describes the method.

`WIDTH` voxels are fitted side by side, and a lane is refilled as soon as its voxel is done. Work
arrays are (rows, WIDTH). The "Gram matrix" is the product with itself of the Jacobian followed by
the residual, so its lower triangle holds J'J, J'r and the cost.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.fitting.backends.compiling import borrowing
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
Results = tuple[Floats, Floats, NDArray[np.int32], NDArray[np.bool_]]
"""Each voxel's parameters, cost, iterations and convergence."""

_EPSILON = float(np.finfo(np.float32).eps)
IDLE = -1
# Rows of `control`, which holds one number of each kind per lane.
_DAMPING, _GROWTH, _PREDICTED, _DONE, _FINITE = range(5)


@borrowing
def larger(a: Lanes, b: Lanes) -> Lanes:
    """Return the larger value in each lane."""
    return if_less(a, b, b, a)


@borrowing
def smaller(a: Lanes, b: Lanes) -> Lanes:
    """Return the smaller value in each lane."""
    return if_less(b, a, b, a)


@borrowing
def _magnitude(a: Lanes) -> Lanes:
    return if_less(a, 0.0, 0.0 - a, a)


@borrowing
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
    stalled = if_less(larger(_magnitude(gain), _magnitude(predicted)), negligible, 1.0, 0.0)
    store(control, _DONE, if_less(MAX_DAMPING, damping, 1.0, stalled))

    swing = 2.0 * smaller(larger(gain / predicted, 0.0), 1.0) - 1.0
    shrink = larger(1.0 - swing * swing * swing, 1.0 / 3.0)
    damping *= if_less(trial_cost, cost, shrink, growth)
    store(control, _DAMPING, larger(damping, MIN_DAMPING_IN_EPSILONS * _EPSILON))
    store(control, _GROWTH, if_less(trial_cost, cost, 2.0, 2.0 * growth))
    # Without adding 0, these become masked stores, which are very slow on AMD processors.
    for i in range(n):
        store(point, i, if_less(trial_cost, cost, load(trial, i), load(point, i) + 0.0))
    for i in range(n + 1):
        for row in range(i * size, i * size + i + 1):
            kept = load(gram, row) + 0.0
            store(gram, row, if_less(trial_cost, cost, load(trial_gram, row), kept))


@borrowing
def factorise(factor: Floats, gram: Floats, n: int) -> None:
    """Write the Cholesky factor of the first `n` columns, with reciprocals on its diagonal.

    The matrix's diagonal is read from `factor`, and the rest from `gram`. Row `n` comes out
    divided by the factor, which is a forward substitution. A failure gives NaN.
    """
    size = n + 1
    for j in range(n):
        own, reciprocal = j * size, 1.0 / sqrt(load(factor, j * size + j))
        store(factor, own + j, reciprocal)
        # Four rows at a time share their loads, and need not wait for each other.
        for i in range(j + 1, size, 4):
            ib, ic, id_ = min(i + 1, n), min(i + 2, n), min(i + 3, n)
            a, b, c, d = i * size, ib * size, ic * size, id_ * size
            sa, sb = load(gram, a + j), load(gram, b + j)
            sc, sd = load(gram, c + j), load(gram, d + j)
            for k in range(j):
                value = load(factor, own + k)
                sa, sb = sa - value * load(factor, a + k), sb - value * load(factor, b + k)
                sc, sd = sc - value * load(factor, c + k), sd - value * load(factor, d + k)
            _store_entry(factor, a, i, j, sa * reciprocal)
            _store_entry(factor, b, ib, j, sb * reciprocal)
            _store_entry(factor, c, ic, j, sc * reciprocal)
            _store_entry(factor, d, id_, j, sd * reciprocal)


@borrowing
def _store_entry(factor: Floats, first: int, row: int, column: int, entry: Lanes) -> None:
    """Store an entry of the row that starts at `first`, and take its square from the pivot."""
    store(factor, first + column, entry)
    store(factor, first + row, load(factor, first + row) - entry * entry)


@borrowing
def _propose(
    trial: Floats, point: Floats, gram: Floats, factor: Floats, control: Floats, bounds: Floats
) -> None:
    """Write the next point to `trial` and its predicted gain to `control`."""
    n = len(point)
    size = n + 1
    gradient = n * size
    damping, cost = load(control, _DAMPING), load(gram, gradient + n)

    for j in range(n):
        slope, value = load(gram, gradient + j), load(point, j)
        lower, upper = load(bounds, j), load(bounds, n + j)
        room = larger(if_less(0.0, slope, value - lower, upper - value), TINY)
        pivot = load(gram, j * size + j)
        floor = RANGE_WEIGHT * cost / ((upper - lower) * (upper - lower) + TINY)
        pivot += damping * (pivot + floor + TINY) + _magnitude(slope) / room
        store(factor, j * size + j, pivot + if_less(lower, upper, 0.0, 1.0 / TINY))
    factorise(factor, gram, n)  # `_judge` rejects the NaN of a failure.
    for i in range(n - 1, -1, -1):
        entry = load(factor, gradient + i) * load(factor, i * size + i)
        store(factor, gradient + i, entry)
        for k in range(i):
            rest = load(factor, gradient + k) - entry * load(factor, i * size + k)
            store(factor, gradient + k, rest)

    predicted = broadcast(0.0)
    for i in range(n):
        value, lower, upper = load(point, i), load(bounds, i), load(bounds, n + i)
        lowest = lower + larger(STEP_BACK * (value - lower), TINY)
        highest = upper - larger(STEP_BACK * (upper - value), TINY)
        store(trial, i, smaller(larger(value - load(factor, gradient + i), lowest), highest))
        step = load(trial, i) - value
        store(factor, gradient + i, step)
        slope = load(gram, gradient + i) + 0.5 * load(gram, i * size + i) * step
        for k in range(i):
            slope += load(gram, i * size + k) * load(factor, gradient + k)
        predicted -= 2.0 * step * slope
    store(control, _PREDICTED, predicted)


@borrowing
def fill_lanes(
    voxels: NDArray[np.int64],
    n_started: int,
    z: Floats,
    limits: Floats,
    work: tuple[Floats, ...],
    results: Results,
) -> int:
    """Give the next voxels to the idle lanes, and return how many have been started."""
    spectra, _, bounds, _, trial, gram, _, _, _ = work
    n = len(trial)
    for lane in range(WIDTH):
        if voxels[lane] == IDLE and n_started < len(z):
            voxels[lane] = n_started
            results[2][n_started] = -1
            for k in range(z.shape[1]):
                spectra[k, lane] = z[n_started, k]
            for i in range(n):
                trial[i, lane] = limits[n_started, 0, i]
                bounds[i, lane] = limits[n_started, 1, i]
                bounds[n + i, lane] = limits[n_started, 2, i]
            # The start enters as a trial that cannot lose.
            gram[n * (n + 1) + n, lane] = np.inf
            n_started += 1
    return n_started


@borrowing
def advance(
    voxels: NDArray[np.int64], max_iterations: int, work: tuple[Floats, ...], results: Results
) -> int:
    """Judge the trials, propose the next, and return how many voxels have just finished."""
    spectra, _, bounds, point, trial, gram, trial_gram, factor, control = work
    parameters, costs, iterations, converged = results
    n, n_finished = len(point), 0
    _judge(point, gram, trial, trial_gram, control, len(spectra))
    # A formula whose slope is not finite stalls, which is no minimum. The diagonal shows that.
    diagonal = load(gram, 0)
    for i in range(1, n + 1):
        diagonal += load(gram, i * (n + 2))
    store(control, _FINITE, if_less(diagonal, np.inf, 1.0, 0.0))
    for lane in range(WIDTH):
        voxel = voxels[lane]
        if voxel == IDLE:
            continue
        iterations[voxel] += 1
        if iterations[voxel] == 0:
            control[_DAMPING, lane] = INITIAL_DAMPING
        elif control[_DONE, lane] or iterations[voxel] == max_iterations:
            costs[voxel] = gram[n * (n + 1) + n, lane]
            for i in range(n):
                parameters[voxel, i] = point[i, lane]
            converged[voxel] = control[_DONE, lane] != 0 and control[_FINITE, lane] != 0
            voxels[lane] = IDLE
            n_finished += 1
    _propose(trial, point, gram, factor, control, bounds)
    return n_finished


def work_rows(n_parameters: int, n_offsets: int, n_model_rows: int) -> tuple[int, ...]:
    """Return the number of rows in each work array. The second is the model's own."""
    size = n_parameters + 1
    vectors = (2 * n_parameters, n_parameters, n_parameters)
    return (n_offsets, n_model_rows, *vectors, *[size * size] * 3, 5)
