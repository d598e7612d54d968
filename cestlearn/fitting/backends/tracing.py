"""From a signal model's formula to a list of instructions that also gives its derivatives.

The formula is run once on symbols, and differentiated backwards. The instructions work on rows of
one array: a value that differs between offsets takes a row for each, and any other takes one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cestlearn.fitting.backends import symbols as s
from cestlearn.fitting.backends.symbols import Symbol, Tape
from cestlearn.physics.signal_model import SignalModel

_OFFSETS, _DATA = " offsets", " data"
"""The names of the inputs that are no parameters."""


class Program(NamedTuple):
    """What the kernel runs for each trial.

    The array's rows begin with the offsets, the data, the model's columns and the constants.
    """

    instructions: NDArray[np.int64]
    """Each is an operation, its number of rows, its first row, the start and the end of its table,
    and for each of four arguments its first row and the step from one offset to the next."""
    outputs: NDArray[np.int64]
    """The first rows of the derivatives, and then of the residual."""
    constants: NDArray[np.float32]
    tables: NDArray[np.float32]
    n_rows: int


def trace(model: SignalModel, units: Mapping[str, float], n_offsets: int) -> Program | None:
    """Return the program for the parameters in `units`, or None if the formula cannot be traced.

    The program takes and differentiates those parameters as multiples of their units.
    """
    tape = Tape()
    offsets, data, *columns = (
        tape.record(s.INPUT, value=n) for n in (_OFFSETS, _DATA, *model.columns)
    )
    inputs = dict(zip(model.columns, columns, strict=True))
    p = {name: column * units.get(name, 1) for name, column in inputs.items()}
    try:
        z = tape.symbol(model.formula(offsets, p))  # type: ignore[arg-type]
        given = model.jacobian(offsets, p)  # type: ignore[arg-type]
        slopes = _derivatives(z, [inputs[name] for name in units if name not in given])
        slopes |= {inputs[n].index: tape.symbol(given[n]) * units[n] for n in units if n in given}
        outputs = [*(slopes.get(inputs[name].index, tape.symbol(0)) for name in units), z - data]
    except Exception:  # torch will run it, or report the fault.
        return None
    varying = _depending_on([offsets, data])
    outputs = [one if one.index in varying else one + 0 * data for one in outputs]
    return _assemble(tape, outputs, n_offsets)


def _depending_on(sources: Sequence[Symbol]) -> set[int]:
    found = {source.index for source in sources}
    for symbol in sources[0].tape.symbols.values() if sources else ():
        if any(one.index in found for one in symbol.arguments):
            found.add(symbol.index)
    return found


def _derivatives(z: Symbol, wanted: Sequence[Symbol]) -> dict[int, Symbol]:
    """Return the derivative of `z` by each symbol between it and `wanted`, by their indices."""
    moving, slopes = _depending_on(wanted), {z.index: z.tape.symbol(1)}
    for symbol in reversed(list(z.tape.symbols.values())):
        if symbol.index not in slopes or symbol.index not in moving:
            continue
        for argument, part in _passed_back(symbol, slopes[symbol.index]):
            earlier = slopes.get(argument.index)
            slopes[argument.index] = part if earlier is None else earlier + part
    return slopes


def _passed_back(result: Symbol, slope: Symbol) -> list[tuple[Symbol, Symbol]]:
    """Apply the chain rule to one operation."""
    match result.operation, result.arguments:
        case s.ADD, (a, b):
            return [(a, slope), (b, slope)]
        case s.SUBTRACT, (a, b):
            return [(a, slope), (b, -slope)]
        case s.MULTIPLY, (a, b):
            return [(a, slope * b), (b, slope * a)]
        case s.DIVIDE, (a, b):
            return [(a, slope / b), (b, -(slope / b * result))]
        case s.IF_LESS, (a, b, c, d):
            return [(c, (a < b).choose(slope, 0)), (d, (a < b).choose(0, slope))]
        case s.SQRT, (a,):
            return [(a, slope / (2 * result))]
        case s.EXP, (a,):
            return [(a, slope * result)]
        case s.LOG, (a,):
            return [(a, slope / a)]
        case s.SIN, (a,):
            return [(a, slope * (a + math.pi / 2).sin())]
    return []


def _assemble(tape: Tape, outputs: Sequence[Symbol], n_offsets: int) -> Program:
    """Give rows to what the outputs need. Rows are used again, to stay in the processor's cache."""
    symbols = list(tape.symbols.values())
    varying, last_use = _depending_on(symbols[:2]), {one.index: len(symbols) for one in outputs}
    for symbol in reversed(symbols):
        for argument in symbol.arguments if symbol.index in last_use else ():
            last_use.setdefault(argument.index, symbol.index)
    inputs = [one for one in symbols if one.operation == s.INPUT]
    constants = [one for one in symbols if one.operation == s.CONSTANT]
    steps = [one for one in symbols if one.arguments and one.index in last_use]

    first: dict[int, int] = {}
    n_rows, spare, instructions, tables = 0, list[int](), [], list[float]()
    for symbol in (*inputs, *constants, *steps):
        length = n_offsets if symbol.index in varying else 1
        if symbol.index in varying and spare:
            first[symbol.index] = spare.pop()
        else:
            first[symbol.index], n_rows = n_rows, n_rows + length
        if not symbol.arguments:
            continue
        table = symbol.value if symbol.operation == s.TAKE else ()
        places = [n for one in symbol.arguments for n in (first[one.index], one.index in varying)]
        head = (
            symbol.operation,
            length,
            first[symbol.index],
            len(tables),
            len(tables) + len(table),
        )
        instructions.append([*head, *places, *[0] * (8 - len(places))])
        tables += table
        ended = {one.index for one in symbol.arguments if one.arguments}
        spare += [first[index] for index in ended & varying if last_use[index] == symbol.index]
    return Program(
        np.array(instructions, np.int64),
        np.array([first[one.index] for one in outputs], np.int64),
        np.array([one.value for one in constants], np.float32),
        np.array(tables, np.float32),
        n_rows,
    )
