"""The timing and shape of a saturation: continuous wave, or a train of equal pulses."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

B1_MEASURES = ("peak", "mean", "rms")
_ANY_OFFSET_PPM = 10.0
_NO_GAP = 1e-4
_LONG_PULSE_S = 0.5
"""After this long, only the slow modes of the Bloch-McConnell equations are left."""


@dataclass(frozen=True)
class Saturation:
    """What happens between two readouts. All times are in seconds."""

    pulse_s: float
    n_pulses: int = 1
    gap_s: float = 0.0
    envelope: tuple[float, ...] = (1.0,)
    """A pulse's amplitude in equal steps of time, as a share of its peak."""
    spin_lock: bool = False
    """Whether each pulse is framed by tips into the effective field and back."""
    slip_s: float | None = None
    """From a pulse's end to the next one's start, the RF phase advances by 2π × offset × `slip_s`.
    None means that no transverse magnetisation outlives a gap, as with spoilers."""
    delay_s: float = 0.0
    """From the end of the last pulse to the readout."""
    recovery_s: float | None = None
    """From a readout to the next saturation. None means full recovery."""
    m0_recovery_s: float | None = None
    """The same before the M0 frame. None means `recovery_s`."""
    m0_ppm: float | None = None
    """The offset at which the M0 frame is saturated, or None if it has no pulses."""
    strict: bool = False
    """Whether to follow the ringing of continuous wave, and to step finely through shapes."""

    def __str__(self) -> str:
        if self.is_continuous:
            return f"{self.pulse_s:.3g} s of continuous wave"
        kind = "spin-lock" if self.spin_lock else "shaped" if self.is_shaped else "block"
        if self.n_pulses == 1:
            return f"one {kind} pulse of {1000 * self.pulse_s:.4g} ms"
        return (
            f"{self.n_pulses} {kind} pulses of {1000 * self.pulse_s:.4g} ms with gaps of "
            f"{1000 * self.gap_s:.3g} ms"
        )

    @property
    def is_shaped(self) -> bool:
        """Whether the amplitude changes within a pulse."""
        return len(self.envelope) > 1

    @property
    def is_continuous(self) -> bool:
        """Whether this is one long block pulse, which the slow modes describe."""
        is_block = self.n_pulses == 1 and not self.is_shaped
        return is_block and self.pulse_s >= _LONG_PULSE_S and not self.strict

    @property
    def duration_s(self) -> float:
        """The time from the first pulse's start to the last one's end."""
        return self.n_pulses * (self.pulse_s + self.gap_s) - self.gap_s

    @property
    def m0_frame(self) -> tuple[float, float, float]:
        """The M0 frame's offset in ppm, its share of the level's B1, and its recovery time."""
        recovery_s = self.m0_recovery_s or self.recovery_s or 0.0
        if self.m0_ppm is not None:
            return self.m0_ppm, 1.0, recovery_s
        # Pulses without amplitude stand in for the last part of the recovery.
        return _ANY_OFFSET_PPM, 0.0, recovery_s - self.duration_s

    def joined(self) -> "Saturation":
        """Return block pulses that follow without a break as one, and others as they are."""
        unbroken = self.gap_s <= _NO_GAP * self.pulse_s and self.slip_s is not None
        if self.is_shaped or self.spin_lock or not unbroken or abs(self.slip_s or 0) > self.gap_s:
            return self
        return replace(self, pulse_s=self.duration_s, n_pulses=1, gap_s=0.0, slip_s=None)

    def share_of_peak(self, measure: str) -> float:
        """Return one of `B1_MEASURES` over the peak B1.

        As in Pulseq-CEST, the mean is over one pulse, and the RMS over a pulse and its gap.
        """
        duty_cycle = self.pulse_s / (self.pulse_s + self.gap_s)
        return {
            "peak": 1.0,
            "mean": float(np.mean(self.envelope)),
            "rms": math.sqrt(duty_cycle * np.mean(np.square(self.envelope))),
        }[measure]


@dataclass(frozen=True)
class StatedSaturation:
    """What a pool file says about the saturation. It goes before what the scan's files say."""

    sequence: Path | None = None
    """A Pulseq file that has the pulses."""
    b1_is: str | None = None
    """Which of `B1_MEASURES` the nominal B1 of shaped pulses is."""
    train: Saturation | None = None
    """The pulses, if they are given as numbers."""
    timing: tuple[tuple[str, float | None], ...] = ()
    """Values for the fields of `Saturation` that concern the readout and the M0 frame."""
