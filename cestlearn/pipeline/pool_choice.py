"""`pools="auto"`: the preset that suits a scan's field strength and its offsets."""

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.errors import InputError
from cestlearn.core.header import Header
from cestlearn.core.scan import Scan, Spectra
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.physics.presets import PRESETS
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import AUTO_POOLS, DEFAULT_POOLS
from cestlearn.settings.scans import FitSettings

_LOW_FIELD_T = 4.2
"""Below it, amide and amine cannot be told apart as the 7 T pools assume."""
_LEFT_OUT_PPM = {"downfield": (-6, -2.3), "upfield": (1.5, 6)}
"""Each kind of one-sided scan has no offset in this range, where the other side's pools lie."""


def suitable_preset(header: Header, offsets_ppm: Tensor) -> str:
    """Name the preset for a scan's field, or a one-sided one if it leaves out a side's pools."""
    is_low = 0 < _field_t(header) < _LOW_FIELD_T
    for name, (low, high) in _LEFT_OUT_PPM.items():
        if not ((offsets_ppm > low) & (offsets_ppm < high)).any():
            return f"{name}_{'3t' if is_low else '7t'}"
    # If the offsets only touch a pool, the fit refuses: to ignore the pool would bias the others.
    return "four_pool_3t" if is_low else DEFAULT_POOLS


def _field_t(header: Header) -> float:
    """Return the scanner's field, or else the one that its sequence was made for, or else 0."""
    return (header.frequency_mhz or header.design_frequency_mhz or 0) / GAMMA_HZ_PER_UT


class PoolChoice:
    """The one pool table of a run's scans: the user's, or the preset that suits the first scan."""

    def __init__(self, settings: FitSettings, table: SignalModel | None = None):
        self.settings = settings
        """The user's settings, in which `pools` names the preset once it is chosen."""
        self._is_auto = table is None and settings.pools == AUTO_POOLS
        self._table = None if self._is_auto else table or load_pools(settings.pools)

    @property
    def table(self) -> SignalModel:
        """The table, which is known once `choose` has seen a scan."""
        assert self._table is not None
        return self._table

    def choose(self, scan: Scan, levels: list[Spectra]) -> None:
        """Choose the preset by the first scan, and refuse a later scan that needs another."""
        if not self._is_auto:
            return
        header = scan.series[0].header
        name, tesla = suitable_preset(header, levels[0].offsets_ppm), _field_t(header)
        field = f"{tesla:.1f} T" if tesla else "an unknown field strength"
        if self._table is None:
            self.settings = self.settings.model_copy(update={"pools": name})
            self._table = PRESETS[name]
            progress.say(f"  Pools: {name}, chosen for {field} and these offsets")
        elif name != self.settings.pools:
            raise InputError(
                f"the pools {name} suit '{scan.subject}', at {field}, but the earlier scans have "
                f"{self.settings.pools}. Fit this scan separately, or choose one table with "
                "`pools`."
            )
