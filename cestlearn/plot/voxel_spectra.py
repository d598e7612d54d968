"""The spectra of single voxels or of a few, with their fits."""

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.tensors import some_rows
from cestlearn.evaluation.regions import RegionSpectrum
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.fitting.curves import spectrum_with_fit
from cestlearn.plot.drawing import Drawing

_EXAMPLES = {"10th percentile": 0.1, "median": 0.5, "99th percentile": 0.99}
_UNMEASURED_PPM, _MOST_VOXELS = 6.0, 2000


def example_spectra(scan: ScanMaps) -> Drawing:
    """Lay out three voxels from across the range of the residual, and name them."""
    usable, residual = scan.parameters.usable.nonzero(), scan.by_name["residual"]
    ranked, spectra = usable[residual[usable[:, 0]].numpy().argsort()], {}
    for name, share in _EXAMPLES.items():
        row = ranked[int(share * len(ranked))]
        title = f"voxel {place_of(scan, row)}\nRMS residual {float(residual[row]):.4f} ({name})"
        spectra[title] = spectrum_of_voxels(scan, row)
    return Drawing("regions:region_spectra", spectra, 300, data="data")


def place_of(scan: ScanMaps, row: Tensor) -> tuple[int, ...]:
    """Return the indices (x, y, z) of the voxel in a row of the maps."""
    flat = np.flatnonzero(scan.grid.mask.numpy())[int(row)]
    return tuple(map(int, np.unravel_index(flat, tuple(scan.grid.mask.shape))))


def spectrum_of_voxels(scan: ScanMaps, rows: Tensor) -> RegionSpectrum:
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
