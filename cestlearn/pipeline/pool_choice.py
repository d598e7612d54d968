"""`pools="auto"`: the preset that suits a scan's field strength and its offsets."""

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.errors import InputError
from cestlearn.core.scan import Scan, Spectra
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.presets import PRESETS
from cestlearn.settings.fit_methods import AUTO_POOLS, DEFAULT_POOLS
from cestlearn.settings.scans import FitSettings

_LOW_FIELD_T = 4.2
"""Below it, amide and amine cannot be told apart as the 7 T pools assume."""


def suitable_preset(frequency_mhz: float | None, offsets_ppm: Tensor) -> str:
    """Name the preset for a field, or its one-sided sibling if the offsets end before a pool."""
    is_low = frequency_mhz is not None and frequency_mhz / GAMMA_HZ_PER_UT < _LOW_FIELD_T
    both_sides, field = ("four_pool_3t", "3t") if is_low else (DEFAULT_POOLS, "7t")
    low, high = float(offsets_ppm.min()), float(offsets_ppm.max())

    def is_spanned(name: str) -> bool:
        windows = map(PRESETS[name].window, PRESETS[name].pools)
        return all(low - reach <= center <= high + reach for center, reach in windows)

    # If none is, the fit refuses and names the pool that lacks its samples.
    choices = (both_sides, f"downfield_{field}", f"upfield_{field}")
    return next(filter(is_spanned, choices), both_sides)


class PoolChoice:
    """The one pool table of a run's scans: the user's, or the preset that suits the first scan."""

    def __init__(self, settings: FitSettings, table: PoolTable | None = None):
        self.settings = settings
        """The user's settings, in which `pools` names the preset once it is chosen."""
        self._is_auto = table is None and settings.pools == AUTO_POOLS
        self._table = None if self._is_auto else table or load_pools(settings.pools)

    @property
    def table(self) -> PoolTable:
        """The table, which is known once `choose` has seen a scan."""
        assert self._table is not None
        return self._table

    def choose(self, scan: Scan, levels: list[Spectra]) -> None:
        """Choose the preset by the first scan, and refuse a later scan that needs another."""
        if not self._is_auto:
            return
        mhz = scan.series[0].header.frequency_mhz
        name = suitable_preset(mhz, levels[0].offsets_ppm)
        field = f"{mhz / GAMMA_HZ_PER_UT:.1f} T" if mhz else "an unknown field strength"
        if self._table is None:
            self.settings = self.settings.model_copy(update={"pools": name})
            self._table = PRESETS[name]
            progress.say(f"  Pools: {name}, chosen for {field} and these offsets")
        elif name != self.settings.pools:
            raise InputError(
                f"the pools {name} suit '{scan.subject}', at {field}, but the scans before it have "
                f"{self.settings.pools}. Run it by itself, or choose one table with `pools`."
            )
