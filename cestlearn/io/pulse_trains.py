"""The saturation that a Pulseq file plays: its pulses' shape, its gaps and its phases.

The definitions are often those of another sequence, so everything comes from the blocks. A frame's
saturation is the group of equal pulses without a gradient that lasts longest before a readout.
"""

import math
import statistics
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError, about
from cestlearn.core.protocol import same_level
from cestlearn.io.pulseq import read_pulseq
from cestlearn.io.pulseq_blocks import Block, Pulse, read_blocks
from cestlearn.io.sources import parsing
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.physics.saturation import Saturation

_REMEDY = "Describe the pulses under 'saturation' in the pool file."
_ENVELOPE_SAMPLES = 400
_SAME_TIME_S, _SAME_PHASE = 5e-5, 0.05
_SHORTEST_RECOVERY_S = 0.5


class Train(NamedTuple):
    """The saturation of one B1 level."""

    peak_ut: float
    saturation: Saturation


class _Frame(NamedTuple):
    pulses: list[Pulse]
    saturation: Saturation
    """Without its phases and its M0 frame."""
    spoiled: bool


def read_trains(path: Path) -> list[Train]:
    """Return the saturation of each of a sequence file's B1 levels, in ascending order."""
    header = read_pulseq(path)
    m0_ppm = [header.offsets[number - 1] for number in header.m0_frames]
    m0_ppm = m0_ppm or [offset for offset in header.offsets if abs(offset) >= 150]
    mhz = header.design_frequency_mhz or 1.0
    with parsing(path, "a Pulseq file"), about(path):
        frames, idle_s = _frames(read_blocks(path, mhz))
        if not frames:
            raise InputError(f"it has no saturation pulses. {_REMEDY}")

        def is_m0(frame: _Frame) -> bool:
            return any(math.isclose(frame.pulses[0].hz / mhz, w, rel_tol=0.01) for w in m0_ppm)

        m0_frames, levels = list(filter(is_m0, frames)), defaultdict[float, list[_Frame]](list)
        for frame in (frame for frame in frames if not is_m0(frame)):
            peak_ut = frame.pulses[0].peak_hz / GAMMA_HZ_PER_UT
            levels[next((b1 for b1 in levels if same_level(b1, peak_ut)), peak_ut)].append(frame)
        m0: dict[str, float | None] = {}
        if m0_frames:
            m0 = {"m0_ppm": m0_ppm[0], "m0_recovery_s": m0_frames[0].saturation.recovery_s}
        elif idle_s >= _SHORTEST_RECOVERY_S:
            m0 = {"m0_recovery_s": idle_s}
        return [Train(b1, replace(_common(levels[b1]), **m0)) for b1 in sorted(levels)]  # type: ignore[arg-type]


def _frames(blocks: list[Block]) -> tuple[list[_Frame], float]:
    """Return the saturated frames, and the longest wait for a readout without saturation."""
    frames, idle_s, first = [], 0.0, 0
    for index in (index for index, block in enumerate(blocks) if block.is_readout):
        before, first = blocks[first : index + 1], index + 1
        groups = defaultdict(list)
        for block in before:
            if block.pulse and not block.has_gradient:
                groups[block.pulse.peak_hz, block.pulse.shape, block.pulse.hz].append(block.pulse)
        if pulses := max(groups.values(), key=lambda g: len(g) * g[0].length_s, default=None):
            frames.append(_frame(pulses, before))
        else:
            idle_s = max(idle_s, before[-1].start_s - before[0].start_s)
    # Unselective excitations, as in a 3D readout, are far shorter than any saturation.
    longest_s = max((frame.saturation.duration_s for frame in frames), default=0)
    return [frame for frame in frames if frame.saturation.duration_s > longest_s / 50], idle_s


def _frame(pulses: list[Pulse], blocks: list[Block]) -> _Frame:
    first, last = pulses[0], pulses[-1]
    periods = np.diff([pulse.start_s for pulse in pulses])
    if len(periods) and np.ptp(periods) > _SAME_TIME_S:
        raise InputError(f"the gaps between its saturation pulses differ. {_REMEDY}")
    own = set(pulses)
    others = [block.pulse for block in blocks if block.pulse and block.pulse not in own]
    within = [pulse for pulse in others if first.start_s < pulse.start_s < last.start_s]
    envelope, end_s = _envelope(first.shape), last.start_s + last.length_s
    tips = [p for p in others if p.length_s < first.length_s]
    spin_lock = (
        len(envelope) == 1
        and len(within) == 2 * (len(pulses) - 1)
        and any(0 < first.start_s - p.start_s < 2 * p.length_s + 1e-3 for p in tips)
        and any(0 <= p.start_s - end_s + _SAME_TIME_S < 1e-3 for p in tips)
    )
    if within and not spin_lock:
        raise InputError(f"its saturation pulses are not all alike. {_REMEDY}")
    excitations = (b for b in blocks if b.pulse and b.has_gradient and b.start_s > last.start_s)
    saturation = Saturation(
        round(first.length_s, 7),
        len(pulses),
        round(float(periods.mean()) - first.length_s, 7) if len(periods) else 0.0,
        envelope,
        spin_lock,
        delay_s=round(max(next(excitations, blocks[-1]).start_s - end_s, 0), 7),
        recovery_s=round(first.start_s - blocks[0].start_s, 7),
    )
    spoilers = sum(b.has_gradient and first.start_s < b.start_s < last.start_s for b in blocks)
    return _Frame(pulses, saturation, spoilers > 0)


@lru_cache(16)
def _envelope(shape: bytes) -> tuple[float, ...]:
    """Return a pulse's amplitudes in few steps, or NaN if its phase is modulated."""
    samples: NDArray[np.complex128] = np.frombuffer(shape, np.complex128)
    if np.abs(samples - samples[0]).max() < 1e-3:
        return (1.0,)
    if np.abs(samples.imag).max() > 0.02:
        return (math.nan,)
    edges = np.linspace(0, len(samples), min(len(samples), _ENVELOPE_SAMPLES) + 1)
    area = np.interp(edges, np.arange(len(samples) + 1), np.r_[0, samples.real.cumsum()])
    return tuple((np.diff(area) / np.diff(edges)).round(5).tolist())


def _common(frames: list[_Frame]) -> Saturation:
    """Return the one saturation that all frames of a level have."""
    # A spin lock's tips change with the offset, and the first frame may follow a longer wait.
    first = next((f.saturation for f in frames if f.saturation.spin_lock), frames[0].saturation)
    if math.isnan(first.envelope[0]):
        raise InputError(f"its saturation pulses sweep their frequency or phase. {_REMEDY}")
    for other in (frame.saturation for frame in frames):
        alike = (other.n_pulses, other.envelope) == (first.n_pulses, first.envelope)
        if not (alike and math.isclose(other.duration_s, first.duration_s, rel_tol=0.01)):
            raise InputError(
                f"one B1 level has both {first} and {other}. Fit frames that share their timing."
            )
    recovery_s = statistics.median(frame.saturation.recovery_s or 0 for frame in frames)
    common = replace(first, slip_s=_slip_s(frames, first), recovery_s=recovery_s)
    return common.joined()


def _slip_s(frames: list[_Frame], saturation: Saturation) -> float | None:
    """Return `Saturation.slip_s`. Phases that follow no rule spoil like gradients."""
    if saturation.n_pulses == 1 or saturation.spin_lock or any(frame.spoiled for frame in frames):
        return None
    hz = np.array([frame.pulses[0].hz for frame in frames])[:, None]
    steps = np.diff([[pulse.phase for pulse in frame.pulses] for frame in frames])
    # Pulseq-CEST goes on where a pulse has ended. Others follow the clock, or start anew. The
    # search around each allows for zeros at a pulse's ends, which files count in different ways.
    for rule_s in (0.0, saturation.gap_s, -saturation.pulse_s):
        for extra_us in sorted(range(-150, 151), key=abs):
            slip_s = rule_s + extra_us * 1e-6
            error = steps[:, :3] - 2 * math.pi * hz * (saturation.pulse_s + slip_s)
            if np.abs(np.angle(np.exp(1j * error))).max() < _SAME_PHASE:
                return slip_s
    return None
