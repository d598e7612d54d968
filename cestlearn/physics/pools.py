"""Pool tables: the signal model whose pools are lines, with their starts and bounds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from cestlearn.core.errors import InputError, suggest
from cestlearn.physics.parameters import Parameter as Parameter
from cestlearn.physics.parameters import Ranges, as_ranges
from cestlearn.physics.signal_model import WATER as WATER
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import LINES

if TYPE_CHECKING:
    from torch import Tensor

QUANTITIES = ("amplitude", "width", "center")
SHAPES = LORENTZIAN, GAUSSIAN, PSEUDO_VOIGT, SUPER_LORENTZIAN = (
    "lorentzian",
    "gaussian",
    "pseudo_voigt",
    "super_lorentzian",
)
GAUSSIAN_SHARE = "gaussian_share"
MAX_POOLS = 20


@dataclass(frozen=True)
class Pool:
    """One line. `width` (full width at half maximum) and `center` are in ppm."""

    name: str
    amplitude: Parameter
    width: Parameter
    center: Parameter
    relative_to_water: bool = False
    """Whether `center` counts from the fitted water centre, not from 0 ppm."""
    plateau_ppm: float = 0.0
    """The full width of a flat top, such as the bandwidth of short pulses gives water."""
    shape: str = LORENTZIAN
    """One of `SHAPES`. A super-Lorentzian's width is that of a Lorentzian with the same T2."""
    gaussian_share: Parameter = Parameter(0.5, 0, 1)  # noqa: RUF009  # It is frozen.
    """How much of a pseudo-Voigt line is Gaussian."""

    @property
    def quantities(self) -> tuple[str, ...]:
        """The fields that are parameters of this shape."""
        return (*QUANTITIES, GAUSSIAN_SHARE) if self.shape == PSEUDO_VOIGT else QUANTITIES


@dataclass(frozen=True)
class PoolTable(SignalModel):
    """A model Z = baseline - sum of pools, and the offset ranges that its fit leaves out.

    Parameter vectors hold the baseline, then the amplitude, width and centre of each pool, and
    last the Gaussian share of each pseudo-Voigt line.
    """

    kind: ClassVar[str] = LINES
    baseline: Parameter
    pools: tuple[Pool, ...]
    exclude_ppm: Ranges = ()

    def __post_init__(self) -> None:
        if not 1 <= len(self.pools) <= MAX_POOLS:
            raise InputError(f"there are {len(self.pools)} pools. Give 1 to {MAX_POOLS}.")
        # Names become file names, and some file systems ignore case.
        if len({pool.name.lower() for pool in self.pools}) < len(self.pools):
            raise InputError("two pools share a name. Rename one.")
        self.check()
        for pool in self.pools:
            _check_pool(pool, has_water=self.water_index is not None)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Every parameter under the name of its map, in vector order."""
        lines = {f"{p.name}_{key}": getattr(p, key) for p in self.pools for key in QUANTITIES}
        mixed = (pool for pool in self.pools if pool.shape == PSEUDO_VOIGT)
        shares = {f"{pool.name}_{GAUSSIAN_SHARE}": pool.gaussian_share for pool in mixed}
        return {"baseline": self.baseline} | lines | shares

    @property
    def is_lorentzian(self) -> bool:
        """Whether every line is a Lorentzian."""
        return all(pool.shape == LORENTZIAN for pool in self.pools)

    @property
    def title(self) -> str:
        """What reports call the model."""
        return "Lorentzian" if self.is_lorentzian else "Multi-pool"

    @property
    def spoilt_ppm(self) -> Ranges:
        """The offsets that a Lorentzian difference leaves out too, which are all of the table's."""
        return self.exclude_ppm

    @property
    def water_index(self) -> int | None:
        """The place of water among the pools, or None if there is no such pool."""
        return next((i for i, pool in enumerate(self.pools) if pool.name == WATER), None)

    @property
    def windows(self) -> dict[str, tuple[float, float]]:
        """Each pool's centre, and how near to it a sample must lie to see it, in ppm."""
        found = super().windows
        for pool in self.pools:
            if pool.relative_to_water:
                found[pool.name] = (pool.center.start + found[WATER][0], found[pool.name][1])
        return found

    def window(self, pool: Pool) -> tuple[float, float]:
        """Return one pool's entry of `windows`."""
        return self.windows[pool.name]

    def formula(self, offsets_ppm: Tensor, p: Mapping[str, Tensor]) -> Tensor:
        """Return the baseline minus every line."""
        return p["baseline"] - sum(_code("lines").line(pool, offsets_ppm, p) for pool in self.pools)

    def spectrum(self, parameters: Tensor, offsets_ppm: Tensor) -> Tensor:
        """Return Z (..., n_offsets). The offsets are (n_offsets,), or each voxel has its own."""
        return _code("lorentzian").z_spectrum(parameters, offsets_ppm, self)

    def background(self, parameters: Tensor, offsets_ppm: Tensor) -> Tensor:
        """Return the baseline at each offset: (..., n_offsets)."""
        return parameters[..., :1].expand(*parameters.shape[:-1], offsets_ppm.shape[-1])

    def parts(self, parameters: Tensor, offsets_ppm: Tensor) -> Tensor:
        """Return what each pool takes from the baseline: (..., n_pools, n_offsets)."""
        code = _code("lorentzian" if self.is_lorentzian else "lines")
        return code.pool_lines(parameters, offsets_ppm[..., None, :], self)

    def peak_ppm(self, parameters: Tensor, pool: str) -> Tensor:
        """Return the pool's centre (...,), counted from 0 ppm."""
        center = super().peak_ppm(parameters, pool)
        if self.pools[self.pool_names.index(pool)].relative_to_water:
            return center + super().peak_ppm(parameters, WATER)
        return center

    def at_peak(self, parameters: Tensor, pool: str) -> tuple[Tensor, Tensor]:
        """Return Z at the pool's centre, with the pool and without it. Both are (...,)."""
        lines = self.parts(parameters, self.peak_ppm(parameters, pool)[..., None])[..., 0]
        labelled = parameters[..., 0] - lines.sum(dim=-1)
        return labelled, labelled + lines[..., self.pool_names.index(pool)]

    def changed(self, **attributes: Any) -> Self:
        """Return a copy with other fields, or with other `parameters`."""
        if parameters := attributes.pop("parameters", None):
            pools = tuple(
                replace(pool, **{key: parameters[f"{pool.name}_{key}"] for key in pool.quantities})
                for pool in self.pools
            )
            attributes |= {"baseline": parameters["baseline"], "pools": pools}
        return replace(self, **attributes)

    def to_dict(self) -> dict[str, Any]:
        """Return the table as plain values, for JSON."""

        def plain(parameter: Parameter) -> dict[str, float]:
            return dict(zip(("start", "lower", "upper"), parameter.limits, strict=True))

        pools = tuple(
            {"name": pool.name}
            | {key: plain(getattr(pool, key)) for key in pool.quantities}
            | {"relative_to_water": pool.relative_to_water, "plateau_ppm": pool.plateau_ppm}
            | ({} if pool.shape == LORENTZIAN else {"shape": pool.shape})
            for pool in self.pools
        )
        return {"baseline": plain(self.baseline), "pools": pools, "exclude_ppm": self.exclude_ppm}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild a table from `to_dict`, also after a round trip through JSON."""
        pools = tuple(
            Pool(**pool | {k: Parameter(**v) for k, v in pool.items() if isinstance(v, dict)})
            for pool in fields["pools"]
        )
        return cls(Parameter(**fields["baseline"]), pools, as_ranges(fields["exclude_ppm"]))


def _code(name: str) -> Any:
    """Import a module of formulas on first use, so that tables can be listed without torch."""
    return import_module(f"cestlearn.physics.{name}")


def _check_pool(pool: Pool, has_water: bool) -> None:
    if pool.shape not in SHAPES:
        raise InputError(f"{pool.name} has the shape '{pool.shape}'. {suggest(pool.shape, SHAPES)}")
    if not (pool.gaussian_share.lower >= 0 and pool.gaussian_share.upper <= 1):
        raise InputError(f"{pool.name}_{GAUSSIAN_SHARE} is a share. Keep it from 0 to 1.")
    if not 0 <= pool.plateau_ppm < math.inf:
        raise InputError(f"the plateau of {pool.name} is {pool.plateau_ppm:g}. Give 0 or more.")
    if pool.relative_to_water and (pool.name == WATER or not has_water):
        raise InputError(
            f"{pool.name} is relative to water, which needs another pool named '{WATER}'."
        )


Pools = str | Path | Mapping[str, Any] | SignalModel | type[SignalModel]
"""A preset's name, a pool file or a mapping with its keys, a signal model, or "FILE.py:Class"."""
