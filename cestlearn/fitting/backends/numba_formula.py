"""The Levenberg-Marquardt kernel for any traced formula.

It reads a `tracing.Program` one instruction at a time, each for all offsets and lanes, so a new
formula needs no compilation. `numba_steps` has the solver itself.
"""

import numpy as np
from numpy.typing import NDArray

from cestlearn.fitting.backends.compiling import entry_point, inner
from cestlearn.fitting.backends.lanes import WIDTH, broadcast, if_less, load, sqrt, store
from cestlearn.fitting.backends.numba_steps import IDLE, Floats, Results, advance, fill_lanes
from cestlearn.fitting.backends.symbols import (
    ADD,
    DIVIDE,
    EXP,
    FLOOR,
    IF_LESS,
    LOG,
    MULTIPLY,
    SIN,
    SQRT,
    SUBTRACT,
)

Indices = NDArray[np.int64]

_LEAST_EXPONENT = np.float32(-40)
"""Smaller results count as 0, since their squares would be slow subnormal numbers."""


@inner
def _run(rows: Floats, instructions: Indices, tables: Floats) -> None:
    for i in range(len(instructions)):
        operation, n, to = instructions[i, 0], instructions[i, 1], instructions[i, 2]
        a, da, b, db = (
            instructions[i, 5],
            instructions[i, 6],
            instructions[i, 7],
            instructions[i, 8],
        )
        if operation == MULTIPLY:
            for k in range(n):
                store(rows, to + k, load(rows, a + da * k) * load(rows, b + db * k))
        elif operation == ADD:
            for k in range(n):
                store(rows, to + k, load(rows, a + da * k) + load(rows, b + db * k))
        elif operation == SUBTRACT:
            for k in range(n):
                store(rows, to + k, load(rows, a + da * k) - load(rows, b + db * k))
        elif operation == DIVIDE:
            for k in range(n):
                store(rows, to + k, load(rows, a + da * k) / load(rows, b + db * k))
        elif operation == IF_LESS:
            for k in range(n):
                then = load(rows, instructions[i, 9] + instructions[i, 10] * k)
                otherwise = load(rows, instructions[i, 11] + instructions[i, 12] * k)
                left, right = load(rows, a + da * k), load(rows, b + db * k)
                store(rows, to + k, if_less(left, right, then, otherwise))
        elif operation == SQRT:
            for k in range(n):
                store(rows, to + k, sqrt(load(rows, a + k)))
        else:
            first, end = instructions[i, 3], instructions[i, 4]
            for k in range(n):
                for lane in range(WIDTH):
                    rows[to + k, lane] = _function(operation, rows[a + k, lane], tables, first, end)


@inner
def _function(operation: int, x: np.float32, tables: Floats, first: int, end: int) -> np.float32:
    if operation == EXP:
        return np.float32(0) if x < _LEAST_EXPONENT else np.exp(x)
    if operation == LOG:
        return np.log(x)
    if operation == SIN:
        return np.sin(x)
    if operation == FLOOR:
        return np.floor(x)
    return tables[first + int(x)] if 0 <= x < end - first else np.float32(np.nan)


@inner
def _fill_gram(gram: Floats, rows: Floats, outputs: Indices, n_offsets: int) -> None:
    """Four sums at a time share their loads, and need not wait for each other."""
    size = len(outputs)
    for i in range(size):
        for j in range(0, i + 1, 4):
            j1, j2, j3 = min(j + 1, i), min(j + 2, i), min(j + 3, i)
            a, b0, b1, b2, b3 = outputs[i], outputs[j], outputs[j1], outputs[j2], outputs[j3]
            s0 = s1 = s2 = s3 = broadcast(0.0)
            for k in range(n_offsets):
                value = load(rows, a + k)
                s0, s1 = s0 + value * load(rows, b0 + k), s1 + value * load(rows, b1 + k)
                s2, s3 = s2 + value * load(rows, b2 + k), s3 + value * load(rows, b3 + k)
            store(gram, i * size + j, s0)
            store(gram, i * size + j1, s1)
            store(gram, i * size + j2, s2)
            store(gram, i * size + j3, s3)


@entry_point
def fit_formula(
    z: Floats,
    limits: Floats,
    held: Floats,
    columns: Indices,
    program: tuple[Indices, Indices, Floats],
    max_iterations: int,
    work: tuple[Floats, ...],
    results: Results,
) -> None:
    """Fit every row of `z`, writing parameters, costs, iterations and convergence to `results`.

    `held` has each voxel's whole parameter array, of which `columns` are fitted within `limits`.
    `program` is the instructions, outputs and tables. The second of the `work` arrays holds the
    offsets and the constants in their rows.
    """
    spectra, rows, _, _, trial, _, trial_gram, _, _ = work
    instructions, outputs, tables = program
    n_offsets, voxels = len(spectra), np.full(WIDTH, IDLE)
    n_started = n_finished = np.int64(0)
    while n_finished < len(z):
        n_started = fill_lanes(voxels, n_started, z, limits, work, results)
        for lane in range(WIDTH):
            for i in range(held.shape[1]):
                rows[2 * n_offsets + i, lane] = held[max(voxels[lane], 0), i]
        for i in range(len(columns)):
            store(rows, 2 * n_offsets + columns[i], load(trial, i))
        for k in range(n_offsets):
            store(rows, n_offsets + k, load(spectra, k))
        _run(rows, instructions, tables)
        _fill_gram(trial_gram, rows, outputs, n_offsets)
        n_finished += advance(voxels, max_iterations, work, results)
