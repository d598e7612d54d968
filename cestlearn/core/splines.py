"""Cubic splines over the offset axis. Voxels share their offsets, so a spline is a linear map."""

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.threads import product

_CLOSE_PPM = 0.1
_CLOSE_SHARE_OF_GAP = 0.3


def sample_weights(offsets_ppm: NDArray[np.float64]) -> "scipy.interpolate.CubicSpline":
    """Return the natural spline whose value at any offset is each sample's weight there."""
    to_knots = merge_close_samples(offsets_ppm)
    return scipy.interpolate.CubicSpline(to_knots @ offsets_ppm, to_knots, bc_type="natural")


def interpolate(z: Tensor, offsets_ppm: Tensor, wanted_ppm: Tensor) -> Tensor:
    """Read spectra `z` (..., n_offsets) at `wanted_ppm`. Offsets may repeat, in any order."""
    offsets, order = offsets_ppm.cpu().double().sort()
    weights = torch.from_numpy(sample_weights(offsets.numpy())(wanted_ppm.cpu().numpy()))
    return product(z, weights[:, order.argsort()].T.to(z))


def merge_close_samples(offsets_ppm: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the matrix (n_knots, n_offsets) that averages each tight cluster into one knot.

    A spline forced through both 3.5 and 3.503 ppm takes their noise for a slope, and overshoots.
    """
    gaps = np.diff(offsets_ppm, prepend=-np.inf, append=np.inf)
    rows, first = [], 0
    while first < len(offsets_ppm):
        spans = offsets_ppm[first:] - offsets_ppm[first]
        flanks = np.minimum(gaps[first], gaps[first + 1 :])
        size = 1 + np.flatnonzero(spans <= np.minimum(_CLOSE_PPM, _CLOSE_SHARE_OF_GAP * flanks))[-1]
        rows.append(np.zeros(len(offsets_ppm)))
        rows[-1][first : first + size] = 1 / size
        first += size
    return np.array(rows).reshape(len(rows), len(offsets_ppm))
