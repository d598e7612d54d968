"""`pools="auto"`: the table that suits a scan's field strength and its offsets."""

import statistics
from contextlib import suppress
from typing import NamedTuple

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.errors import InputError
from cestlearn.core.header import Header
from cestlearn.core.scan import Scan, Spectra
from cestlearn.fitting.plausibility import determines_mt
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.presets import PRESETS
from cestlearn.physics.signal_model import SignalModel
from cestlearn.pipeline.shared_widths import (
    share_widths,
    undetermined_mt_share,
    with_fixed_3t_mt,
)
from cestlearn.settings.fit_methods import AUTO_POOLS, DEFAULT_POOLS
from cestlearn.settings.scans import FitSettings

_POOLS_3T = "four_pool_3t"
_LOW_FIELD_T = 4.2
"""Below it, amide and amine cannot be told apart as the 7 T pools assume."""
_LEFT_OUT_PPM = {"downfield": (-6, -2.3), "upfield": (1.5, 6)}
"""Each kind of one-sided scan has no offset in this range, where the other side's pools lie."""
_MANY_VOXELS, _MOST_VOXELS = 0.2, 0.5
"""The shares of voxels with undetermined MT that change the table, and refuse a later scan."""


def suitable_preset(header: Header, offsets_ppm: Tensor) -> str:
    """Name the preset for a scan's field, or a one-sided one if it leaves out a side's pools."""
    is_low = 0 < _field_t(header) < _LOW_FIELD_T
    for name, (low, high) in _LEFT_OUT_PPM.items():
        if not ((offsets_ppm > low) & (offsets_ppm < high)).any():
            return f"{name}_{'3t' if is_low else '7t'}"
    # If the offsets only touch a pool, the fit refuses: to ignore the pool would bias the others.
    return _POOLS_3T if is_low else DEFAULT_POOLS


def _field_t(header: Header) -> float:
    """Return the scanner's field, or else the one that its sequence was made for, or else 0."""
    return (header.frequency_mhz or header.design_frequency_mhz or 0) / GAMMA_HZ_PER_UT


class PoolState(NamedTuple):
    """What `pools="auto"` has decided so far. It lets another process or run go on from there."""

    name: str


class PoolChoice:
    """The pool table of a run's scans: the user's, or the preset that suits the first scan.

    With `per_scan`, each scan adapts that preset as if it were alone, so that no subject's lines
    bias another's amplitudes. Otherwise the first scan adapts it for all, as a network's targets
    need one table.
    """

    def __init__(
        self, settings: FitSettings, table: SignalModel | None = None, per_scan: bool = False
    ):
        self.settings = settings
        """The user's settings, in which `pools` names the preset once it is chosen."""
        self.steps: list[str] = []
        """How the table differs from that preset, in words for the report."""
        self.width_errors: dict[str, float] = {}
        """The standard error, by map, that comes from the noise of measured widths."""
        self._per_scan, self._has_measured = per_scan, False
        self._is_auto = table is None and settings.pools == AUTO_POOLS
        self._table = None if self._is_auto else table or load_pools(settings.pools)

    @property
    def table(self) -> SignalModel:
        """The table, which is known once `choose` has seen a scan."""
        assert self._table is not None
        return self._table

    @property
    def is_settled(self) -> bool:
        """Whether no later scan depends on those before it, so that they may come in any order."""
        return self._table is not None and (self._per_scan or not self._is_auto)

    @property
    def state(self) -> PoolState | None:
        """What one scan passes on to the next with `per_scan`, or None for the user's table."""
        return PoolState(self.settings.pools) if self._is_auto else None

    def restore(self, state: PoolState) -> None:
        """Go on as if the scans that led to `state` had been seen here."""
        self.settings = self.settings.model_copy(update={"pools": state.name})
        self._table = PRESETS.get(state.name)

    def choose(self, scan: Scan, levels: list[Spectra]) -> None:
        """Set the table for a scan, and refuse a later scan that needs another preset."""
        if not self._is_auto:
            return
        header = scan.series[0].header
        name, tesla = suitable_preset(header, levels[0].offsets_ppm), _field_t(header)
        field = f"{tesla:.1f} T" if tesla else "an unknown field strength"
        if is_first := self._table is None:
            self.settings = self.settings.model_copy(update={"pools": name})
            progress.say(f"  Pools: {name}, chosen for {field} and these offsets")
        elif name != self.settings.pools:
            raise InputError(
                f"the pools {name} suit '{scan.subject}', at {field}, but the earlier scans have "
                f"{self.settings.pools}. Fit this scan separately, or choose one table with "
                "`pools`."
            )
        if is_first or self._per_scan:
            self._table, self._has_measured = PRESETS[name], False
            self.steps, self.width_errors = [], {}
            if name == _POOLS_3T:
                self._change_table(with_fixed_3t_mt(PRESETS[name], levels[0].offsets_ppm))
        if name != DEFAULT_POOLS or self._table != PRESETS[name]:
            return
        if determines_mt(levels[0].offsets_ppm):
            self._has_measured = True
        elif not self._has_measured:
            # The fit refuses a scan that cannot be measured, and the next one takes its place.
            with suppress(InputError):
                self._share_widths(self._main_level(levels), scan.grid.mask, knows_field=tesla > 0)
                self._has_measured = True
        else:
            self._check_free_widths(scan, self._main_level(levels))

    def _share_widths(self, level: Spectra, mask: Tensor, knows_field: bool) -> None:
        """Fix the widths at the scan's own. An unknown field keeps the preset unless that fails."""
        preset, backend = PRESETS[DEFAULT_POOLS], self.settings.backend
        if knows_field or undetermined_mt_share(level, preset, backend) >= _MANY_VOXELS:
            table, self.width_errors = share_widths(level, mask, preset, backend)
            self._change_table(table)

    def _change_table(self, table: PoolTable) -> None:
        if table != self._table:
            self._table = table
            self.steps.append(_describe_widths(table))
            progress.say(f"  {self.steps[-1]}")

    def _check_free_widths(self, scan: Scan, level: Spectra) -> None:
        """Refuse a later scan that the free widths of the first would fail."""
        share = 0.0
        with suppress(InputError):
            share = undetermined_mt_share(level, PRESETS[DEFAULT_POOLS], self.settings.backend)
        if share > _MOST_VOXELS:
            remedy = "Fit this scan separately"
            if not _field_t(scan.series[0].header):
                remedy = "Give `frequency_mhz`, or fit this scan separately"
            raise InputError(
                f"with the pools of the earlier scans, MT cannot be told from NOE or the baseline "
                f"in '{scan.subject}'. {remedy}, so that it gets pools which suit it."
            )

    def _main_level(self, levels: list[Spectra]) -> Spectra:
        """Return the level nearest to the B1 at which the scan is fitted."""
        target_ut = self.settings.b1_ut or statistics.mean(one.b1_ut or 0 for one in levels)
        return min(levels, key=lambda level: abs((level.b1_ut or 0) - target_ut))


def _describe_widths(table: PoolTable) -> str:
    widths = [f"{pool.name} {pool.width.start:g}" for pool in table.pools if not pool.width.is_free]
    baseline = "" if table.baseline.is_free else "; the baseline is held at 1"
    return (
        "The offsets do not reach far enough to measure the broad MT line, so all voxels "
        f"share these widths in ppm: {', '.join(widths)}{baseline}"
    )
