"""One slice of every scan of a study, with one colour scale for each map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np
import torch

from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.plot.drawing import Drawing
from cestlearn.plot.labels import short_name, unit_label
from cestlearn.plot.panels import Panel, Scale
from cestlearn.plot.slices import Slicer, style_of

PER_ROW = 8
_GRID = "grid:map_grid"
_FEW = 6
"""Up to this many panels of several maps, with their colour bars, share a row."""


@dataclass(frozen=True, eq=False)
class Thumbnails:
    """The slice of each quoted map that a study keeps of a scan."""

    subject: str
    panels: dict[str, Panel]
    orientation: str


def thumbnails_of(maps: ScanMaps, names: Sequence[str] = ()) -> Thumbnails | None:
    """Cut the slice through a scan's regions, or its middle. A list of spectra has none."""
    if not maps.grid.is_image:
        return None
    labelled = None if maps.labels is None or not maps.labels.any() else maps.labels != 0
    slicer = Slicer(maps.grid, labelled)
    # Labels that fill the mask would only trace its edge.
    outlined = None
    if maps.labels is not None and labelled is not None and not labelled.all():
        outlined = np.nan_to_num(slicer.plane(maps.labels.float()))
    panels = {
        name: replace(slicer.panel(maps.measured[name], Scale((0, 1))), outlined=outlined)
        for name in names or maps.quoted_names
        if name in maps.measured
    }
    return Thumbnails(maps.subject, panels, slicer.orientation)


def scan_mosaics(
    scans: Sequence[Thumbnails], titles: Sequence[str], names: Sequence[str], together: int = 1
) -> Iterator[Drawing]:
    """Lay out a few scans as one figure with a row for each map, and many map by map.

    A row then ends after a multiple of `together` scans, such as one subject's time points.
    """
    rows = {name: _on_one_scale(scans, titles, name) for name in names}
    if (per_row := _FEW // max(len(scans), 2)) > 1:
        titled = [[replace(p, title=f"{short_name(n)}\n{p.title}") for p in rows[n]] for n in rows]
        parts = (titled[first : first + per_row] for first in range(0, len(titled), per_row))
        yield Drawing(_GRID, [list(chain(*part)) for part in parts], side=180)
        return
    if len(scans) <= PER_ROW:
        untitled = [[replace(panel, title="") for panel in row] for row in rows.values()]
        yield Drawing(_GRID, untitled, titles, list(map(short_name, names)), side=180)
        return
    length = PER_ROW - PER_ROW % together if together <= PER_ROW else PER_ROW
    for name, row in rows.items():
        wrapped = [row[first : first + length] for first in range(0, len(row), length)]
        # In one grid, the colour bar of a short last row would push the columns apart.
        for _, alike in groupby(wrapped, key=len):
            part = list(alike)
            yield Drawing(_GRID, part, row_labels=[short_name(name)] * len(part), side=130)


def _on_one_scale(scans: Sequence[Thumbnails], titles: Sequence[str], name: str) -> list[Panel]:
    some = next(panel for scan in scans for panel in scan.panels.values())
    blank = replace(some, pixels=np.full_like(some.pixels, np.nan), outlined=None)
    panels = [scan.panels.get(name, blank) for scan in scans]
    values = np.concatenate([panel.pixels.ravel() for panel in panels])
    finite = torch.from_numpy(np.append(values[np.isfinite(values)], np.nan))
    scale = Scale(*style_of(name, finite), unit_label(name))
    return [replace(one, scale=scale, title=t) for one, t in zip(panels, titles, strict=True)]
