"""Pulseq files that were made for another frequency, or that have several B1 levels."""

from pathlib import Path

import numpy as np
import pytest

from cestlearn import InputError, fit_scan, load_scan
from cestlearn.io.pulseq import read_pulseq
from cestlearn.preprocessing.wasabi import Pulse
from references.scans import FRAME_OFFSETS, OFFSETS, TYPICAL, load, save
from references.scipy_fit import lorentzians
from references.wasabi import WASABI_PPM, rotated

pytestmark = pytest.mark.usefixtures("without_figures")
DESIGN_MHZ, SCANNER_MHZ = 127.73, 123.26
LEVELS = (0.5, 1.5, 1.0)


def write_sequence(frames, tip_ut=0, **definitions):
    """Write a frame for each (µT, ppm). At 0 µT it has no pulse, and a spin lock has two."""
    blocks, pulses = [], []
    for b1_ut, ppm in frames:
        for shape, amplitude in enumerate([b1_ut, b1_ut and tip_ut], 1):
            if amplitude:
                pulses.append(f"{42.577 * amplitude:g} {shape} 3 0 0 {DESIGN_MHZ * ppm:g} 0")
                blocks.append(f"500 {len(pulses)} 0 0 0 0 0")
        blocks.append("100 0 0 0 0 1 0")
    lines = ["[DEFINITIONS]"]
    lines += [f"{key} {' '.join(map(str, np.ravel(v)))}" for key, v in definitions.items()]
    for title, rows in (("[BLOCKS]", blocks), ("[RF]", pulses)):
        lines += [title, *(f"{number} {row}" for number, row in enumerate(rows, 1))]
    Path("a.seq").write_text("\n".join(lines))
    return "a.seq"


def images_of(frames, scale=1):
    """Six voxels whose amide amplitude is 0.04 for each µT."""
    z = []
    for b1_ut, ppm in frames:
        pools = np.where(np.arange(16) == 4, 0.04 * b1_ut, TYPICAL)
        z.append(1 if ppm == -300 else lorentzians(pools, np.array([scale * ppm]))[0])
    return np.tile(1000 * np.array(z), (3, 2, 1, 1))


@pytest.mark.parametrize(("unit", "scale"), [("hz", DESIGN_MHZ / SCANNER_MHZ), ("ppm", 1)])
def test_a_sequence_for_another_frequency_needs_the_word_on_how_it_ran(unit, scale, run):
    frames = [(1, ppm) for ppm in FRAME_OFFSETS]
    sequence = write_sequence(frames, offsets_ppm=FRAME_OFFSETS, M0_offset=-300)
    scan = save("scan.nii", images_of(frames, scale))
    run("convert", scan, "--offsets", sequence, "--out=converted")
    for files in ((scan, sequence), ("converted/cest.nii.gz",)):
        with pytest.raises(InputError, match=r"made for 127.73 MHz.*3.63 ppm.*offset_unit='hz'"):
            load_scan(*files, frequency_mhz=SCANNER_MHZ)
        maps = fit_scan(*files, frequency_mhz=SCANNER_MHZ, offset_unit=unit, pools="five_pool_7t")
        np.testing.assert_allclose(maps["amide_center"], 3.5, atol=0.03)


@pytest.mark.parametrize("played_mhz", [DESIGN_MHZ, SCANNER_MHZ])
def test_wasabi_finds_out_how_its_sequence_ran(played_mhz, run):
    frames = [(3.7, ppm) for ppm in WASABI_PPM]
    sequence = write_sequence(frames, offsets_ppm=WASABI_PPM, tp=0.005)
    shift, pulse = np.linspace(-1, 1, 24).reshape(6, 4, 1), Pulse(3.7, 0.005, SCANNER_MHZ)
    z = rotated(shift, 1 + shift / 5, pulse, WASABI_PPM * played_mhz / SCANNER_MHZ)
    scan = (save("wasabi.nii", 900 * z), "--offsets", sequence, "--frequency-mhz", SCANNER_MHZ)
    unit = "Hz" if played_mhz == DESIGN_MHZ else "ppm"
    assert f"offsets in {unit} fit" in run("wasabi", *scan, "--out=fields")
    np.testing.assert_allclose(load("fields/b0_shift.nii.gz"), shift, atol=1e-3)
    np.testing.assert_allclose(load("fields/b1_map.nii.gz"), 1 + shift / 5, atol=1e-3)


ORDERS = {
    "level by level": [(b1, ppm) for b1 in LEVELS for ppm in FRAME_OFFSETS],
    "interleaved": [(b1, ppm) for ppm in FRAME_OFFSETS for b1 in LEVELS],
    "one M0 without pulses": [(0, -300), *((b1, ppm) for b1 in LEVELS for ppm in OFFSETS)],
    "fewer offsets at one level": [
        (b1, ppm) for b1 in LEVELS for ppm in FRAME_OFFSETS[:: 2 if b1 == 1 else 1]
    ],
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("lists_all", "tip_ut"), [(False, 0), (True, 5)])
def test_the_b1_levels_of_one_sequence_become_series(order, lists_all, tip_ut):
    frames = ORDERS[order]
    listed = [ppm for _, ppm in frames] if lists_all else FRAME_OFFSETS
    sequence = write_sequence(frames, tip_ut, offsets_ppm=listed, M0_offset=-300)
    scan = load_scan(images_of(frames), sequence)
    assert [series.b1_ut for series in scan.series] == sorted(LEVELS)
    for level, b1_ut in enumerate(sorted(LEVELS)):
        z, offsets = scan.z_spectra(level)
        assert len(offsets) == len({ppm for b1, ppm in frames if b1 == b1_ut and ppm != -300})
        np.testing.assert_allclose(z, images_of([(b1_ut, w) for w in offsets]) / 1000, atol=1e-5)


def test_levels_have_their_stated_b1_and_one_can_be_chosen():
    frames = ORDERS["level by level"]
    keys = {"offsets_ppm": FRAME_OFFSETS, "M0_offset": -300, "B1": 2, "B1pa": [0.25, 0.75, 0.5]}
    levels = read_pulseq(Path(write_sequence(frames, **keys))).levels
    assert [level.b1_ut for level in levels] == [0.25, 0.5, 0.75]
    twice = np.tile(images_of(frames), 2)
    maps = fit_scan(twice, "a.seq", b1_ut=0.75, repeats="average", pools="five_pool_7t")
    np.testing.assert_allclose(maps["amide_amplitude"], 0.06, atol=0.003)
    with pytest.raises(InputError, match=r"has the levels 0.25, 0.5 and 0.75 µT"):
        load_scan(twice, "a.seq", b1_ut=2)
