"""Frames that are bad in one repeat. An average would dilute them too far to be found."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Series
from cestlearn.preprocessing.mean_signal import spread_of, typical_voxels
from cestlearn.preprocessing.screening import screen_frames

_MIN_ERROR, _ERROR_PER_JITTER = 0.025, 6.0
_MAX_BAD_SHARE = 0.15
_CLEAR_OF_WATER_PPM = 1.5
"""Nearer to water, a drift of B0 makes repeats differ."""


def bad_in_repeats(series: Series, n_frames: int) -> list[tuple[int, int]]:
    """List each frame that stands out from the other repeats, as its repeat and its index in it.

    The series holds all repeats of `n_frames`, one after the other. Between two repeats that
    disagree, the shape of the spectrum decides.
    """
    signal = typical_voxels(series)[0]
    if not len(signal):
        return []
    means = signal.mean(axis=0).reshape(-1, n_frames)
    gains = np.median(means / np.median(means, axis=0).clip(1e-30), axis=1, keepdims=True)
    if not (gains > 0).all():
        return []
    means = means / gains / np.median(means, axis=0).max()
    errors = np.abs(means - np.median(means, axis=0)) * (2 if len(means) == 2 else 1)
    is_bad = errors > max(_MIN_ERROR, _ERROR_PER_JITTER * spread_of(errors[errors > 0]))
    is_bad &= series.offsets_ppm[:n_frames].abs().numpy() > _CLEAR_OF_WATER_PPM
    is_bad &= is_bad.mean(axis=1, keepdims=True) <= _MAX_BAD_SHARE
    if len(means) == 2 and is_bad.any():
        for repeat, own in enumerate(series.signal.split(n_frames, dim=1)):
            numbers: list[int] = []
            with suppress(InputError):
                one = replace(series, signal=own, offsets_ppm=series.offsets_ppm[:n_frames])
                numbers = list(screen_frames(one, order_check=False))
            is_bad[repeat] &= np.isin(np.arange(1, n_frames + 1), numbers)
    is_bad &= ~is_bad.all(axis=0)
    return [(int(repeat), int(frame)) for repeat, frame in np.argwhere(is_bad)]
