"""`cestlearn.plot.spectrum`: the spectrum of a voxel or a region, with its fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.status import EXPLANATIONS, Status
from cestlearn.evaluation.regions import WHOLE_MASK, RegionSpectrum
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.plot import arguments
from cestlearn.plot.figures import chart_width
from cestlearn.plot.labels import printed_name
from cestlearn.plot.regions import region_spectra
from cestlearn.plot.voxel_spectra import place_of, spectrum_of_voxels


def spectrum(
    maps: Any,
    voxel: Sequence[int] | None = None,
    region: str | int | None = None,
    *,
    ppm: tuple[float, float] | None = None,
    time_point: int | None = None,
    caption: bool = True,
    width_mm: float | None = None,
) -> Figure:
    """Draw the corrected Z-spectrum of a voxel or a region, with its fit, pools and residual.

    Args:
        maps: What `fit_scan` or `load_maps` returns. A folder has the spectra of single voxels
            only if they were saved. Without them, the fit is drawn alone, from 6 to −6 ppm.
        voxel: Its indices (x, y, z) from 0, as in the maps' arrays. One slice needs no z.
        region: A label's name or number. By default, the whole mask. The curves are those of
            `region_spectra.csv`.
        ppm: The two ends of a linear offset axis. By default all offsets are shown, and if they
            reach beyond 15 ppm the axis is compressed there and says so.
        time_point: Which one to draw, from 0, if there are several.
        caption: Whether a title names the subject and the voxel or region.
        width_mm: The figure's width. By default, 180 mm.
    """
    scans, page = arguments.scans_of(maps, time_point), arguments.page_of(width_mm)
    if len(scans) > 1 and isinstance(maps, list | tuple) and len(maps) > 1:
        raise InputError(
            f"this figure shows the spectrum of one subject, but you gave {len(maps)}. Give one."
        )
    if len(scans) > 1:
        raise InputError(
            f"these maps have {len(scans)} time points. Choose one with `time_point`, from 0 to "
            f"{len(scans) - 1}."
        )
    if (scan := scans[0]).pools is None:
        raise InputError("predicted maps have no fitted spectrum. Draw the maps of `fit_scan`.")
    if voxel is not None and region is not None:
        raise InputError("give either `voxel` or `region`, and not both.")
    if voxel is None:
        where, found = _of_region(scan, region)
    else:
        row = _voxel_row(scan, voxel)
        where, found = f"voxel {place_of(scan, row)}", spectrum_of_voxels(scan, row)
    title = f"{scan.subject}, {where}" if caption else ""
    if np.isnan(found.mean).all():
        title = "\n".join(filter(None, [title, "The fit alone: no measured spectra were saved."]))
    ends = None if ppm is None else arguments.span(ppm, "ppm", either_order=True)
    data = "mean" if voxel is None else "data"
    figure = region_spectra({title: found}, chart_width(page, 1), ends, data)
    figure.axes[0].locator_params(axis="y", nbins=7)
    for legend in figure.findobj(Legend):
        for text in legend.get_texts():
            text.set_text(printed_name(text.get_text()))
    return figure


def _voxel_row(scan: ScanMaps, voxel: Sequence[int]) -> Tensor:
    """Return a voxel's row (1,) in the maps."""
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
    return row[None]


def _of_region(scan: ScanMaps, region: str | int | None) -> tuple[str, RegionSpectrum]:
    """Return words for a region, and its spectrum."""
    name, *more = arguments.region_names([scan], WHOLE_MASK if region is None else region) or [""]
    if more or not name:
        raise InputError(
            "this figure shows the spectrum of one region. `region_spectra` overlays several."
        )
    rows = (scan.region_voxels[name] & scan.parameters.usable).nonzero()[:, 0]
    if not len(rows):
        raise InputError(f"no voxel of the region '{name}' has values. Choose another region.")
    words = f"{'whole mask' if name == WHOLE_MASK else name}: mean of {len(rows):,} voxels"
    return words, arguments.region_spectrum(scan, name) or spectrum_of_voxels(scan, rows)
