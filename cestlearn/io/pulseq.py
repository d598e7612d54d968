"""Offsets and timing from the definitions of a Pulseq-CEST `.seq` file.

pypulseq rebuilds every block, which takes minutes for a pulse train. Two sections are enough here.
"""

import math
from pathlib import Path

from cestlearn.core.errors import InputError
from cestlearn.core.header import Header
from cestlearn.io.sources import parsing
from cestlearn.io.text import read_text
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT

MAX_SEQUENCE_BYTES = 200_000_000


def read_pulseq(path: Path) -> Header:
    """Read the offsets, the M0 frames, the peak B1 and the timing of a sequence file."""
    sections: dict[str, list[list[str]]] = {"[DEFINITIONS]": [], "[RF]": []}
    rows = None
    for line in map(str.strip, read_text(path, MAX_SEQUENCE_BYTES).splitlines()):
        if line.startswith("["):
            rows = sections.get(line)
        elif rows is not None and line and not line.startswith("#"):
            rows.append(line.split())
    definitions = {key.lower(): values for key, *values in sections["[DEFINITIONS]"]}
    if not definitions.get("offsets_ppm"):
        raise InputError(
            f"{path}: its [DEFINITIONS] have no offsets_ppm. List the offsets in a text file."
        )

    def number(*keys: str) -> float | None:
        value = next((float(definitions[key][0]) for key in keys if key in definitions), math.nan)
        return value if math.isfinite(value) else None

    with parsing(path, "a Pulseq file"):
        offsets, m0_offset = tuple(map(float, definitions["offsets_ppm"])), number("m0_offset")
        return Header(
            offsets,
            "ppm",
            m0_frames=tuple(n for n, w in enumerate(offsets, 1) if m0_offset and w == m0_offset),
            design_frequency_mhz=number("freq"),
            peak_b1_ut=_saturation_peak_ut(sections["[RF]"]) or number("b1", "b1rms"),
            pulse_s=number("tp"),
            saturation_s=number("tsat"),
            recovery_s=number("trec"),
            m0_recovery_s=number("trec_m0"),
        )


def _saturation_peak_ut(pulses: list[list[str]]) -> float:
    """Find the saturation's B1 in the pulses, as the B1 keys are often from another sequence.

    Unlike the readout's, the saturation's amplitude occurs at many frequencies.
    """
    frequencies: dict[float, set[tuple[str, ...]]] = {0: set()}
    for row in pulses:
        offset = (row[7], row[9]) if len(row) > 9 else (row[-2],)  # Version 1.5 has two columns.
        frequencies.setdefault(abs(float(row[1])), set()).add(offset)
    return max(frequencies, key=lambda hz: len(frequencies[hz])) / GAMMA_HZ_PER_UT
