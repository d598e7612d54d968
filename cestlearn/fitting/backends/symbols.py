"""Stand-ins for tensors that write down what a formula does to them, in a few basic operations.

A formula that does anything else with them, such as indexing or branching on a value, raises an
exception, and is then fitted in torch.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

from torch import Tensor

INPUT, CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, IF_LESS, SQRT, EXP, LOG, SIN, FLOOR, TAKE = range(
    13
)
"""IF_LESS(a, b, c, d) is c where a < b, and else d. TAKE reads a table at a whole index."""
_HIGHEST_PRODUCT = 8


class Tape:
    """Every distinct operation of a formula, each after its arguments."""

    def __init__(self) -> None:
        self.symbols: dict[tuple[Any, ...], Symbol] = {}

    def record(self, operation: int, *arguments: Any, value: Any = None) -> "Symbol":
        """Return the result of an operation. `value` is a constant, an input's name or a table."""
        own = tuple(map(self.symbol, arguments))
        if operation == MULTIPLY and 1 in (constants := [one.constant for one in own]):
            return own[1 - constants.index(1)]
        key = (operation, value, *(one.index for one in own))
        return self.symbols.setdefault(key, Symbol(self, len(self.symbols), operation, own, value))

    def symbol(self, value: Any) -> "Symbol":
        """Return a symbol as it is, and a number as a constant."""
        if isinstance(value, Symbol):
            return value
        if not isinstance(value, Real | Tensor):
            raise TypeError(f"{type(value).__name__} is no number")
        return self.record(CONSTANT, value=float(value))


def _binary(operation: int) -> tuple[Callable[..., "Symbol"], Callable[..., "Symbol"]]:
    return lambda a, b: a.tape.record(operation, a, b), lambda a, b: a.tape.record(operation, b, a)


def _unary(operation: int) -> Callable[..., "Symbol"]:
    return lambda a: a.tape.record(operation, a)


class Symbol:
    """The result of one operation. Its methods are those of a tensor, by the same names."""

    __array_ufunc__ = None  # NumPy's numbers then leave the arithmetic to this class.

    def __init__(
        self, tape: Tape, index: int, operation: int, arguments: tuple["Symbol", ...], value: Any
    ):
        self.tape, self.index, self.operation = tape, index, operation
        self.arguments, self.value = arguments, value
        self.constant = value if operation == CONSTANT else None

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, given: Any, keywords: Any = None) -> Any:
        name, (first, *rest) = function.__name__.removeprefix("special_"), given
        tape = next(
            one.tape for one in (*given, *(keywords or {}).values()) if isinstance(one, Symbol)
        )
        if name == "to":
            return first
        if name == "take":
            return tape.record(TAKE, *rest, value=tuple(first.flatten().tolist()))
        if name == "where" and isinstance(first, Condition):
            return first.choose(*rest, **keywords or {})
        return getattr(tape.symbol(first), name)(*rest, **keywords or {})

    __add__, __radd__ = _binary(ADD)
    __sub__, __rsub__ = _binary(SUBTRACT)
    __mul__, __rmul__ = _binary(MULTIPLY)
    __truediv__, __rtruediv__ = _binary(DIVIDE)
    add, sub, mul, div = __add__, __sub__, __mul__, __truediv__
    sqrt, exp, log, sin, floor = map(_unary, (SQRT, EXP, LOG, SIN, FLOOR))

    def __neg__(self) -> "Symbol":
        return 0 - self

    def __pow__(self, exponent: Any) -> "Symbol":
        exponent = self.tape.symbol(exponent)
        if (number := exponent.constant) is not None and number < 0:
            return 1 / self**-number
        if number == 0.5:
            return self.sqrt()
        if number in range(_HIGHEST_PRODUCT + 1):
            return math.prod([self] * int(number), start=self.tape.symbol(1))
        if number is not None and number % 2 == 0:
            return (self * self) ** (number / 2)
        # The logarithm is kept from 0, where the power and its slopes are 0.
        is_zero = self.abs() <= 0
        return is_zero.choose(0, (exponent * is_zero.choose(1, self).log()).exp())

    def __rpow__(self, base: Any) -> "Symbol":
        return (self * math.log(base)).exp()

    def __abs__(self) -> "Symbol":
        return (self < 0).choose(-self, self)

    def __lt__(self, other: Any) -> "Condition":
        return Condition(self, self.tape.symbol(other), is_less=True)

    def __gt__(self, other: Any) -> "Condition":
        return self.tape.symbol(other) < self

    def __le__(self, other: Any) -> "Condition":
        return Condition(self.tape.symbol(other), self, is_less=False)

    def __ge__(self, other: Any) -> "Condition":
        return self.tape.symbol(other) <= self

    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError("a symbol has no value")

    __eq__ = __ne__ = __bool__
    neg, pow, abs = __neg__, __pow__, __abs__

    def __getattr__(self, name: str) -> Callable[..., "Symbol"]:
        if name not in _COMPOSED:
            raise AttributeError(name)
        return lambda *arguments, **keywords: _COMPOSED[name](self, *arguments, **keywords)


class Condition(Symbol):
    """The result of a comparison, which is good only for `torch.where`."""

    def __init__(self, left: Symbol, right: Symbol, is_less: bool):
        self.tape, self._sides, self._is_less = left.tape, (left, right), is_less

    def choose(self, then: Any, otherwise: Any) -> Symbol:
        """Return `then` where the comparison holds, and `otherwise` elsewhere."""
        results = (then, otherwise) if self._is_less else (otherwise, then)
        return self.tape.record(IF_LESS, *self._sides, *results)


def _clamp(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    x = x if min is None else (x < min).choose(min, x)
    return x if max is None else (x > max).choose(max, x)


def _sigmoid(x: Symbol) -> Symbol:
    return 1 / (1 + (-_clamp(x, -30)).exp())


_COMPOSED: dict[str, Callable[..., Symbol]] = {
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "cos": lambda x: (x + math.pi / 2).sin(),
    "sigmoid": _sigmoid,
    "tanh": lambda x: 2 * _sigmoid(2 * x) - 1,
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": _clamp,
    "maximum": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "minimum": lambda x, other: _clamp(x, None, other),
    "relu": lambda x: _clamp(x, 0),
    "long": lambda x: x if x.operation == FLOOR else (x < 0).choose(-(-x).floor(), x.floor()),
    "zeros_like": lambda x: x.tape.symbol(0),
    "ones_like": lambda x: x.tape.symbol(1),
}
