"""Offsets and timing from the definitions of a Pulseq-CEST `.seq` file.

pypulseq rebuilds every block, which takes minutes for a pulse train. Three sections suffice here.
"""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from cestlearn.core.errors import InputError, about
from cestlearn.core.header import M0_LISTED_PPM, Header, train_length_s
from cestlearn.io.pulseq_levels import Pulse, split_levels
from cestlearn.io.sources import parsing
from cestlearn.io.text import read_text
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT

MAX_SEQUENCE_BYTES = 200_000_000
_B1_KEYS = ("b1", "b1pa", "b1cwpe", "b1rms")
_Rows = list[list[str]]


def read_sections(path: Path) -> dict[str, _Rows]:
    """Read the rows of each section, such as "[RF]", as words. A missing section has no rows."""
    sections: dict[str, _Rows] = defaultdict(list)
    rows: _Rows = []
    for line in map(str.strip, read_text(path, MAX_SEQUENCE_BYTES).splitlines()):
        if line.startswith("["):
            rows = sections[line]
        elif line and not line.startswith("#"):
            rows.append(line.split())
    return sections


def read_pulseq(path: Path) -> Header:
    """Read the offsets, the M0 frames, the B1 levels and the timing of a sequence file."""
    sections = read_sections(path)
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
        pulses, hz_per_ppm = _saturation(sections["[RF]"], blocks, offsets, m0_offset)
        readouts = _before_each_readout(blocks, pulses)
        # Early Pulseq-CEST files start with an unsaturated frame that their list leaves out.
        starts_with_m0 = definitions.get("run_m0_scan", [])[:1] in (["1"], ["True"], ["true"])
        if starts_with_m0 and offsets[0] != m0_offset and len(readouts) != len(offsets):
            m0_offset = m0_offset or M0_LISTED_PPM
            offsets = (m0_offset, *offsets)
        stated_b1 = [list(map(float, definitions[key])) for key in _B1_KEYS if key in definitions]
        with about(path):
            offsets, levels = split_levels(readouts, offsets, m0_offset, stated_b1)
        stated_mhz, in_ppm = number("freq"), 0 < hz_per_ppm < 1.5
        if hz_per_ppm > 1.5 and not math.isclose(hz_per_ppm, stated_mhz or 0, rel_tol=1e-3):
            stated_mhz = round(hz_per_ppm, 3)
        peak_b1_ut = max((pulse.b1_ut for played in readouts for pulse in played), default=0)
        return Header(
            offsets,
            "ppm",
            m0_frames=tuple(n for n, w in enumerate(offsets, 1) if m0_offset and w == m0_offset),
            design_frequency_mhz=stated_mhz,
            suits_any_field=in_ppm or None,
            peak_b1_ut=None if levels else peak_b1_ut or number("b1", "b1rms"),
            levels=levels,
            pulse_s=number("tp"),
            saturation_s=number("tsat")
            or train_length_s(number("n_pulses"), number("tp"), number("td")),
            recovery_s=number("trec"),
            m0_recovery_s=number("trec_m0"),
        )


def _saturation(
    pulses: _Rows, blocks: _Rows, offsets: tuple[float, ...], m0_offset: float | None
) -> tuple[dict[str, Pulse], float]:
    """Return the saturation pulses by their IDs, and their Hz per ppm, or 0 if that is unknown.

    The definitions of B1 and frequency are often from another sequence, so the pulses count.
    The saturation's frequencies follow the listed offsets. The slices' may do so by chance, but
    their pulses come with a gradient.
    """
    unselective = {block[2] for block in blocks if block[3:6] == ["0"] * 3}
    groups: dict[tuple[float, str], dict[str, float]] = defaultdict(dict)
    for row in pulses:
        ppm, hz = (row[7], row[9]) if len(row) > 9 else ("0", row[-2])  # Version 1.5 has both.
        groups[abs(float(row[1])), row[2]][row[0]] = float(ppm) + float(hz)
    played = {key: np.unique(list(group.values())) for key, group in groups.items()}
    lists = (np.unique(offsets), np.unique([w for w in offsets if w != m0_offset]))
    scales = {key: s for key in groups for listed in lists if (s := _scale(played[key], listed))}
    plain = [key for key, group in groups.items() if unselective & group.keys()]
    plain.sort(key=lambda key: -len(played[key]))
    chosen = [key for key in plain if key in scales] or list(scales) or plain[:1]
    if not chosen:
        return {}, 0
    # A B1 level may have only some of the listed offsets.
    alike = [key for key in plain if key[1] == chosen[0][1] and len(played[key]) > 2]
    together = np.unique([hz for key in alike for hz in played[key]])
    scale = scales.get(chosen[0]) or max(_scale(together, listed) or 0 for listed in lists)
    if scale:
        chosen += [
            key
            for key in alike
            if np.isclose(played[key][:, None] / scale, lists[0], 1e-3, 0.01).any(axis=1).all()
        ]
    saturation = {
        number: Pulse(key[0] / GAMMA_HZ_PER_UT, frequency / scale if scale else math.nan)
        for key in chosen
        for number, frequency in groups[key].items()
    }
    return saturation, scale


def _scale(played: np.ndarray, listed: np.ndarray) -> float | None:
    """Return the factor from sorted offsets to sorted frequencies, if there is one."""
    if len(played) != len(listed) or len(listed) < 2:
        return None
    scale = float(played @ listed / (listed @ listed))
    return scale if np.allclose(played, scale * listed, rtol=1e-3, atol=scale / 100) else None


def _before_each_readout(blocks: _Rows, pulses: dict[str, Pulse]) -> list[set[Pulse]]:
    """Return for each readout the saturation pulses that were played since the one before."""
    readouts: list[set[Pulse]] = [set()]
    for block in blocks:
        if block[2] in pulses:
            readouts[-1].add(pulses[block[2]])
        if block[6] != "0":
            readouts.append(set())
    return readouts if readouts[-1] else readouts[:-1]
