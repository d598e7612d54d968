"""The parameters of a signal model, and the stages in which they are fitted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from cestlearn.core.errors import InputError

Ranges = tuple[tuple[float, float], ...]
"""Closed ranges of offsets, each (low, high) in ppm."""
_LARGEST = 1e12  # The solver squares bounds in float32.


@dataclass(frozen=True)
class Parameter:
    """A start and its bounds. Equal bounds fix the parameter."""

    start: float
    lower: float
    upper: float
    unit: str = field(default="", compare=False, repr=False)

    @classmethod
    def fixed(cls, value: float, unit: str = "") -> Self:
        """Make a parameter that the fit leaves at `value`."""
        return cls(value, value, value, unit)

    @property
    def is_free(self) -> bool:
        """Whether the fit may change the parameter."""
        return self.lower < self.upper

    @property
    def limits(self) -> tuple[float, float, float]:
        """The start, the lower and the upper bound."""
        return float(self.start), float(self.lower), float(self.upper)


@dataclass(frozen=True)
class Stage:
    """One step of a fit in several: the parameters that it fits, and the ranges it leaves out.

    Earlier stages' parameters are held, and the pools of later stages are absent.
    """

    parameters: tuple[str, ...]
    exclude_ppm: Ranges = ()


def check_parameter(name: str, parameter: Parameter) -> None:
    """Refuse bounds that are infinite or swapped, and a start outside them."""
    start, lower, upper = parameter.limits
    if not all(abs(value) <= _LARGEST for value in (start, lower, upper)):
        raise InputError(f"{name} needs a finite start, min and max, within ±{_LARGEST:g}.")
    if lower > upper:
        raise InputError(f"{name} has its min {lower:g} above its max {upper:g}. Swap them.")
    if not lower <= start <= upper:
        raise InputError(
            f"{name} starts at {start:g}, outside its bounds [{lower:g}, {upper:g}]. "
            "Move the start or widen the bounds."
        )


def check_ranges(key: str, ranges: Ranges) -> None:
    """Refuse a range of offsets whose ends are swapped. `key` is what the user calls them."""
    for low, high in ranges:
        if not low <= high:
            raise InputError(f"{key} has [{low:g}, {high:g}]. Put the lower end first.")


def as_ranges(pairs: Iterable[Sequence[float]]) -> Ranges:
    """Return ranges that have come back from JSON as tuples again."""
    return tuple((float(low), float(high)) for low, high in pairs)
