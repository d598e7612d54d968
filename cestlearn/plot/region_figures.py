"""`cestlearn.plot.region_spectra` and `region_values`: regions side by side, for a paper."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.special import stdtrit

from cestlearn.core.errors import InputError, suggest
from cestlearn.evaluation.regions import WHOLE_MASK, RegionSpectrum
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.evaluation.study import CONFIDENCE, ScanValues, Study
from cestlearn.fitting.contrasts import mtr_asymmetry
from cestlearn.plot import arguments
from cestlearn.plot.charts import Curve, overlaid_charts
from cestlearn.plot.colours import colours_of
from cestlearn.plot.labels import printed_name
from cestlearn.plot.study import group_chart, time_chart

_CURVES = {"z": "Z", "mtr_asym": "MTRasym", "residual": "mean − fit"}
_USUAL_PPM = 10.0


class _Line(NamedTuple):
    """One curve (n_offsets,) of one region of one scan, with its SD over the voxels."""

    offsets_ppm: NDArray
    values: NDArray
    sd: NDArray | None = None


def region_spectra(
    maps: Any,
    regions: Any = None,
    *,
    ppm: tuple[float, float] | None = None,
    curve: str = "z",
    limits: tuple[float, float] | None = None,
    time_point: int | None = None,
    titles: Sequence[str] | None = None,
    caption: bool = True,
    width_mm: float | None = None,
) -> Figure:
    """Overlay the mean spectra of regions, time points or groups, on a linear offset axis.

    Each time point gets a chart, unless there is only one curve for each. Several subjects of a
    group are averaged, and the band is then the 95% confidence interval over them. For one subject,
    the band around Z is the standard deviation over the voxels.

    Args:
        maps: What `fit_scan` or `load_maps` returns, or a list of those.
        regions: Labels by name or number, and "all" for the whole mask. By default every label,
            or the whole mask if there are none.
        ppm: The two ends of the offset axis. By default, the offsets within ±10 ppm.
        curve: "z", "mtr_asym", "residual" (the mean minus its fit), or a pool's name for its line.
        limits: The two ends of the vertical axis. By default, they follow what is in view.
        time_point: The only one to draw, from 0. By default, all.
        titles: Your own name for each time point.
        caption: Whether to say under the figure what the bands are.
        width_mm: The figure's width. By default, up to 180 mm.
    """
    scans, page = arguments.scans_of(maps, time_point), arguments.page_of(width_mm)
    names, study = _regions(scans, regions), arguments.study_of(scans)
    usual = [arguments.time_title(study, time) if time else "" for time in study.times]
    times = dict(zip(study.times, arguments.own_titles(titles, usual, "time point"), strict=True))
    lines: dict[tuple[str, str, str], dict[str, list[_Line]]] = {}
    for scan, entry in zip(scans, study.scans, strict=True):
        group, time = study.place_of(entry)
        for name in names:
            if spectrum := arguments.region_spectrum(scan, name):
                cell = lines.setdefault((time, group, name), {})
                cell.setdefault(study.individual_of(entry), []).append(_line(spectrum, curve))
    if not lines:
        raise InputError(
            "these regions have no spectra. A prediction makes no corrected spectra, and a folder "
            "from an earlier version has to be fitted again. New `labels` need a fit with "
            "`save_spectra=True`."
        )

    series = {
        (group, name): ", ".join(filter(None, [group, _region_title(name, names, group)]))
        for name in names
        for group in study.groups
    }
    colours: Mapping[str, Any] = colours_of(list(series.values()))
    if len(study.groups) == 1:
        own = arguments.region_colours(scans, names)
        colours = {label: own[name] for (_, name), label in series.items()}
    has_replicates, charts = any(len(cell) > 1 for cell in lines.values()), dict[str, list[Curve]]()
    for rank, time in enumerate(study.times):
        for key, label in series.items():
            if cell := lines.get((time, *key), {}):
                title, colour = times[time], colours[label]
                if len(series) == 1 < len(times):
                    title, label = label, title
                    colour = colormaps["plasma"](0.85 * rank / (len(times) - 1))
                mean = _mean(cell, has_replicates)
                charts.setdefault(title, []).append(Curve(*mean, label, colour, curve in _CURVES))

    offsets = np.concatenate([one.offsets_ppm for own in charts.values() for one in own])
    near = offsets[np.abs(offsets) <= _USUAL_PPM + 0.05]
    near = near if len(np.unique(near)) > 1 else offsets
    ends = (near.min(), near.max()) if ppm is None else arguments.span(ppm, "ppm", True)
    band = "Bands: ± SD over the voxels." if curve == "z" else ""
    if has_replicates:
        counts = sorted({len(cell) for cell in lines.values()})
        count = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        band = f"Means of {count} subjects. Bands: 95% confidence intervals."
    label = _CURVES.get(curve) or f"ΔZ of {printed_name(curve)}"
    heights = None if limits is None else arguments.span(limits, "limits")
    return overlaid_charts(charts, ends, label, heights, band if caption else "", page)


def region_values(
    maps: Any,
    names: str | Sequence[str] | None = None,
    regions: Any = None,
    *,
    time_point: int | None = None,
    width_mm: float | None = None,
) -> Figure:
    """Draw the regions' estimates: over time if there are time points, and else side by side.

    With several subjects in a group, the points are the subjects, and the bar is the 95% confidence
    interval of their mean. For one subject, the bar is its standard error.

    Args:
        maps: What `fit_scan`, `predict_scan` or `load_maps` returns, or a list of those.
        names: One map's name, or several. By default, those that the report quotes.
        regions: As for `region_spectra`, or a difference as `region_differences.csv` names it.
        time_point: The only one to draw, from 0. By default, all.
        width_mm: The figure's width. By default, up to 180 mm.
    """
    scans, page = arguments.scans_of(maps, time_point), arguments.page_of(width_mm)
    study = Study(list(map(ScanValues.of, scans)))
    chosen = _regions(scans, regions, study.pairs)
    known = dict.fromkeys(row.map for scan in scans for row in scan.voxel_summaries)
    estimated = dict.fromkeys(name for *_, region, name in study.cells if region in chosen)
    usual = [
        name for name in study.quoted_names if name in estimated or name.endswith("_amplitude")
    ]
    names = arguments.map_names(names, usual or study.quoted_names, known | estimated)
    if missing := [name for name in names if name not in estimated]:
        raise InputError(
            f"these regions have no estimate of {missing[0]}. A fitted value comes from a region's "
            "spectra, so fit again with the same `labels`, or with `save_spectra=True`."
        )
    return (time_chart if study.time_column else group_chart)(study, chosen, names, page)


def _regions(scans: Sequence[ScanMaps], regions: Any, others: Sequence[str] = ()) -> list[str]:
    chosen = [] if regions is None else arguments.region_names(scans, regions, others)
    return chosen or arguments.labelled_regions(scans) or [WHOLE_MASK]


def _region_title(name: str, names: Sequence[str], group: str) -> str:
    if name != WHOLE_MASK:
        return name
    return "" if group and len(names) == 1 else "whole mask"


def _line(spectrum: RegionSpectrum, curve: str) -> _Line:
    offsets, pools = spectrum.curves.offsets_ppm, spectrum.smooth.pools
    if curve == "z":
        return _Line(offsets, spectrum.mean, spectrum.sd)
    if curve == "mtr_asym":
        z, found = torch.tensor(spectrum.mean)[None], {}
        for offset in offsets[offsets >= 0].tolist():
            with suppress(InputError):  # The other side has no sample near this offset.
                found[offset] = float(mtr_asymmetry(z, torch.tensor(offsets), offset))
        if len(found) < 2:
            raise InputError(
                "MTRasym needs offsets on both sides of water. Choose another `curve`."
            )
        return _Line(np.array(list(found)), np.array(list(found.values())))
    if curve == "residual":
        if np.isnan(spectrum.curves.fit).all():
            raise InputError(
                "these spectra have no fit, and so no residual. Choose another `curve`."
            )
        return _Line(offsets, spectrum.mean - spectrum.curves.fit)
    if curve not in pools:
        raise InputError(
            f"there is no `curve` '{curve}'. {suggest(str(curve), [*_CURVES, *pools])}"
        )
    return _Line(spectrum.smooth.offsets_ppm, pools[curve])


def _mean(cell: Mapping[str, list[_Line]], with_interval: bool) -> _Line:
    """Average the individuals, each counting once, at the offsets that all of their scans have."""
    every = [line for own in cell.values() for line in own]
    if len(every) == 1:
        return every[0]._replace(sd=None) if with_interval else every[0]

    def shared(ours: NDArray, theirs: NDArray) -> NDArray:
        return ours[np.isclose(ours[:, None], theirs, rtol=0.005, atol=0.01).any(axis=1)]

    offsets = reduce(shared, (line.offsets_ppm for line in every))
    if len(offsets) < len(every[0].offsets_ppm) / 2:
        raise InputError(
            "the subjects' offsets differ too much to average their spectra. Draw each by itself."
        )
    values = np.array(
        [np.mean([np.interp(offsets, *one[:2]) for one in own], axis=0) for own in cell.values()]
    )
    if (count := len(values)) == 1:
        return _Line(offsets, values[0])
    factor = stdtrit(count - 1, (1 + CONFIDENCE) / 2) / math.sqrt(count)
    return _Line(offsets, values.mean(axis=0), factor * values.std(axis=0, ddof=1))
