"""What a file says about its acquisition."""

from dataclasses import dataclass, fields, replace
from typing import Self

M0_LISTED_PPM = -300.0
"""The offset at which a frame is listed that was acquired without saturation."""


def train_length_s(
    n_pulses: float | None, pulse_s: float | None, gap_s: float | None
) -> float | None:
    """Return the length of a pulse train with its gaps, or None if a value is missing."""
    if not (n_pulses and pulse_s) or (gap_s is None and n_pulses > 1):
        return None
    return round(n_pulses * pulse_s + (n_pulses - 1) * (gap_s or 0), 9)


@dataclass(frozen=True)
class Header:
    """The offsets, field and timing of a series. It holds only numbers, so no name can leak."""

    offsets: tuple[float, ...] = ()
    offset_unit: str | None = None
    """Either "ppm" or "hz", if the file says which."""
    m0_frames: tuple[int, ...] = ()
    """The frames that the file names as M0, counted from 1."""
    frequency_mhz: float | None = None
    """The scanner's frequency."""
    design_frequency_mhz: float | None = None
    """The frequency that a sequence file was made for, which need not be the scanner's."""
    b1_ut: float | None = None
    """The nominal B1 of the saturation."""
    peak_b1_ut: float | None = None
    pulse_s: float | None = None
    saturation_s: float | None = None
    """The time from the start of the first saturation pulse to the end of the last."""
    recovery_s: float | None = None
    m0_recovery_s: float | None = None
    frame_s: float | None = None
    """The time from one frame to the next, with the readout."""
    simulated: bool | None = None
    """True for a series from the simulator."""

    def over(self, other: Self) -> Self:
        """Return this header, with the values of `other` wherever it has none."""
        own = {field.name: value for field in fields(self) if (value := getattr(self, field.name))}
        if self.offsets:
            own |= {"offset_unit": self.offset_unit, "m0_frames": self.m0_frames}
        return replace(other, **own)

    @property
    def m0_frame_s(self) -> float | None:
        """The time of an M0 frame, if the frame time and M0's longer recovery are known."""
        if self.frame_s is None or self.m0_recovery_s is None:
            return None
        return max(self.frame_s + self.m0_recovery_s - (self.recovery_s or 0), 0) or None
