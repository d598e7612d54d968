"""The public figures: `cestlearn.plot.maps` and `cestlearn.plot.spectrum`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.scan import headline_names
from cestlearn.core.status import EXPLANATIONS, Status
from cestlearn.evaluation.metrics import WHOLE_MASK
from cestlearn.evaluation.scan_maps import STATUS, ScanMaps
from cestlearn.io.sources import as_source
from cestlearn.io.space import Space
from cestlearn.plot.grid import gallery
from cestlearn.plot.slices import Slicer, map_panel
from cestlearn.plot.spectra import fitted_spectra


def maps(
    maps: Any,
    names: str | Sequence[str] | None = None,
    underlay: Any = None,
    *,
    slice: int | None = None,
    limits: tuple[float, float] | None = None,
    cmap: str | Colormap | None = None,
    time_point: int | None = None,
) -> Figure:
    """Draw one slice of some maps, each with a colour bar and its unit.

    Args:
        maps: What `fit_scan`, `predict_scan` or `load_maps` returns.
        names: One map's name, or several. By default, the solutes' amplitudes and the B0 shift.
        underlay: Anatomy to show in grey wherever a map has no value, over the scan's whole field
            of view. It is a file or nibabel image on any grid in the scan's space, or an array on
            the scan's grid. The maps are opaque, so their colours are those of the colour bar.
        slice: The index along the third axis, from 0. By default, the middle of the mask. A scan
            with one slice has only slice 0, whichever axis that lies across.
        limits: The values at the two ends of every colour bar. By default each map has its own,
            from all of its slices.
        cmap: A matplotlib colour map, or its name.
        time_point: Which one to draw, from 0, if there are several.
    """
    scan = _time_point(maps, time_point)
    if names is None:
        names = headline_names(scan.parameters.names)
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise InputError("`names` is empty. Name a map, or leave it out for the usual ones.")
    known = scan.by_name | {STATUS: scan.parameters.status.float()}
    for name in names:
        if name not in known:
            raise InputError(f"there is no map '{name}'. {suggest(str(name), known)}")
    if slice is not None:
        slice = _index(slice, Slicer(scan.grid).n_slices, "slice")
    slicer = Slicer(scan.grid, index=slice, whole=underlay is not None)
    anatomy = None if underlay is None else _anatomy(underlay, slicer)
    style, panels = _style(limits, cmap), []
    for name in names:
        panel = map_panel(slicer, name, known[name])
        panels.append(replace(panel, scale=replace(panel.scale, **style), underlay=anatomy))
    where = f", slice index {slicer.index}" if slicer.n_slices > 1 else ""
    caption = f"{scan.subject}{where}. {slicer.orientation}"
    return gallery(panels, caption, side=400 if len(panels) <= 2 else 280)


def spectrum(
    maps: Any,
    voxel: Sequence[int] | None = None,
    region: str | int | None = None,
    *,
    time_point: int | None = None,
) -> Figure:
    """Draw the corrected Z-spectrum of a voxel or a region, with its fit, pools and residual.

    Args:
        maps: What `fit_scan` or `load_maps` returns. If they were loaded without their spectra,
            the fit and the pools are drawn alone, from 6 to −6 ppm.
        voxel: Its indices (x, y, z) from 0, as in the maps' arrays. One slice needs no z.
        region: A label's name or number. By default, the whole mask. The curves are the means of
            the spectra and of the fits of its voxels that have values.
        time_point: Which one to draw, from 0, if there are several.
    """
    scan = _time_point(maps, time_point)
    if scan.pools is None:
        raise InputError("predicted maps have no fitted spectrum. Draw the maps of `fit_scan`.")
    if voxel is not None and region is not None:
        raise InputError("give either `voxel` or `region`, and not both.")
    where, rows = _region_rows(scan, region) if voxel is None else _voxel_row(scan, voxel)
    title = f"{scan.subject}, {where}"
    if scan.corrected is None:
        title += ". The fit alone: no measured spectra were saved."
    return fitted_spectra(scan.pools, scan.corrected, scan.parameters, {title: rows}, width=600)


def _index(value: object, count: int, argument: str) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) < count:
        raise InputError(
            f"`{argument}` is {value!r}. Give a whole number from 0 to {count - 1}, as it counts "
            "from 0."
        )
    return int(value)


def _time_point(maps: Any, time_point: int | None) -> ScanMaps:
    if not isinstance(getattr(maps, "time_points", [None])[0], ScanMaps):
        raise InputError(
            f"`maps` is a {type(maps).__name__}. Give what `fit_scan`, `predict_scan` or "
            "`load_maps` returns."
        )
    points: Sequence[ScanMaps] = maps.time_points
    if time_point is None and len(points) > 1:
        raise InputError(
            f"these maps have {len(points)} time points. Choose one with `time_point`, from 0 to "
            f"{len(points) - 1}."
        )
    return points[_index(0 if time_point is None else time_point, len(points), "time_point")]


def _style(limits: tuple[float, float] | None, cmap: str | Colormap | None) -> dict[str, Any]:
    """Return the fields of a `Scale` that the user has set."""
    ends = np.array((0, 1) if limits is None else limits, dtype=float)
    if not (ends.shape == (2,) and 0 < ends[1] - ends[0] < np.inf):
        raise InputError(f"`limits` is {limits}. Give the lowest and then the highest value.")
    if isinstance(cmap, str) and cmap not in colormaps:
        raise InputError(f"there is no colour map '{cmap}'. {suggest(cmap, colormaps)}")
    return {k: v for k, v in {"limits": limits, "colours": cmap}.items() if v is not None}


def _anatomy(underlay: Any, slicer: Slicer) -> NDArray:
    """Return the underlay's slice on the scan's grid, from 0 for black to 1 for white."""
    space = Space("the maps", tuple(slicer.grid.mask.shape), slicer.grid.placement)
    plane = slicer.cut(space.volume(as_source(underlay, "underlay")).numpy())
    known = plane[np.isfinite(plane) & (plane != 0)]
    black, white = np.percentile(known, [0.5, 99.5]) if known.size else (0, 1)
    black = min(black, 0)
    return (plane - black) / ((white - black) or 1)


def _voxel_row(scan: ScanMaps, voxel: Sequence[int]) -> tuple[str, Tensor]:
    """Return words for a voxel, and its row (1,) in the maps."""
    given, shape = np.asarray(voxel), tuple(scan.grid.mask.shape)
    place = (*given.ravel().tolist(), 0, 0)[:3]
    if given.dtype.kind not in "iu" or given.size > 3 or np.prod(shape[given.size :]) > 1:
        raise InputError(f"`voxel` is {voxel!r}. Give three whole numbers, as in (40, 52, 3).")
    if not all(0 <= index < length for index, length in zip(place, shape, strict=True)):
        raise InputError(
            f"the voxel {place} is outside the image, whose shape is {shape}. Indices count from 0."
        )
    if not scan.grid.mask[place]:
        raise InputError(f"the voxel {place} is outside the mask. Indices count from 0.")
    row = scan.grid.to_volume(torch.arange(scan.grid.n_voxels), fill=-1)[place]
    if (status := Status(int(scan.parameters.status[row]))) != Status.OK:
        raise InputError(f"the voxel {place} has no values: {EXPLANATIONS[status]}.")
    return f"voxel {place}", row[None]


def _region_rows(scan: ScanMaps, region: str | int | None) -> tuple[str, Tensor]:
    """Return words for a region, and the rows of its voxels that have values."""
    regions, name = scan.region_voxels, WHOLE_MASK if region is None else str(region)
    if getattr(region, "ndim", 0):
        raise InputError(
            "`region` is an array. Fit with it as `labels`, and give a label's number."
        )
    if isinstance(region, Real) and float(region).is_integer():
        name = scan.label_names.get(int(region), f"label_{int(region)}")
    if name not in regions:
        choices = suggest(name, regions) if isinstance(region, str) else suggest("", regions)
        hint = "These maps have no labels." if scan.labels is None else choices
        raise InputError(f"there is no region {region!r} in the mask. {hint}")
    rows = (regions[name] & scan.parameters.usable).nonzero()[:, 0]
    if not len(rows):
        raise InputError(f"no voxel of the region '{name}' has values. Choose another `region`.")
    return f"{'whole mask' if name == WHOLE_MASK else name}: mean of {len(rows):,} voxels", rows
