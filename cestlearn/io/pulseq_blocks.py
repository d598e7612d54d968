"""The blocks of a Pulseq file on one time axis, for the versions 1.2 to 1.5."""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cestlearn.io.pulseq import read_sections

_MOST_SAMPLES = 100_000_000
_Shape = NDArray[np.float64]


class Pulse(NamedTuple):
    """An RF pulse, without the zeros at its ends."""

    start_s: float
    length_s: float
    peak_hz: float
    hz: float
    """Its offset."""
    phase: float
    shape: bytes
    """Its samples in equal steps as complex128, over the one at its peak."""


class Block(NamedTuple):
    """What happens in one block."""

    start_s: float
    pulse: Pulse | None
    has_gradient: bool
    is_readout: bool


def read_blocks(path: Path, frequency_mhz: float) -> list[Block]:
    """Return a sequence's blocks. `frequency_mhz` converts offsets that are given in ppm."""
    sections = read_sections(path)
    minor = next((int(row[1]) for row in sections["[VERSION]"] if row[0] == "minor"), 4)
    defined = {row[0]: row[1] for row in sections["[DEFINITIONS]"] if len(row) > 1}
    raster_s = float(defined.get("RadiofrequencyRasterTime", 1e-6))
    block_raster_s = float(defined.get("BlockDurationRaster", 1e-5))
    shapes = _packed_shapes(sections["[SHAPES]"])

    @cache
    def waveform(magnitude: str, phase: str, times: str) -> tuple[float, float, float, bytes]:
        """Return a shape's leading zeros and length in seconds, its peak, and its samples."""
        samples = _unpacked(*shapes[magnitude]) * np.exp(2j * math.pi * _unpacked(*shapes[phase]))
        step_s, lead_s = raster_s, 0.0
        if times != "0":
            knots = _unpacked(*shapes[times]) * raster_s
            count = min(max(round(np.ptp(knots) / raster_s), 1), 100_000)
            step_s, lead_s = np.ptp(knots) / count, knots[0]
            samples = np.interp(lead_s + (np.arange(count) + 0.5) * step_s, knots, samples)
        peak = samples[np.abs(samples).argmax()]
        on = np.flatnonzero(np.abs(samples) >= 1e-6 * abs(peak))
        samples = samples[on[0] : on[-1] + 1] / (peak or 1)
        lead_s, length_s = float(lead_s + on[0] * step_s), float(len(samples) * step_s)
        return lead_s, length_s, float(abs(peak)), samples.tobytes()

    pulses, rf_ends_s = {}, {"0": 0.0}
    for number, amplitude, magnitude, phase_shape, *rest in sections["[RF]"]:
        if minor >= 5:
            delay_us, ppm, radians_per_mhz, hz, phase = map(float, rest[2:7])
            hz, phase = hz + ppm * frequency_mhz, phase + radians_per_mhz * frequency_mhz
        else:
            delay_us, hz, phase = map(float, rest[-3:])
        lead_s, length_s, peak, shape = waveform(
            magnitude, phase_shape, rest[0] if minor > 3 else "0"
        )
        rf_ends_s[number] = delay_us * 1e-6 + shapes[magnitude][0] * raster_s
        if peak_hz := abs(float(amplitude)) * peak:
            pulses[number] = Pulse(delay_us * 1e-6 + lead_s, length_s, peak_hz, hz, phase, shape)

    # Before version 1.4, a block lasts as long as its longest event.
    ends_s = {}
    if minor < 4:
        ends_s = {("delay", row[0]): float(row[1]) * 1e-6 for row in sections["[DELAYS]"]}
        for row in sections["[TRAP]"]:
            ends_s["gradient", row[0]] = sum(map(float, row[2:6])) * 1e-6
        for row in sections["[GRADIENTS]"]:
            ends_s["gradient", row[0]] = shapes[row[2]][0] * 1e-5 + float(row[3]) * 1e-6
        for row in sections["[ADC]"]:
            ends_s["adc", row[0]] = float(row[1]) * float(row[2]) * 1e-9 + float(row[3]) * 1e-6

    blocks, now_s = [], 0.0
    for _, duration, rf, *gradients, adc in (row[:7] for row in sections["[BLOCKS]"]):
        pulse = pulses.get(rf)
        pulse = pulse and pulse._replace(start_s=now_s + pulse.start_s)
        blocks.append(Block(now_s, pulse, gradients != ["0"] * 3, adc != "0"))
        if minor < 4:
            events = [("delay", duration), ("adc", adc), *(("gradient", g) for g in gradients)]
            now_s += max(rf_ends_s[rf], *(ends_s.get(event, 0.0) for event in events))
        else:
            now_s += float(duration) * block_raster_s
    return blocks


def _packed_shapes(rows: list[list[str]]) -> dict[str, tuple[int, list[list[str]]]]:
    """Return each shape's number of samples and its rows, by its ID."""
    starts = [index for index, row in enumerate(rows) if row[0] == "shape_id"]
    spans = zip(starts, [*starts[1:], len(rows)], strict=False)
    return {rows[at][1]: (int(rows[at + 1][1]), rows[at + 2 : end]) for at, end in spans}


def _unpacked(count: int, rows: list[list[str]]) -> _Shape:
    """Return a shape's samples. Packed, it lists differences, and a count after two equal ones."""
    packed = [float(row[0]) for row in rows]
    if len(packed) == count:
        return np.array(packed)
    values, repeats, index = [], [], 0
    while index < len(packed):
        is_run = packed[index + 1 : index + 2] == [packed[index]]
        values.append(packed[index])
        repeats.append(2 + round(packed[index + 2]) if is_run else 1)
        index += 3 if is_run else 1
    if sum(repeats) != count or count > _MOST_SAMPLES:
        raise ValueError(f"a shape does not have its {count} samples")
    return np.repeat(values, repeats).cumsum()
