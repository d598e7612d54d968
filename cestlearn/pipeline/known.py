"""What a scan, its header and the settings state of the values that a signal model needs."""

import math
import statistics
from collections.abc import Sequence

from torch import Tensor

from cestlearn.core.checks import b1_map_status
from cestlearn.core.errors import InputError, listed
from cestlearn.core.scan import Scan
from cestlearn.settings.fit_methods import KNOWN_VALUES
from cestlearn.settings.scans import FitSettings

_OPTIONS = {"t1_s": "`t1_s` (or a map, with `t1_map`)"}


def known_values(
    scan: Scan, settings: FitSettings, needs: Sequence[str]
) -> dict[str, Tensor | float]:
    """Return each of `needs` as one number or as a map (n_voxels,), or refuse if any is unknown."""
    header = scan.series[0].header
    stated = {
        "b1_ut": _b1_ut(scan, settings),
        "t1_s": t1_of(scan, settings),
        "saturation_s": settings.saturation_s or header.saturation_s,
        "frequency_mhz": header.frequency_mhz or header.design_frequency_mhz,
    }
    if missing := [name for name in needs if stated[name] is None]:
        raise InputError(
            f"the pools {settings.pools_name} need "
            f"{listed([KNOWN_VALUES[name].meaning for name in missing])}, which the scan does not "
            f"state. Give {listed([_OPTIONS.get(name, f'`{name}`') for name in missing])}."
        )
    return {name: value for name in needs if (value := stated[name]) is not None}


def t1_of(scan: Scan, settings: FitSettings) -> Tensor | float | None:
    """Return the scan's T1 map (n_voxels,) in seconds, or else the one T1 of the settings."""
    return settings.t1_s if scan.t1_map_s is None else scan.t1_map_s


def describe_known(known: dict[str, Tensor | float]) -> list[str]:
    """Return the step of a report that says which values the model was given."""

    def text(name: str, value: Tensor | float) -> str:
        entry = KNOWN_VALUES[name]
        amount = "from its map" if isinstance(value, Tensor) else f"as {value:.4g} {entry.unit}"
        return f"{entry.meaning} {amount}"

    return [f"The model takes {listed([text(*item) for item in known.items()])}"] if known else []


def _b1_ut(scan: Scan, settings: FitSettings) -> Tensor | float | None:
    """Return the B1 that the corrected spectra belong to."""
    nominal = [b1 for series in scan.series if (b1 := series.b1_ut or series.header.b1_ut)]
    if len(nominal) != 1:
        return settings.b1_ut or statistics.mean(nominal) if nominal else None
    if scan.b1_map is None or not settings.b1_correction:
        return nominal[0]
    return (nominal[0] * scan.b1_map).masked_fill(b1_map_status(scan.b1_map) != 0, math.nan)
