"""The regions in one scan's report: the values to quote, the labels and the mean spectra."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from cestlearn.evaluation.region_pairs import region_differences
from cestlearn.evaluation.regions import WHOLE_MASK, Estimate, RegionResult
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.evaluation.study import ScanValues
from cestlearn.plot.colours import colours_of
from cestlearn.plot.drawing import Drawing
from cestlearn.plot.labels import short_name
from cestlearn.plot.panels import Panel, Scale
from cestlearn.plot.slices import Slicer, value_range
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.tables import Table, format_value

_FITTED = (
    "The pools' values come from fits of mean spectra, so noise does not raise them as it raises "
    "the mean of a map. A pool is detected if it stands three times above its noise and the fit's "
    "typical residual. The errors are those of noise, and leave out errors of the model."
)
_PREDICTED = (
    "The values are means of the predicted maps. Their errors are those of noise alone: the "
    "model's own error, which the sd maps show, does not shrink in a mean. Only a fit can say "
    "whether a pool is detected."
)
_MAX_SPECTRA, _PER_FIGURE, _MAX_NAMED = 12, 3, 20


def region_sections(maps: ScanMaps) -> Iterator[Section]:
    """Yield the table of a scan's estimates with its labels, and its regions' spectra."""
    results, names = maps.region_results, maps.quoted_names
    text = f"Estimate ± standard error; '{WHOLE_MASK}' is the whole mask. "
    text += f"{how_estimated(ScanValues.of(maps))} regions.csv has every map."
    images = []
    if maps.labels is not None and maps.labels.any() and maps.grid.is_image:
        text += " Check that the labels lie where you drew them."
        images = [embed(_labels_on_anatomy(maps, maps.labels))]
    yield Section("Regions", text, _estimates_table(maps.subject, results, names), images)

    spectra = [
        (f"{name} ({result.n_voxels:,} voxels)", result.spectrum)
        for name, result in results.items()
        if result.spectrum
    ]
    if spectra:
        text = (
            "The mean of each region's corrected spectra, with its fit. Noise averages out, "
            "so a peak or a dip in the residual shows a pool that the model lacks."
        )
        if len(spectra) > _MAX_SPECTRA:
            text += f" These are the first {_MAX_SPECTRA}; region_spectra.csv has them all."
        shown = spectra[:_MAX_SPECTRA]
        length = 2 if len(shown) == 4 else _PER_FIGURE
        parts = (dict(shown[first : first + length]) for first in range(0, len(shown), length))
        width = {1: 600, 2: 450}.get(min(length, len(shown)), 320)
        drawings = (Drawing("regions:region_spectra", part, width) for part in parts)
        yield Section("Region spectra", text, images=list(map(embed, drawings)))


def how_estimated(scan: ScanValues) -> str:
    """Say where a scan's region values come from, and what their errors cover."""
    if scan.predicted:
        return _PREDICTED
    return _FITTED if scan.has_pools else "The values are means, and the errors those of noise."


def format_estimate(estimate: Estimate, name: str) -> str:
    """Write a map's value with its standard error, and say if its pool is not detected."""
    value, se, detected = estimate
    text = format_value(value, name)
    if math.isfinite(value + se):
        error = format_value(se, name)
        text += f" ± {'0.0001' if error == '0.0000' else error}"  # No value is exact.
    return f"{text} (not detected)" if detected == "no" else text


def _estimates_table(
    subject: str, results: Mapping[str, RegionResult], names: Sequence[str]
) -> Table:
    table = [["region", "voxels", *map(short_name, names)]]
    for region, result in results.items():
        cells = (format_estimate(result.estimates.get(name, Estimate()), name) for name in names)
        table.append([region, str(result.n_voxels), *cells])
    pairs: dict[str, dict[str, str]] = {}
    for row in region_differences(subject, results):
        text = format_estimate(Estimate(row.difference, row.difference_se), row.map)
        has_share = math.isfinite(row.relative) and row.map.endswith("_amplitude")
        pairs.setdefault(row.name, {})[row.map] = (
            f"{text} ({row.relative:+.0%})" if has_share else text
        )
    return table + [[pair, "", *(own.get(n, "n/a") for n in names)] for pair, own in pairs.items()]


def _labels_on_anatomy(maps: ScanMaps, labels: torch.Tensor) -> Drawing:
    """Lay out the slice through the labels: the anatomy with their outline, and them by name."""
    slicer, numbers = (
        Slicer(maps.grid, labels != 0),
        torch.from_numpy(np.unique(labels[labels != 0].numpy())),
    )
    names = [name for name in maps.region_voxels if name != WHOLE_MASK]
    ranks = torch.searchsorted(numbers, labels).float().masked_fill(labels == 0, torch.nan)
    step = 1 + (len(names) - 1) // _MAX_NAMED
    ticks = {float(rank): names[rank][:30] for rank in range(0, len(names), step)}
    colours = tuple(colours_of(names).values())
    coloured = slicer.panel(ranks, Scale((-0.5, len(names) - 0.5), colours, ticks=ticks), "regions")
    anatomy = _anatomy(maps, slicer)
    outlined = replace(anatomy, outlined=np.nan_to_num(slicer.plane(labels.float())))
    low, high = anatomy.scale.limits
    coloured = replace(coloured, underlay=(anatomy.pixels - low) / (high - low))
    return Drawing("grid:map_grid", [[outlined, coloured]], caption=slicer.caption, side=300)


def _anatomy(maps: ScanMaps, slicer: Slicer) -> Panel:
    """Return M0 in grey or, if the scan came normalised and M0 is flat, the first quoted map."""
    name = maps.quoted_names[0]
    values = maps.measured[name]
    if maps.m0 is not None and maps.m0[maps.grid.mask].nanmedian() > 2:
        name, values = "M0", maps.m0[maps.grid.mask].float()
    return slicer.panel(values, Scale(value_range(values), "gray", ticks={}), name)
