"""Fill in bad frames from their neighbours, for a model whose inputs they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Series
from cestlearn.core.splines import sample_weights
from cestlearn.core.threads import product
from cestlearn.preprocessing.mean_signal import Values
from cestlearn.preprocessing.normalisation import kept_frames, m0_frames_of

_MAX_GAP_PPM = 0.8
"""Further from its neighbours, a frame may be all that shows a pool, and so a lesion."""
_SOLUTES_PPM, _FLAT_PPM = 6.0, 40.0


def fill_frames(series: Series, numbers: Sequence[int], m0_frames: Sequence[int]) -> Series:
    """Return the series with the frames `numbers`, counted from 1, interpolated from the others."""
    offsets, is_m0 = series.offsets_ppm.numpy(), m0_frames_of(series, m0_frames).numpy()
    sound, signal = kept_frames(series).numpy(), series.signal.clone()
    sound[np.array(numbers) - 1] = False
    for frame in np.array(numbers) - 1:
        others = np.flatnonzero(sound & (is_m0 == is_m0[frame]))
        if not len(others):
            weights = None
        elif is_m0[frame]:
            weights = np.array([np.interp(frame, others, unit) for unit in np.eye(len(others))])
        else:
            others = others[np.argsort(offsets[others], kind="stable")]
            weights = _weights(offsets[others], offsets[frame])
        if weights is None:
            raise InputError(
                f"frame {frame + 1} ({offsets[frame]:.4g} ppm) is spoilt, and no other lies near "
                "enough to take its place. A model needs every frame, but `fit` can do without it."
            )
        mix = torch.from_numpy(weights[:, None]).to(signal)
        signal[:, frame] = product(series.signal[:, others], mix)[:, 0]
    return replace(series, signal=signal)


def _weights(offsets_ppm: Values, wanted_ppm: float) -> Values | None:
    """Return each ascending offset's weight at `wanted_ppm`, or None if none is near enough."""
    inside = float(np.clip(wanted_ppm, offsets_ppm[0], offsets_ppm[-1]))
    gap = np.abs(offsets_ppm - wanted_ppm).min()
    if inside != wanted_ppm and gap > _MAX_GAP_PPM / 3 and abs(inside) < _FLAT_PPM:
        return None
    if abs(wanted_ppm) <= _SOLUTES_PPM and gap > _MAX_GAP_PPM:
        return None
    # Far from water the samples thin out, and MT is smooth over the logarithm of the offset.
    return np.array(sample_weights(3 * np.arcsinh(offsets_ppm / 3))(3 * np.arcsinh(inside / 3)))
