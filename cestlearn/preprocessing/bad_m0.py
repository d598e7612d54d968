"""M0 frames that are too dark or too bright, and would tilt or scale every spectrum.

M0 frames also differ when the scanner drifts. Saturated frames tell the two apart: those far from
water are nearly alike on both sides, unless the signal drifted between them.
"""

import numpy as np

from cestlearn.core.errors import InputError
from cestlearn.preprocessing.mean_signal import Frames, Values, z_at

_IN_A_ROW = 0.05
"""The first of several M0 frames is often 4% bright, and normalisation does not use it."""
_APART, _APART_PER_JITTER = 0.025, 5.0
_ASYMMETRY = ((8, 0.04), (15, 0.025), (40, 0.012), (80, 0.008))
"""From each offset on, the largest difference that MT makes between the two sides."""
_USUAL_DRIFT, _MAX_DRIFT = 0.04, 0.25
_ASYMMETRY_PER_LOSS = (-0.1, 0.42)
"""By how much of its loss of Z the negative side is the darker one, beyond 4.5 ppm."""
_NO_SATURATION_PPM = 80.0
MAX_Z = 1.05
"""A mean Z above it shows that M0 is too dark."""


def bad_m0_frames(
    offsets_ppm: Values, signal: Values, m0: Frames, saturated: Frames, jitter: float
) -> dict[int, str]:
    """Return the index of each bad frame among `m0`, with what is wrong.

    `signal` is each frame's mean in the order of acquisition, and `jitter` its relative scatter.
    If two M0 frames disagree and nothing shows which is right, the scan is refused.
    """
    found: dict[int, str] = {}
    limit = max(_APART, _APART_PER_JITTER * jitter)
    while len(m0) > 1 and (bad := _worst(offsets_ppm, signal, m0, saturated, limit)) is not None:
        m0 = m0[m0 != bad]
        change = signal[bad] / np.interp(bad, m0, signal[m0]) - 1
        found[int(bad)] = f"is {abs(change):.0%} too {'dark' if change < 0 else 'bright'} for M0"
    return found


def _worst(
    offsets_ppm: Values, signal: Values, m0: Frames, saturated: Frames, limit: float
) -> int | None:
    runs = np.split(m0, np.flatnonzero(np.diff(m0) > 1) + 1)
    for run in runs:
        usual = np.quantile(signal[run], 0.5, method="lower")
        errors = np.abs(signal[run] - usual)
        # It is harmless if only the first is somewhat bright, unless the others are too dark.
        is_dark = brightest(signal[saturated]) > usual * (1 + limit / 2)
        excused = errors.argmax() == 0 and signal[run[0]] > usual and not is_dark
        if errors.max() > (max(_IN_A_ROW, limit) if excused else limit) * usual:
            voters = run if len(run) > 2 else m0
            if len(voters) == 2:
                return _one_of_two(offsets_ppm, signal, run, saturated)
            return int(run[np.abs(signal[run] - np.median(signal[voters])).argmax()])

    # Each run is used through its last frame, and the final run through its first.
    frames = np.array([*(run[-1] for run in runs[:-1]), runs[-1][0]])
    levels = signal[frames] / np.median(signal[frames])
    if len(frames) > 2:
        low, high = np.minimum(levels[:-2], levels[2:]), np.maximum(levels[:-2], levels[2:])
        outside = np.abs(levels[1:-1] - levels[1:-1].clip(low, high))
        scatter = float(np.median(np.abs(np.diff(levels)))) if len(frames) > 5 else 0.0
        if outside.max() > max(limit, 4 * scatter):
            return int(frames[1 + outside.argmax()])
    for end, inner in ((0, 1), (-1, -2)) if len(frames) > 1 else ():
        step, pair = abs(levels[end] - levels[inner]), np.sort(frames[[end, inner]])
        if step <= limit:
            continue
        drifts = _drift_is_seen(offsets_ppm, signal, frames, pair, saturated)
        others = np.delete(levels, end)
        if len(others) > 1:
            if not drifts and step > 4 * np.abs(np.diff(others)).max():
                return int(frames[end])
            continue
        if drifts is None:
            drifts = _drift_is_plausible(offsets_ppm, signal, pair, saturated, step)
        if not drifts:
            return _one_of_two(offsets_ppm, signal, pair, saturated)
    return None


def _drift_is_seen(
    offsets_ppm: Values, signal: Values, frames: Frames, pair: Frames, saturated: Frames
) -> bool | None:
    """Say whether saturated frames share the change between a `pair` of M0 frames, if they tell."""
    reference = np.log(np.interp(np.arange(len(signal)), frames, signal[frames]))
    far = saturated[(np.abs(offsets_ppm[saturated]) >= _ASYMMETRY[0][0]) & (signal[saturated] > 0)]
    votes = []
    for first in far[far < pair[1]]:
        tolerance = next(t for ppm, t in _ASYMMETRY[::-1] if abs(offsets_ppm[first]) >= ppm)
        alike = np.isclose(np.abs(offsets_ppm[far]), abs(offsets_ppm[first]), rtol=0.02)
        for second in far[alike & (far > max(first, pair[0]))]:
            implied = reference[second] - reference[first]
            seen = np.log(signal[second] / signal[first])
            if abs(implied) > 2 * tolerance:
                votes.append(abs(seen - implied) < abs(seen) or abs(seen) > 2 * tolerance)
    return bool(np.mean(votes) >= 0.5) if votes else None


def brightest(signal: Values) -> float:
    """Return the signal of the least saturated frames, passing over one that may be bad."""
    return float(np.sort(signal)[-2 if len(signal) > 4 else -1])


def _drift_is_plausible(
    offsets_ppm: Values, signal: Values, pair: Frames, saturated: Frames, step: float
) -> bool:
    """Say whether a `step` between two M0 frames can pass for a drift, in a list near water.

    A small one can. A larger one must leave the ends of the spectrum as asymmetric as MT makes
    them, where a steady M0 would not.
    """
    offsets, drifting = offsets_ppm[saturated], np.interp(saturated, pair, signal[pair])
    if step > _MAX_DRIFT or brightest(signal[saturated] / drifting) > 1 + _APART:
        return False
    if step <= _USUAL_DRIFT:
        return True
    reach = min(-offsets.min(), offsets.max())

    def is_usual(m0: Values | float) -> bool:
        upfield, downfield = z_at(offsets, signal[saturated] / m0, np.array([-reach, reach]))
        low, high = (share * max(1 - upfield, 0) for share in _ASYMMETRY_PER_LOSS)
        return bool(low - 0.005 < downfield - upfield < high + 0.005)

    return reach >= 4.5 and is_usual(drifting) and not any(map(is_usual, signal[pair]))


def _one_of_two(offsets_ppm: Values, signal: Values, pair: Frames, saturated: Frames) -> int:
    """Return the bad one of two M0 frames that disagree."""
    dark, bright = pair[np.argsort(signal[pair])].tolist()
    top, gap = brightest(signal[saturated]), signal[bright] - signal[dark]
    if top > signal[dark] + gap / 5:  # Saturation never brightens a frame.
        return int(dark)
    # A scan's first frame starts from rest, and its second from the steady state.
    if (bright, dark) == (0, 1) or np.abs(offsets_ppm[saturated]).max() >= _NO_SATURATION_PPM:
        return int(bright)
    raise InputError(
        f"the M0 frames {pair[0] + 1} and {pair[1] + 1} differ by {gap / signal[bright]:.0%}, "
        "which drift does not explain, and the other frames do not show which is right. Leave the "
        "bad one out with `skip_frames`, or keep both with `frame_check=False`."
    )
