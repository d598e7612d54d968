"""Pool tables: the parameters of a multi-pool Lorentzian model, with starts and bounds."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any, Self

from cestlearn.core.errors import InputError

WATER = "water"
QUANTITIES = ("amplitude", "width", "center")
MAX_POOLS = 20
_LARGEST = 1e12  # The solver squares bounds in float32.


@dataclass(frozen=True)
class Parameter:
    """A start and its bounds. Equal bounds fix the parameter."""

    start: float
    lower: float
    upper: float

    @classmethod
    def fixed(cls, value: float) -> Self:
        """Make a parameter that the fit leaves at `value`."""
        return cls(value, value, value)

    @property
    def is_free(self) -> bool:
        """Whether the fit may change the parameter."""
        return self.lower < self.upper


@dataclass(frozen=True)
class Pool:
    """One Lorentzian line. `width` (full width at half maximum) and `center` are in ppm."""

    name: str
    amplitude: Parameter
    width: Parameter
    center: Parameter
    relative_to_water: bool = False
    """Whether `center` counts from the fitted water centre, not from 0 ppm."""
    plateau_ppm: float = 0.0
    """The full width of a flat top, such as the bandwidth of short pulses gives water."""


@dataclass(frozen=True)
class PoolTable:
    """A model Z = baseline - sum of pools, and the offset ranges that its fit leaves out.

    Parameter vectors hold the baseline, then the amplitude, width and centre of each pool.
    """

    baseline: Parameter
    pools: tuple[Pool, ...]
    exclude_ppm: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= len(self.pools) <= MAX_POOLS:
            raise InputError(f"there are {len(self.pools)} pools. Give 1 to {MAX_POOLS}.")
        # Names become file names, and some file systems ignore case.
        if len({pool.name.lower() for pool in self.pools}) < len(self.pools):
            raise InputError("two pools share a name. Rename one.")
        for name, parameter in self.parameters.items():
            _check_parameter(name, parameter)
        for pool in self.pools:
            _check_pool(pool, has_water=self.water_index is not None)
        if not self.free_names:
            raise InputError("every parameter is fixed. Give at least one a min and a max.")
        for low, high in self.exclude_ppm:
            if not low <= high:
                raise InputError(f"exclude_ppm has [{low:g}, {high:g}]. Put the lower end first.")

    @property
    def parameters(self) -> dict[str, Parameter]:
        """Every parameter under the name of its map, in vector order."""
        return {"baseline": self.baseline} | {
            f"{pool.name}_{quantity}": getattr(pool, quantity)
            for pool in self.pools
            for quantity in QUANTITIES
        }

    @property
    def limits(self) -> list[tuple[float, ...]]:
        """The start, lower and upper vectors."""
        return list(zip(*map(astuple, self.parameters.values()), strict=True))

    @property
    def free_names(self) -> tuple[str, ...]:
        """The names of the parameters that the fit may change, in vector order."""
        return tuple(name for name, parameter in self.parameters.items() if parameter.is_free)

    @property
    def water_index(self) -> int | None:
        """The place of water among the pools, or None if there is no such pool."""
        return next((i for i, pool in enumerate(self.pools) if pool.name == WATER), None)

    def window(self, pool: Pool) -> tuple[float, float]:
        """Return the pool's centre, and how near to it a sample must lie to see it, in ppm."""
        center = pool.center.start
        if pool.relative_to_water:
            center += self.parameters[f"{WATER}_center"].start
        # Water is deep enough to be seen from its flanks.
        return center, max(1.0 if pool.name == WATER else 0.5, pool.width.start / 4)

    def to_dict(self) -> dict[str, Any]:
        """Return the table as plain values, for JSON."""
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild a table from `to_dict`, also after a round trip through JSON."""
        pools = tuple(
            Pool(**pool | {quantity: Parameter(**pool[quantity]) for quantity in QUANTITIES})
            for pool in fields["pools"]
        )
        ranges = tuple((low, high) for low, high in fields["exclude_ppm"])
        return cls(Parameter(**fields["baseline"]), pools, ranges)


def _check_parameter(name: str, parameter: Parameter) -> None:
    start, lower, upper = parameter.start, parameter.lower, parameter.upper
    if not all(abs(value) <= _LARGEST for value in (start, lower, upper)):
        raise InputError(f"{name} needs a finite start, min and max, within ±{_LARGEST:g}.")
    if lower > upper:
        raise InputError(f"{name} has its min {lower:g} above its max {upper:g}. Swap them.")
    if not lower <= start <= upper:
        raise InputError(
            f"{name} starts at {start:g}, outside its bounds [{lower:g}, {upper:g}]. "
            "Move the start or widen the bounds."
        )


def _check_pool(pool: Pool, has_water: bool) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,39}", pool.name):
        raise InputError(
            f"the pool name {pool.name!r} cannot name a file. Start with a letter, and use up to "
            "40 letters, digits and underscores."
        )
    if pool.width.lower <= 0:
        raise InputError(f"{pool.name}_width may reach {pool.width.lower:g}. Keep it above 0.")
    if not 0 <= pool.plateau_ppm < math.inf:
        raise InputError(f"the plateau of {pool.name} is {pool.plateau_ppm:g}. Give 0 or more.")
    if pool.relative_to_water and (pool.name == WATER or not has_water):
        raise InputError(
            f"{pool.name} is relative to water, which needs another pool named '{WATER}'."
        )


Pools = str | Path | Mapping[str, Any] | PoolTable
"""The name of a preset, the path of a pool file, a mapping with that file's keys, or a table."""
