"""Check a series' frames against its offset list, and find those that must be left out."""

from collections.abc import Sequence

import numpy as np

from cestlearn.core.errors import InputError
from cestlearn.core.header import M0_LISTED_PPM
from cestlearn.core.scan import Series
from cestlearn.preprocessing.bad_frames import bad_frames
from cestlearn.preprocessing.bad_m0 import MAX_Z, bad_m0_frames, brightest
from cestlearn.preprocessing.list_order import check_in_step, check_sign
from cestlearn.preprocessing.mean_signal import Frames, Values, jitter_of, typical_voxels
from cestlearn.preprocessing.normalisation import has_baseline, kept_frames, m0_frames_of

_MAX_EMPTY_SHARE = 0.15
_EMPTY_AT_WATER_PPM = 1.0
"""Nearer to water, a frame of zeros can be full saturation."""


def screen_frames(
    series: Series,
    method: str = "auto",
    m0_frames: Sequence[int] = (),
    *,
    frame_check: bool = True,
    order_check: bool = True,
) -> dict[int, str]:
    """Return the number of each clearly bad frame, counted from 1, with what is wrong with it.

    A list that is out of step or mirrored is refused. `method` and `m0_frames` are as for
    `normalise`, which refuses the scans that cannot be judged here.
    """
    signal, is_empty = typical_voxels(series)
    if not len(signal):
        return {}
    is_m0, kept = m0_frames_of(series, m0_frames).numpy(), kept_frames(series).numpy()
    offsets = np.where(is_m0, M0_LISTED_PPM, series.offsets_ppm.numpy())
    is_empty &= kept & (np.abs(offsets) > _EMPTY_AT_WATER_PPM)
    if is_empty.mean() > _MAX_EMPTY_SHARE or not signal.mean() > 0:
        return {}
    found = dict.fromkeys(np.flatnonzero(is_empty).tolist(), "is empty")
    kept &= ~is_empty
    mean = signal.mean(axis=0)
    if order_check and kept.all():  # A gap would put every later frame out of step.
        check_in_step(offsets, mean, is_m0)

    saturated, m0 = np.flatnonzero(kept & ~is_m0), np.flatnonzero(kept & is_m0)
    reference = np.ones_like(mean)
    if method == "baseline":
        reference *= brightest(mean[saturated])
    elif method == "auto" and series.m0 is None and len(m0):
        jitter = jitter_of(offsets[saturated], mean[saturated]) / mean.max()
        if frame_check:
            found |= bad_m0_frames(offsets, mean, m0, saturated, jitter)
        m0 = np.setdiff1d(m0, list(found))
        reference = np.interp(np.arange(len(mean)), m0, mean[m0])
    if not 0.05 < (top := brightest((mean / reference)[saturated])) < 1.3:
        return {number + 1: fault for number, fault in found.items() if frame_check}
    z = signal / reference
    if frame_check and method == "auto" and (len(m0) or series.m0 is not None):
        _check_m0_is_brightest(series, z.mean(axis=0), saturated)
    bad = bad_frames(offsets[saturated], z[:, saturated] / max(top, 1), series.header.frequency_mhz)
    found |= {int(saturated[index]): fault for index, fault in bad.items()}
    if order_check and found and kept.all():
        # A frame that is brighter than M0 may be M0 itself, so its removal explains nothing.
        odd = [frame for frame in found if is_m0[frame] or z[:, frame].mean() < MAX_Z]
        check_in_step(offsets, mean, is_m0, odd)
    if order_check:
        sound = np.setdiff1d(saturated, list(found))
        check_sign(offsets[sound], z[:, sound].mean(axis=0))
    return {number + 1: found[number] for number in sorted(found) if frame_check}


def _check_m0_is_brightest(series: Series, z: Values, saturated: Frames) -> None:
    """Refuse an M0 under which many frames have a Z above 1, if no other M0 can replace it."""
    jitter = jitter_of(series.offsets_ppm.numpy()[saturated], z[saturated])
    if (top := brightest(z[saturated])) > MAX_Z + 4 * jitter:
        remedy = "Give another M0"
        if has_baseline(series.offsets_ppm):
            remedy = "Normalise by the frames at ±100 ppm with `normalisation='baseline'`"
        raise InputError(
            f"M0 is too dark: saturated frames are {top - 1:.0%} brighter, which would bias every "
            f"amplitude. {remedy}, or keep this one with `frame_check=False`."
        )
