"""Offsets and timing from the definitions of a Pulseq-CEST `.seq` file.

pypulseq rebuilds every block, which takes minutes for a pulse train. Three sections suffice here.
"""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from cestlearn.core.errors import InputError
from cestlearn.core.header import M0_LISTED_PPM, Header, train_length_s
from cestlearn.io.sources import parsing
from cestlearn.io.text import read_text
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT

MAX_SEQUENCE_BYTES = 200_000_000
_SAME_B1 = 0.01
_Rows = list[list[str]]


def read_pulseq(path: Path) -> Header:
    """Read the offsets, the M0 frames, the peak B1 and the timing of a sequence file."""
    sections: dict[str, _Rows] = {"[DEFINITIONS]": [], "[BLOCKS]": [], "[RF]": []}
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
        blocks = sections["[BLOCKS]"]
        amplitudes, played_mhz = _saturation(sections["[RF]"], blocks, offsets, m0_offset)
        levels = _b1_levels_ut(blocks, amplitudes)
        if len(levels) > 1:
            raise InputError(
                f"{path}: it saturates at {len(levels)} B1 levels, with peaks of "
                f"{', '.join(f'{level:.2g}' for level in levels)} µT, which must not be averaged. "
                "List one level's offsets in a text file. Then choose a level with `repeats`, or "
                "give each its own row in a table, with the columns repeats and b1_ut."
            )
        # Early Pulseq-CEST files start with an unsaturated frame that their list leaves out.
        starts_with_m0 = definitions.get("run_m0_scan", [])[:1] in (["1"], ["True"], ["true"])
        n_readouts = sum(block[6] != "0" for block in blocks)
        if starts_with_m0 and offsets[0] != m0_offset and n_readouts != len(offsets):
            m0_offset = m0_offset or M0_LISTED_PPM
            offsets = (m0_offset, *offsets)
        stated_mhz = number("freq")
        if played_mhz and not math.isclose(played_mhz, stated_mhz or 0, rel_tol=1e-3):
            stated_mhz = round(played_mhz, 3)
        return Header(
            offsets,
            "ppm",
            m0_frames=tuple(n for n, w in enumerate(offsets, 1) if m0_offset and w == m0_offset),
            design_frequency_mhz=stated_mhz,
            peak_b1_ut=max(levels, default=0) or number("b1", "b1rms"),
            pulse_s=number("tp"),
            saturation_s=number("tsat")
            or train_length_s(number("n_pulses"), number("tp"), number("td")),
            recovery_s=number("trec"),
            m0_recovery_s=number("trec_m0"),
        )


def _saturation(
    pulses: _Rows, blocks: _Rows, offsets: tuple[float, ...], m0_offset: float | None
) -> tuple[dict[str, float], float | None]:
    """Return the amplitudes in Hz of the saturation pulses by their IDs, and their Hz per ppm.

    The definitions of B1 and frequency are often from another sequence, so the pulses count.
    The saturation's frequencies follow the listed offsets. The slices' may do so by chance, but
    their pulses come with a gradient.
    """
    unselective = {block[2] for block in blocks if block[3:6] == ["0"] * 3}
    groups: dict[tuple[float, str], dict[str, tuple[float, float]]] = defaultdict(dict)
    for row in pulses:
        ppm, hz = (row[7], row[9]) if len(row) > 9 else ("0", row[-2])  # Version 1.5 has both.
        groups[abs(float(row[1])), row[2]][row[0]] = float(ppm), float(hz)
    lists = (np.unique(offsets), np.unique([w for w in offsets if w != m0_offset]))
    scales = {
        key: scale
        for key, group in groups.items()
        for listed in lists
        if (scale := _scale(np.unique([sum(pair) for pair in group.values()]), listed))
    }
    plain = [key for key, group in groups.items() if unselective & group.keys()]
    plain.sort(key=lambda key: -len(set(groups[key].values())))
    chosen = [key for key in plain if key in scales] or list(scales) or plain[:1]
    amplitudes = {pulse: key[0] for key in chosen for pulse in groups[key]}
    # Pulses that are given in ppm have a scale of 1, and suit any scanner.
    return amplitudes, next((scales[key] for key in chosen if scales.get(key, 1) > 1.5), None)


def _scale(played: np.ndarray, listed: np.ndarray) -> float | None:
    """Return the factor from sorted offsets to sorted frequencies, if there is one."""
    if len(played) != len(listed) or len(listed) < 2:
        return None
    scale = float(played @ listed / (listed @ listed))
    return scale if np.allclose(played, scale * listed, rtol=1e-3, atol=scale / 100) else None


def _b1_levels_ut(blocks: _Rows, amplitudes: dict[str, float]) -> list[float]:
    """Return the distinct peaks that the saturation has between two readouts, in their order."""
    peaks = [0.0]
    for block in blocks:
        peaks[-1] = max(peaks[-1], amplitudes.get(block[2], 0) / GAMMA_HZ_PER_UT)
        if block[6] != "0":
            peaks.append(0)
    levels: list[float] = []
    for peak in filter(None, dict.fromkeys(peaks)):
        if not any(math.isclose(peak, level, rel_tol=_SAME_B1) for level in levels):
            levels.append(peak)
    return levels
