"""The mean of some spectra with its fit and pools, for tables and figures."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.evaluation.regions import KNEE_PPM, Curves, RegionSpectrum
from cestlearn.fitting.input_checks import included
from cestlearn.physics.signal_model import SignalModel

_POINTS = 300


def spectrum_with_fit(
    z: NDArray,
    offsets_ppm: Tensor,
    model: SignalModel | None,
    parameters: Tensor,
    weights: NDArray | None = None,
    fitted: Tensor | None = None,
) -> RegionSpectrum:
    """Average spectra `z` (n_voxels, n_offsets), and the curves of `parameters` (n, n_columns).

    The curves count by their `weights` (n,), or equally. The spectra `fitted` (n_voxels, n_offsets)
    stand in for those of a model without a formula.
    """
    first, last = (offsets_ppm[[0, -1]] / KNEE_PPM).asinh().tolist()
    fine = KNEE_PPM * torch.linspace(first, last, _POINTS).sinh()[1:-1]
    at, places = torch.cat([offsets_ppm, fine]).unique(return_inverse=True)
    if model and model.has_formula:
        used = offsets_ppm[included(offsets_ppm, model)]
        each = [
            model.spectrum(parameters, at.float())[:, None],
            model.parts(parameters, at.float()),
        ]
        # Not the curves of the mean parameters, which differ wherever widths or centres vary.
        mean = np.average(torch.cat(each, dim=1).double().numpy(), axis=0, weights=weights)
        mean[:, ((at < used.min()) | (at > used.max())).numpy()] = np.nan
        measured = mean[:, places[: len(offsets_ppm)].numpy()]
        curves, smooth = (
            Curves(x.numpy(), y[0], dict(zip(model.pool_names, y[1:], strict=True)))
            for x, y in ((offsets_ppm, measured), (at, mean))
        )
    else:
        fit = np.full(len(offsets_ppm), np.nan) if fitted is None else fitted.mean(dim=0).numpy()
        curves = smooth = Curves(offsets_ppm.numpy(), fit, {})
    centre = z.mean(axis=0, dtype=float)
    deviations = z - centre.astype(z.dtype)
    squares = np.square(deviations, out=deviations).sum(axis=0, dtype=float)  # Quicker than std.
    return RegionSpectrum(centre, np.sqrt(squares / (len(z) - 1 or np.nan)), curves, smooth)


def filled_in(stored: RegionSpectrum, model: SignalModel, parameters: Tensor) -> RegionSpectrum:
    """Draw a fit that is known only at the measured offsets through the gaps between them.

    The curves keep their stored values, and in between follow the shape that `model` has for the
    region's `parameters` (n_columns,).
    """
    known, offsets = stored.curves, stored.curves.offsets_ppm
    guide = spectrum_with_fit(stored.mean[None], torch.tensor(offsets), model, parameters[None])
    at = guide.smooth.offsets_ppm

    def through(values: NDArray, coarse: NDArray, fine: NDArray) -> NDArray:
        return fine + np.interp(at, offsets, values - coarse)

    pools = {
        pool: through(part, guide.curves.pools[pool], guide.smooth.pools[pool])
        for pool, part in known.pools.items()
    }
    fit = through(known.fit, guide.curves.fit, guide.smooth.fit)
    return replace(stored, smooth=Curves(at, fit, pools))
