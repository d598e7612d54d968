"""`cestlearn.plot.maps`: maps of one scan or of many, for a paper."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.evaluation.scan_maps import B1_MAP, STATUS, ScanMaps
from cestlearn.plot import arguments
from cestlearn.plot.anatomy import M0, Anatomy
from cestlearn.plot.colours import DISTINCT
from cestlearn.plot.grid import map_grid, wrapped
from cestlearn.plot.labels import printed_name
from cestlearn.plot.map_layout import View, arrange, views_of
from cestlearn.plot.panels import Outline, Panel, Scale
from cestlearn.plot.slices import scale_of

UNDERLAY = "underlay"
# Lengths in pixels. Panels shrink within `_SIDES`, so that their rows fit a page of 240 mm.
_SIDES, _PAGE_HEIGHT, _BETWEEN_ROWS, _WIDTH_WITH_BAR = (66, 300), 945, 32, 220
_MOSTLY_LABELLED = 0.9
_GREY = Scale((0, 1), "gray", ticks={})


def maps(
    maps: Any,
    names: str | Sequence[str] | None = None,
    underlay: Any = None,
    *,
    slice: int | Sequence[int] | str | None = None,
    limits: tuple[float, float] | None = None,
    cmap: str | Colormap | None = None,
    time_point: int | None = None,
    regions: Any = None,
    within: Any = None,
    opacity: float = 1,
    crop: bool | None = None,
    radiological: bool = False,
    titles: Sequence[str] | None = None,
    caption: bool = True,
    width_mm: float | None = None,
) -> Figure:
    """Draw maps with their units. Each map has one colour scale over all scans and slices.

    Left and right are marked if the header gives the scan's position.

    Args:
        maps: What `fit_scan`, `predict_scan` or `load_maps` returns, or a list of those.
        names: One map's name, or several. A pool's name means its amplitude, and "m0" and
            "underlay" show the anatomy by itself. By default, the maps of the summary.
        underlay: Anatomy to show in grey wherever a map has no value: "m0", a file or nibabel
            image on any grid in the scan's space, or an array on the scan's grid. In a path,
            "{subject}" stands for each subject's name.
        slice: The index along the third axis from 0, several of them, or "all". By default, the
            middle of the outlined regions, or else of the mask. A scan with one slice has only
            slice 0, whichever axis that lies across.
        limits: The values at the two ends of every colour bar. By default each map has its own,
            from all of its slices and scans.
        cmap: A matplotlib colour map, or its name.
        time_point: The only one to draw, from 0. By default, all side by side.
        regions: The regions to outline, by name or number, or False for none. By default all,
            unless they fill the mask as a segmentation does.
        within: The regions outside which the maps are not drawn.
        opacity: Below 1, the underlay shows through, and the colours are no longer the bar's.
        crop: Whether to crop to the mask. By default, only without an underlay.
        radiological: Whether the subject's right is on the left.
        titles: Your own titles: one for each time point, or else each scan, slice or map.
        caption: Whether to name the subject, the slice and the orientation under the figure.
        width_mm: The figure's width. By default, up to 180 mm.
    """
    scans, page = arguments.scans_of(maps, time_point), arguments.page_of(width_mm)
    known = [*dict.fromkeys(name for scan in scans for name in _maps_of(scan)), M0]
    usual = [*scans[0].headline_names, *([] if scans[0].b1_map is None else [B1_MAP])]
    names = arguments.map_names(names, usual, [*known, UNDERLAY])
    if underlay is None and (UNDERLAY in names or opacity != 1):
        raise InputError("there is no anatomy to show. Give a file or m0 as `underlay`.")
    if not 0 < opacity <= 1:
        raise InputError(f"`opacity` is {opacity}. Give a number above 0, and up to 1.")
    style = _style(limits, cmap)
    outlined = _outlined(scans, regions)
    kept = [] if within is None else arguments.region_names(scans, within)
    whole = underlay is not None if crop is None else not crop
    views = views_of(scans, slice, kept or outlined, whole, radiological, underlay is not None)

    anatomies = {UNDERLAY: underlay, M0: M0 if M0 in names else None}
    planes = {key: _planes(given, views) for key, given in anatomies.items() if given is not None}
    colours, legend = _region_colours(scans, outlined)
    blocks: dict[str, list[Panel]] = {}
    for name in names:
        scale = _GREY if name in planes else replace(_scale(scans, name), **style)
        blocks[name] = []
        for number, view in enumerate(views):
            panel = view.slicer.panel(_values(view.scan, name, kept), scale)
            if name in planes:
                anatomy, (rows, columns) = planes[name][number], panel.pixels.shape
                finer = (anatomy.shape[0] / rows) / (anatomy.shape[1] / columns)
                panel = replace(panel, pixels=anatomy, pixel_aspect=panel.pixel_aspect / finer)
            elif UNDERLAY in planes:
                panel = replace(panel, underlay=planes[UNDERLAY][number], opacity=opacity)
            blocks[name].append(replace(panel, outlines=_outlines(view, colours, not legend)))

    if len(views) == 1:
        shown = arguments.own_titles(titles, list(map(printed_name, names)), "map")
        panels = [replace(own[0], title=t) for own, t in zip(blocks.values(), shown, strict=True)]
        rows_of_panels, labels = wrapped(panels, page.width // _WIDTH_WITH_BAR), list[str]()
    else:
        rows_of_panels, labels = arrange(views, _with_named_bars(blocks), titles, page)
    text = _caption(views) if caption else ""
    side = int(np.clip(_PAGE_HEIGHT / len(rows_of_panels) - _BETWEEN_ROWS, *_SIDES))
    return map_grid(rows_of_panels, (), labels, text, side, page, legend)


def _maps_of(scan: ScanMaps) -> dict[str, Tensor]:
    return scan.by_name | scan.measured | {STATUS: scan.parameters.status.float()}


def _values(scan: ScanMaps, name: str, regions: Sequence[str] = ()) -> Tensor:
    """Return a map (n_voxels,) with NaN outside `regions`, or all NaN if the scan lacks it."""
    values = _maps_of(scan).get(name, torch.full((scan.grid.n_voxels,), torch.nan))
    return values.where(arguments.voxels_in(scan, regions), torch.nan) if regions else values


def _scale(scans: Sequence[ScanMaps], name: str) -> Scale:
    """Return a scale that holds the limits of every scan, so that no time point is cut off."""
    each = [scale_of(name, _values(s, name), s.pools) for s in scans if name in _maps_of(s)]
    lows, highs = zip(*(scale.limits for scale in each), strict=True)
    return replace(each[0], limits=(min(lows), max(highs)))


def _with_named_bars(blocks: dict[str, list[Panel]]) -> list[list[Panel]]:
    """Write each map's name along its colour bar, since the panels' titles name the scans."""
    named = []
    for name, panels in blocks.items():
        scale = panels[0].scale
        unit = f"\n({scale.label})" if scale.label else ""
        scale = replace(scale, label=printed_name(name).replace(" at ", "\nat ") + unit)
        named.append([replace(panel, scale=scale) for panel in panels])
    return named


def _style(limits: tuple[float, float] | None, cmap: str | Colormap | None) -> dict[str, Any]:
    """Return the fields of a `Scale` that the user has set."""
    if isinstance(cmap, str) and cmap not in colormaps:
        raise InputError(f"there is no colour map '{cmap}'. {suggest(cmap, colormaps)}")
    ends = None if limits is None else arguments.span(limits, "limits")
    return {k: v for k, v in {"limits": ends, "colours": cmap}.items() if v is not None}


def _outlined(scans: Sequence[ScanMaps], regions: Any) -> list[str]:
    if regions is None:
        shares = [(s.labels != 0).float().mean() for s in scans if s.labels is not None]
        regions = bool(shares and min(shares) < _MOSTLY_LABELLED)
    if isinstance(regions, bool):
        return arguments.labelled_regions(scans) if regions else []
    return arguments.region_names(scans, regions)


def _region_colours(
    scans: Sequence[ScanMaps], outlined: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return each outline's colour, and the legend. Too many to tell apart are white."""
    if len(outlined) > len(DISTINCT):
        return dict.fromkeys(outlined, "white"), {}
    colours = arguments.region_colours(scans, outlined)
    return colours, colours


def _outlines(view: View, colours: dict[str, str], numbered: bool) -> list[Outline]:
    voxels, labels, outlines = view.scan.region_voxels, view.scan.labels, []
    for name in (name for name in colours if name in voxels):
        number = str(int(labels[voxels[name]][0])) if numbered and labels is not None else ""
        outlines.append(
            Outline(view.slicer.plane(voxels[name].float()) == 1, colours[name], number)
        )
    return outlines


def _planes(underlay: Any, views: Sequence[View]) -> list[np.ndarray]:
    """Return the anatomy of each view. Each scan's is read once."""
    planes, scan = [], None
    for view in views:
        if view.scan is not scan:
            scan, anatomy = view.scan, Anatomy(underlay, view.scan, view.subject)
        planes.append(anatomy.cut(view.slicer))
    return planes


def _caption(views: Sequence[View]) -> str:
    """Say what all panels have in common."""

    def common(words: Sequence[str]) -> str:
        return words[0] if len(set(words)) == 1 else ""

    who = common([v.scan.subject for v in views]) or common([v.subject for v in views])
    where = common(
        [f"slice index {v.slicer.index}" if v.slicer.n_slices > 1 else "" for v in views]
    )
    first = ", ".join(filter(None, [who, where])) if who else where.capitalize()
    return " ".join(
        filter(None, [first and f"{first}.", common([v.slicer.orientation for v in views])])
    )
