"""The B1 levels of a Pulseq sequence, from the order in which it plays its pulses."""

from collections.abc import Sequence
from math import isclose
from typing import NamedTuple

import numpy as np

from cestlearn.core.errors import InputError
from cestlearn.core.header import Level

_SAME_B1 = 0.01


class Pulse(NamedTuple):
    """A saturation pulse's peak amplitude and its offset."""

    b1_ut: float
    offset_ppm: float


def split_levels(
    readouts: Sequence[set[Pulse]],
    offsets: tuple[float, ...],
    m0_offset: float | None,
    stated_b1: Sequence[Sequence[float]],
) -> tuple[tuple[float, ...], tuple[Level, ...]]:
    """Return every frame's offset and the B1 levels, or with one level `offsets` and no levels.

    `readouts` has the pulses before each readout, and `stated_b1` the file's lists of B1 values.
    """
    amplitudes = [{pulse.b1_ut for pulse in pulses} for pulses in readouts if pulses]
    # The pulses that tip the spins for a spin lock are the same at every level.
    common = set.intersection(*amplitudes) if amplitudes else set()
    peaks: list[float] = []
    for peak in sorted({max(played - common or played) for played in amplitudes}):
        if not (peaks and isclose(peak, peaks[-1], rel_tol=_SAME_B1)):
            peaks.append(peak)
    if len(peaks) < 2:
        return offsets, ()

    frames = [
        max([pulse for pulse in pulses if pulse.b1_ut not in common] or pulses, default=None)
        for pulses in _by_frame(readouts)
    ]
    if None in frames and m0_offset is None:
        raise InputError(
            f"it has {len(peaks)} B1 levels, and frames without saturation that it does not list. "
            "Add M0_offset -300 to its [DEFINITIONS] if those are M0."
        )
    played = np.array([frame.offset_ppm if frame else m0_offset for frame in frames])
    known = np.array([*offsets, *([] if m0_offset is None else [m0_offset])])
    listed = known[np.abs(played[:, None] - known).argmin(axis=1)]
    is_m0 = listed == m0_offset
    played_ut = np.array([frame.b1_ut if frame else 0 for frame in frames])
    level_of = np.abs(played_ut[:, None] - peaks).argmin(axis=1)
    # An M0 frame belongs to the nearest saturated frame, and of two to the later one.
    saturated = np.flatnonzero(~is_m0)
    distances = np.abs(np.flatnonzero(is_m0)[:, None] + 0.25 - saturated)
    level_of[is_m0] = level_of[saturated[distances.argmin(axis=1)]]
    shares_m0 = len(set(level_of[is_m0])) < len(peaks)
    levels = tuple(
        Level(b1_ut, peak, tuple(np.flatnonzero((level_of == n) | (is_m0 & shares_m0)).tolist()))
        for n, (b1_ut, peak) in enumerate(zip(_nominal(peaks, stated_b1), peaks, strict=True))
    )
    return tuple(listed.tolist()), levels


def _by_frame(readouts: Sequence[set[Pulse]]) -> Sequence[set[Pulse]]:
    """Keep the first readout of each frame. A frame may have many, and M0 may have no pulses."""
    saturated = [number for number, pulses in enumerate(readouts) if pulses]
    steps = np.diff([0, *saturated, len(readouts)])
    per_frame = int(steps[1:].min())
    if (steps % per_frame).any():
        raise InputError(
            "it has several B1 levels, and its frames differ in their number of readouts. List one "
            "level's offsets in a text file, and give each level its own row in a table, with the "
            "columns repeats and b1_ut."
        )
    return readouts[::per_frame]


def _nominal(peaks: Sequence[float], stated_b1: Sequence[Sequence[float]]) -> list[float]:
    """Return the first stated list that is in proportion to the peaks, or else the peaks."""
    for stated in (sorted(set(values)) for values in stated_b1):
        in_step = len(stated) == len(peaks) and stated[0] > 0
        if in_step and np.allclose(np.divide(stated, peaks), stated[-1] / peaks[-1], rtol=0.03):
            return stated
    return [float(f"{peak:.3g}") for peak in peaks]
