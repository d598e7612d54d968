"""`cestlearn.plot.spectrum`, and a report's example voxels: spectra with their fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.status import EXPLANATIONS, Status
from cestlearn.core.tensors import some_rows
from cestlearn.evaluation.metrics import WHOLE_MASK
from cestlearn.evaluation.regions import RegionSpectrum
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.fitting.curves import spectrum_with_fit
from cestlearn.plot import arguments
from cestlearn.plot.figures import chart_width
from cestlearn.plot.labels import printed_name
from cestlearn.plot.regions import region_spectra

_EXAMPLES = {"10th percentile": 0.1, "median": 0.5, "99th percentile": 0.99}
_UNMEASURED_PPM, _MOST_VOXELS = 6.0, 2000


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
        where, found = f"voxel {_place(scan, row)}", _of_voxels(scan, row)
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


def example_spectra(scan: ScanMaps) -> Figure:
    """Draw three voxels from across the range of the residual, and name them."""
    usable, residual = scan.parameters.usable.nonzero(), scan.by_name["residual"]
    ranked, spectra = usable[residual[usable[:, 0]].numpy().argsort()], {}
    for name, share in _EXAMPLES.items():
        row = ranked[int(share * len(ranked))]
        title = f"voxel {_place(scan, row)}\nRMS residual {float(residual[row]):.4f} ({name})"
        spectra[title] = _of_voxels(scan, row)
    return region_spectra(spectra, 300, data="data")


def _place(scan: ScanMaps, row: Tensor) -> tuple[int, ...]:
    flat = np.flatnonzero(scan.grid.mask.numpy())[int(row)]
    return tuple(map(int, np.unravel_index(flat, tuple(scan.grid.mask.shape))))


def _of_voxels(scan: ScanMaps, rows: Tensor) -> RegionSpectrum:
    """Return the mean of some voxels' spectra and of their fits, as far as either is known."""
    model, measured = scan.pools, scan.corrected
    assert model is not None
    if not (measured or model.has_formula):
        raise InputError(
            "the folder has neither this spectrum nor a formula for it. Fit again with "
            "`save_spectra=True`."
        )
    offsets = measured.offsets_ppm if measured else torch.arange(-60, 61) * _UNMEASURED_PPM / 60
    z = measured.z[rows] if measured else torch.full((1, len(offsets)), torch.nan)
    columns = [scan.parameters.names.index(name) for name in model.columns]
    parameters = scan.parameters.values[some_rows(rows, _MOST_VOXELS)][:, columns]
    fitted = None if scan.model_spectra is None else scan.model_spectra[rows]
    return spectrum_with_fit(z.numpy(), offsets, model, parameters, fitted=fitted)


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
    return words, arguments.region_spectrum(scan, name) or _of_voxels(scan, rows)
