"""Check the arguments that the public figures share, and name the scans that they show."""

import math
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.evaluation.regions import WHOLE_MASK, Estimate, RegionSpectrum
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.evaluation.study import ScanValues, Study
from cestlearn.fitting.curves import filled_in
from cestlearn.plot.colours import DISTINCT, colours_of
from cestlearn.plot.figures import DPI, Page
from cestlearn.plot.labels import short_name

_FULL_WIDTH_MM, _WIDTHS_MM = 180, (80, 1000)
"""Two columns of a journal, and the widths that leave room for a chart beside its labels."""


def scans_of(maps: Any, time_point: int | None) -> list[ScanMaps]:
    """Return every scan of some maps or of a list of them, or only each one's `time_point`."""
    scans: list[ScanMaps] = []
    for one in maps if isinstance(maps, list | tuple) and maps else [maps]:
        points = getattr(one, "time_points", [None])
        if not isinstance(points[0], ScanMaps):
            raise InputError(
                f"`maps` is a {type(one).__name__}. Give what `fit_scan`, `predict_scan` or "
                "`load_maps` returns, or a list of those."
            )
        scans += (
            points if time_point is None else [points[index(time_point, len(points), "time_point")]]
        )
    return scans


def index(value: object, count: int, argument: str) -> int:
    """Return an index below `count`, or refuse the `argument` that gave it."""
    if not isinstance(value, Integral) or not 0 <= int(value) < count:
        raise InputError(
            f"`{argument}` is {value!r}. Give a whole number from 0 to {count - 1}, as it counts "
            "from 0."
        )
    return int(value)


def as_list(value: Any) -> list[Any]:
    """Return several values as a list, and one value as a list of itself."""
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def span(value: Any, argument: str, either_order: bool = False) -> tuple[float, float]:
    """Return the lower and the upper end of a range, or refuse the `argument` that gave it."""
    ends = as_list(value)
    if len(ends) == 2 and all(isinstance(end, Real) for end in ends):
        low, high = sorted(ends) if either_order else ends
        if 0 < high - low < math.inf:
            return float(low), float(high)
    wanted = "two different numbers" if either_order else "the lowest and then the highest value"
    raise InputError(f"`{argument}` is {value}. Give {wanted}.")


def page_of(width_mm: float | None) -> Page:
    """Return a page that is filled to `width_mm`, or else one of a journal's full width."""
    least, most = _WIDTHS_MM
    if width_mm is not None and not (isinstance(width_mm, Real) and least <= width_mm <= most):
        raise InputError(f"`width_mm` is {width_mm!r}. Give {least} to {most} millimetres.")
    return Page(int((width_mm or _FULL_WIDTH_MM) / 25.4 * DPI), width_mm is not None)


def map_names(names: Any, usual: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the maps that `names` asks for, or else the `usual`. A pool means its amplitude."""
    chosen = as_list(usual if names is None else names)
    if not chosen:
        raise InputError("`names` is empty. Name a map, or leave it out for the usual ones.")
    chosen = [f"{n}_amplitude" if f"{n}_amplitude" in known else str(n) for n in chosen]
    for name in chosen:
        if name not in known:
            pools = [short_name(one) for one in known if short_name(one) != one]
            raise InputError(f"there is no map '{name}'. {suggest(name, [*pools, *known])}")
    return list(dict.fromkeys(chosen))


def labelled_regions(scans: Sequence[ScanMaps]) -> list[str]:
    """Return the names of the regions that any of the scans has, without the whole mask."""
    names = (name for scan in scans for name in scan.region_voxels if name != WHOLE_MASK)
    return list(dict.fromkeys(names))


def region_names(scans: Sequence[ScanMaps], regions: Any, others: Sequence[str] = ()) -> list[str]:
    """Return the names of regions that are given by name or number. `others` are allowed too."""
    if np.ndim(regions) > 1:
        raise InputError(
            "the region is an array. Fit with it as `labels`, and give a label's number."
        )
    labelled, names = labelled_regions(scans), []
    known = [WHOLE_MASK, *labelled, *others]
    numbered = {str(n): name for scan in scans for n, name in scan.label_names.items()}
    for region in as_list(regions):
        name = f"{region:g}" if isinstance(region, Real) else str(region)
        is_number = name.lstrip("-").isdigit()
        if is_number and (name not in known or not isinstance(region, str)):
            name = numbered.get(name, f"label_{name}")
        if name not in known:
            hint = (
                suggest("" if is_number else name, known)
                if labelled
                else "These maps have no labels."
            )
            raise InputError(f"there is no region {region!r} in the mask. {hint}")
        names.append(name)
    return list(dict.fromkeys(names))


def study_of(scans: Sequence[ScanMaps]) -> Study:
    """Arrange scans by their groups, individuals and times, without their values."""
    return Study([ScanValues(scan.subject, scan.study_columns, {}, {}) for scan in scans])


def time_title(study: Study, time: str) -> str:
    """Name a time point by its column: "repeat 2", "day 7", or "0.5 h" for `time_h`."""
    column = study.time_column or ""
    quantity, _, unit = column.rpartition("_")
    if quantity.lower() == "time" and unit in ("s", "min", "h", "d", "hours", "days", "weeks"):
        return f"{time} {unit}"
    is_number = time.replace(",", "").replace(".", "").lstrip("-").isdigit()
    return f"{column.replace('_', ' ')} {time}" if is_number else time


def own_titles(titles: Any, usual: Sequence[str], what: str) -> list[str]:
    """Return the user's `titles` if there is one for each of the `usual`, which name `what`."""
    if titles is None:
        return list(usual)
    if len(given := as_list(titles)) != len(usual):
        raise InputError(
            f"`titles` has {len(given)} entries. Give {len(usual)}, one for each {what}, in place "
            f"of: {', '.join(usual)}."
        )
    return list(map(str, given))


def voxels_in(scan: ScanMaps, regions: Sequence[str]) -> Tensor:
    """Return which voxels (n_voxels,) lie in any of the named regions that a scan has."""
    voxels = scan.region_voxels
    own = [voxels[name] for name in regions if name in voxels]
    return torch.stack([~voxels[WHOLE_MASK], *own]).any(dim=0)


def region_colours(scans: Sequence[ScanMaps], regions: Sequence[str]) -> dict[str, str]:
    """Return the colours of some regions, which do not depend on the choice if there are few."""
    every = list(dict.fromkeys([*labelled_regions(scans), *regions]))
    colours = colours_of(every if len(every) <= len(DISTINCT) else regions)
    return {name: colours[name] for name in regions}


def region_spectrum(scan: ScanMaps, region: str) -> RegionSpectrum | None:
    """Return a region's mean spectrum with a smooth fit, or None if the scan has none."""
    result, model = scan.region_results.get(region), scan.pools
    if not (result and result.spectrum and scan.stored_results and model and model.has_formula):
        return result.spectrum if result else None
    values = torch.tensor([result.estimates.get(name, Estimate()).value for name in model.columns])
    return filled_in(result.spectrum, model, values) if values.isfinite().all() else result.spectrum
