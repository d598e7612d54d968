"""A series' mean signal in each frame, in which noise is small enough to judge single frames."""

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.scan import Series
from cestlearn.core.tensors import some_rows

Values = NDArray[np.float64]
Frames = NDArray[np.intp]

_MAX_VOXELS = 4000
_FAR_TOO_BRIGHT = 3.0
_MAD_TO_SD = 1.4826


def typical_voxels(series: Series) -> tuple[Values, NDArray[np.bool_]]:
    """Return up to 4,000 voxels' signal (n_voxels, n_frames), and which frames are empty.

    A frame is empty if it is zero or NaN in every voxel. With an M0 file, the signal is divided by
    each frame's mean M0, so that its mean over voxels is Z.
    """
    signal = some_rows(series.signal, _MAX_VOXELS).double().numpy()
    is_empty = ~(np.isfinite(signal) & (signal != 0)).any(axis=0)
    signal = np.where(is_empty, 0, signal)
    m0 = np.ones_like(signal[:, :1])
    if series.m0 is not None:
        m0 = some_rows(series.m0, _MAX_VOXELS).double().numpy()
    peak = np.abs(signal).max(axis=1)
    usable = np.isfinite(peak) & (peak > 0) & (m0 > 0).all(axis=1)
    if not usable.any():
        return signal[usable], is_empty
    # In images that are normalised already, the background holds huge quotients of noise.
    usable &= peak <= _FAR_TOO_BRIGHT * np.median(peak[usable])
    return signal[usable] / m0[usable].mean(axis=0), is_empty


def by_offset(offsets_ppm: Values, values: Values) -> tuple[Values, Values]:
    """Return the distinct offsets in ascending order, and the median of the values at each."""
    distinct, first, column, counts = np.unique(
        offsets_ppm.round(3), return_index=True, return_inverse=True, return_counts=True
    )
    merged = values[first]
    for index in np.flatnonzero(counts > 1):
        merged[index] = np.median(values[column == index])
    return distinct, merged


def jitter_of(offsets_ppm: Values, z: Values) -> float:
    """Estimate the standard deviation by which sound frames scatter about a smooth spectrum."""
    offsets_ppm, z = by_offset(offsets_ppm, z)
    if len(z) < 5:
        return 0.0
    places = np.lib.stride_tricks.sliding_window_view(np.arcsinh(offsets_ppm / 3), 5)
    weights = 1 / (places[:, :, None] - places[:, None] + np.eye(5)).prod(axis=2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    left_by_a_cubic = (weights * np.lib.stride_tricks.sliding_window_view(z, 5)).sum(axis=1)
    return spread_of(left_by_a_cubic)


def spread_of(residuals: Values) -> float:
    """Estimate the standard deviation of residuals, of which a few may be far too large."""
    return _MAD_TO_SD * float(np.median(np.abs(residuals))) if len(residuals) else 0.0


def dip_of(offsets_ppm: Values, z: Values) -> float:
    """Return the middle of the water dip in ppm: the centroid of its lower half.

    It is 0 for a list that skips the dip.
    """
    grid = np.linspace(-3, 3, 301)
    curve = z_at(offsets_ppm, z, grid)
    if np.abs(offsets_ppm).min() > 1:
        return 0.0
    depth = np.nan_to_num((np.nanmax(curve) + np.nanmin(curve)) / 2 - curve).clip(0)
    return float(depth @ grid / depth.sum()) if depth.any() else 0.0


def z_at(offsets_ppm: Values, z: Values, wanted_ppm: Values) -> Values:
    """Interpolate a mean spectrum linearly. It is NaN beyond the ends of the list."""
    return np.array(np.interp(wanted_ppm, *by_offset(offsets_ppm, z), left=np.nan, right=np.nan))


def downfield_excess(offsets_ppm: Values, z: Values, dip_ppm: float, at_ppm: Values) -> Values:
    """Return how much darker the spectrum is at `at_ppm` above its dip than as far below it."""
    return z_at(offsets_ppm, z, dip_ppm - at_ppm) - z_at(offsets_ppm, z, dip_ppm + at_ppm)
