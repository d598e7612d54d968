"""Pool files with `model: plof`."""

from pathlib import Path
from typing import Any

from cestlearn.io.pool_files import plain_parameter
from cestlearn.io.pool_schema import Bounded, Entry, Number, RangeList, pool_name, validated
from cestlearn.physics.plof import BACKGROUND, FIT_RANGE_PPM, PEAK_QUANTITIES, Plof


class _Background(Entry):
    rate: Bounded = BACKGROUND["rate"]
    width: Bounded = BACKGROUND["width"]
    constant: Bounded = BACKGROUND["constant"]
    slope: Bounded = BACKGROUND["slope"]
    floor: Bounded = BACKGROUND["floor"]


class _Peak(Entry):
    rate: Bounded
    width: Bounded
    center: Bounded


class _File(Entry):
    pools: dict[str, _Peak]
    peak_windows_ppm: RangeList
    fit_range_ppm: tuple[Number, Number] = FIT_RANGE_PPM
    background: _Background = _Background()
    exclude_ppm: RangeList = ()


def parse_plof(document: Any, folder: Path | None) -> Plof:
    """Check the content of a pool file, and return its model."""
    file = validated(_File, document)
    peaks = {pool_name(name): list(dict(peak).values()) for name, peak in file.pools.items()}
    background = dict(file.background)
    return Plof(peaks, file.peak_windows_ppm, file.fit_range_ppm, background, file.exclude_ppm)


def plof_mapping(model: Plof) -> dict[str, Any]:
    """Return a model in the layout of a pool file."""

    def group(name: str, keys: Any) -> dict[str, Any]:
        return {key: plain_parameter(model.parameters[f"{name}_{key}"]) for key in keys}

    stored = model.to_dict()
    return {
        **{
            key: stored[key]
            for key in ("model", "fit_range_ppm", "peak_windows_ppm", "exclude_ppm")
        },
        "background": group("background", BACKGROUND),
        "pools": {pool: group(pool, PEAK_QUANTITIES) for pool in model.pool_names},
    }
