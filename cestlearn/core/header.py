"""What a file says about its acquisition."""

from dataclasses import dataclass, fields, replace
from math import isclose
from typing import Self

M0_LISTED_PPM = -300.0
"""The offset at which a frame is listed that was acquired without saturation."""
SAME_FREQUENCY = 0.01
"""Frequencies that differ by less than this share are those of one field strength."""


def train_length_s(
    n_pulses: float | None, pulse_s: float | None, gap_s: float | None
) -> float | None:
    """Return the length of a pulse train with its gaps, or None if a value is missing."""
    if not (n_pulses and pulse_s) or (gap_s is None and n_pulses > 1):
        return None
    return round(n_pulses * pulse_s + (n_pulses - 1) * (gap_s or 0), 9)


@dataclass(frozen=True)
class Level:
    """One of the B1 levels that a single series runs through."""

    b1_ut: float
    peak_b1_ut: float
    frames: tuple[int, ...]
    """Its frames with their M0, counted from 0."""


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
    suits_any_field: bool | None = None
    """True for a sequence file that leaves it to the scanner to convert its offsets to Hz."""
    b1_ut: float | None = None
    """The nominal B1 of the saturation."""
    peak_b1_ut: float | None = None
    levels: tuple[Level, ...] = ()
    """The B1 levels, if a sequence has several. Then `offsets` lists the frames of all."""
    pulse_s: float | None = None
    saturation_s: float | None = None
    """The time from the start of the first saturation pulse to the end of the last."""
    recovery_s: float | None = None
    m0_recovery_s: float | None = None
    frame_s: float | None = None
    """The time from one frame to the next, with the readout."""
    value_unit: str | None = None
    """The unit of a map's values in lower case, such as "hz" or "ms", if its file states it."""
    simulated: bool | None = None
    """True for a series from the simulator."""

    def over(self, other: Self) -> Self:
        """Return this header, with the values of `other` wherever it has none."""
        own = {field.name: value for field in fields(self) if (value := getattr(self, field.name))}
        if self.offsets:
            of_list = ("offset_unit", "m0_frames", "design_frequency_mhz", "suits_any_field")
            own |= {name: getattr(self, name) for name in of_list}
        return replace(other, **own)

    @property
    def played_per_listed(self) -> float:
        """The factor on the listed offsets if the scanner played their sequence file unchanged."""
        design, scanner = self.design_frequency_mhz, self.frequency_mhz
        if self.suits_any_field or not (design and scanner):
            return 1
        return 1 if isclose(design, scanner, rel_tol=SAME_FREQUENCY) else design / scanner

    @property
    def m0_frame_s(self) -> float | None:
        """The time of an M0 frame, if the frame time and M0's longer recovery are known."""
        if self.frame_s is None or self.m0_recovery_s is None:
            return None
        return max(self.frame_s + self.m0_recovery_s - (self.recovery_s or 0), 0) or None
