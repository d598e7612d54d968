"""Bruker scans, Pulseq files, sidecars and repeats, and the commands `inspect` and `convert`."""

import json
from pathlib import Path

import numpy as np
import pypulseq
import pytest
import scipy.io

from cestlearn import InputError, load_model
from cestlearn.io.arrays import read_array
from cestlearn.io.offsets import read_offset_source, read_offsets
from cestlearn.io.series import read_stack
from cestlearn.settings.scans import Reading
from references.scanners import FREQUENCY_MHZ, IDENTIFIERS, OBLIQUE, DicomWriter, write_bruker
from references.scans import (
    FRAME_OFFSETS,
    contents,
    load,
    raw_images,
    read_rows,
    save,
    save_offsets,
)

pytestmark = pytest.mark.usefixtures("without_figures", "small_samples")
HZ = FRAME_OFFSETS * FREQUENCY_MHZ
REPEATS = [raw_images(seed=seed) for seed in (0, 10, 20)]


@pytest.fixture
def amide(run):
    def fit(*arguments):
        run("fit", *arguments, "--out", "maps", "--overwrite")
        return load("maps/amide_amplitude.nii.gz")

    return fit


@pytest.fixture
def plain(amide):
    """The map of images, from NIfTI and a list."""
    return lambda images: amide(save("plain.nii", images), "--offsets", save_offsets("w.txt"))


def assert_same(first, second):
    assert np.isfinite(second).all()
    np.testing.assert_allclose(first, second, atol=2e-4)


@pytest.mark.parametrize(
    "method",
    [
        {"PVM_MagTransFL": HZ},
        {"SatFreqList": HZ, "PVM_MagTransFL": [0]},
        {"PVM_ppgFreqList1": HZ, "PVM_MagTransOnOff": "Off", "PVM_MagTransFL": [1, 2]},
        {"PVM_SatTransFreqValues": HZ, "PVM_SatTransFreqUnit": "unit_hz"},
        {"PVM_SatTransFreqValues": FRAME_OFFSETS, "PVM_SatTransFreqUnit": "unit_ppm"},
    ],
)
def test_bruker_scans_bring_their_offsets(method):
    write_bruker("7", REPEATS[0], method)
    for source in ("7", "7/pdata/1", "7/pdata/1/2dseq", "7/method"):
        array = read_array(source)
        np.testing.assert_allclose(array.values, REPEATS[0], rtol=1e-5)
        np.testing.assert_allclose(array.placement.affine, OBLIQUE, atol=1e-6)
        np.testing.assert_allclose(read_offsets(source), FRAME_OFFSETS)


def test_bruker_lists_that_disagree_need_a_key(amide, plain, refusal):
    write_bruker("study/7", REPEATS[0], {"SatFreqList": HZ[::-1], "PVM_MagTransFL": HZ})
    assert "method:Key" in refusal("fit", "study/7", "--out", "maps")
    assert "study with the scans 7" in refusal("inspect", "study")
    assert "Did you mean 'SatFreqList'" in refusal(
        "convert", "study/7", "--offsets=study/7/method:SatFreq", "--out=c"
    )
    assert_same(amide("study/7", "--offsets", "study/7/method:PVM_MagTransFL"), plain(REPEATS[0]))


@pytest.mark.parametrize(
    "keys",
    [
        "PVM_MagTransOnOff PVM_MagTransPulsNumb PVM_MagTransPulse1 PVM_MagTransInterDelay",
        "PVM_SatTransOnOff PVM_SatTransNPulses PVM_SatTransPulse PVM_SatTransInterPulseDelay",
    ],
)
def test_bruker_scans_bring_their_saturation_time(keys):
    values = ("On", 20, "(100, 12.8, 90, No, 3, 1280, 1, 1, 0, 50, 0.03, <bp.exc>)", 5)
    header = read_array(
        write_bruker("7", REPEATS[0], dict(zip(keys.split(), values, strict=True)))
    ).header
    assert (header.pulse_s, header.saturation_s) == (0.1, 2.095)


def test_a_bruker_field_map_brings_its_unit():
    write_bruker("7", REPEATS[0][..., :1], {}, VisuCoreDataUnits="( 1, 65 )\n<Hz>")
    assert read_array("7").header.value_unit == "hz"


def test_a_bruker_header_past_the_limit_is_refused():
    write_bruker("7", REPEATS[0], {}, VisuCoreSize=[50_000, 50_000])
    with pytest.raises(InputError, match="past the limit"):
        read_array("7")


def test_a_sequence_that_pypulseq_wrote():
    sequence = pypulseq.Sequence()
    for offset in (-100, -1, 0.5):
        flip = 2 * np.pi * 3.7 * 42.577 * 0.005
        sequence.add_block(
            pypulseq.make_block_pulse(flip, duration=0.005, freq_offset=128 * offset)
        )
    for phase in range(8):  # A readout with RF spoiling.
        sequence.add_block(pypulseq.make_block_pulse(0.1, duration=0.001, phase_offset=phase / 2))
    stated = {"offsets_ppm": [-100, -1, 0.5], "M0_offset": -100, "tp": 0.005, "B1": 1.78, "Trec": 3}
    for key, value in stated.items():
        sequence.set_definition(key, value)
    sequence.write("a.seq")
    header = read_offset_source("a.seq", "hz")
    assert (header.offsets, header.offset_unit, header.m0_frames) == ((-100, -1, 0.5), "ppm", (1,))
    assert (header.pulse_s, header.recovery_s) == (0.005, 3)
    assert header.peak_b1_ut == pytest.approx(3.7, rel=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        FRAME_OFFSETS.tolist(),
        {"offsets_ppm": FRAME_OFFSETS.tolist(), "PatientName": "x"},
        {"OffsetsHz": HZ.tolist(), "ImagingFrequency": FREQUENCY_MHZ},
        {"offsets": HZ.tolist(), "unit": "Hz", "frequency_mhz": FREQUENCY_MHZ},
        {"WipMemBlock": f"l:|{'|'.join(map(str, HZ))}|d:", "ImagingFrequency": FREQUENCY_MHZ},
    ],
)
def test_sidecars(content):
    Path("scan.json").write_text(json.dumps(content))
    np.testing.assert_allclose(read_offsets("scan.json"), FRAME_OFFSETS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"offsets_ppm": [1, 2,]}', "not valid JSON"),
        ('{"offsets_ppm": [1, null]}', "offsets_ppm: Input should be a valid number"),
        ('{"frequencies": [1, 2]}', "key must be offsets_ppm"),
        ('{"cestlearn_sidecar": 2}', "Upgrade"),
    ],
)
def test_doubtful_sidecars_are_refused(text, message):
    Path("scan.json").write_text(text)
    with pytest.raises(InputError, match=f"scan.json.*{message}"):
        read_offsets("scan.json")


def test_inspect_names_flags_that_contradict_a_header(run):
    save("scan.nii", REPEATS[0])
    header = {"offsets_ppm": (-FRAME_OFFSETS).tolist(), "frequency_mhz": 123.2}
    Path("scan.json").write_text(json.dumps(header))
    listed = ("inspect", "scan.nii", "--offsets", save_offsets("w.txt"))
    assert "header lists other offsets" in run(*listed)
    assert "header says 123.2" in run(*listed, "--frequency-mhz=128")
    assert "Nothing is missing" in run(*listed, "--frequency-mhz=128", "--override-header")


def test_numpy_archives(amide, plain):
    np.savez_compressed("all.npz", z=REPEATS[0], w=FRAME_OFFSETS, note=np.array([{}]))
    np.savez("one.npz", REPEATS[0])
    assert_same(amide("all.npz:z", "--offsets", "all.npz:w"), plain(REPEATS[0]))
    assert read_array("one.npz").values.shape == REPEATS[0].shape
    for source, message in (("all.npz", "several arrays"), ("all.npz:note", "not an array")):
        with pytest.raises(InputError, match=message):
            read_array(source)


@pytest.mark.parametrize("stack", [np.stack, np.concatenate])
def test_repeats_as_the_user_chooses(stack, run, refusal, amide, plain):
    scipy.io.savemat("t.mat", {"z": stack(REPEATS, axis=-1)})
    files = ("t.mat", "--offsets", save_offsets("w.txt"))
    assert "--repeats average" in refusal("fit", *files, "--out", "x")
    assert "no repeat 4" in refusal("fit", *files, "--repeats", 4, "--out", "x")
    assert_same(amide(*files, "--repeats", "average"), plain(np.mean(REPEATS, axis=0)))
    assert_same(amide(*files, "--repeats", "1", "3"), plain(np.mean(REPEATS[::2], axis=0)))
    run("fit", *files, "--repeats", "each", "--out", "each")
    assert_same(load("each/t_repeat_2/amide_amplitude.nii.gz"), plain(REPEATS[1]))


def test_each_repeat_has_its_own_m0(amide, plain):
    scipy.io.savemat(
        "t.mat", {"z": np.stack(REPEATS, -1)[..., 1:, :], "m0": np.stack(REPEATS, -1)[..., 0, :]}
    )
    files = ("t.mat:z", "--m0", "t.mat:m0", "--offsets", save_offsets("z.txt", FRAME_OFFSETS[1:]))
    assert_same(amide(*files, "--repeats", 2), plain(REPEATS[1]))


def test_offsets_that_repeat_in_place_are_not_taken_for_whole_repeats(refusal):
    files = (save("t.nii", REPEATS[0].repeat(2, axis=3)), "--offsets", save_offsets("w.txt"))
    assert "List one offset for each frame" in refusal(
        "fit", *files, "--repeats=average", "--out=x"
    )


def test_repeats_may_differ_in_their_signal():
    images = np.concatenate([gain * REPEATS[0] for gain in (1, 0.4, 1.6)], axis=-1)
    files = (save("scan.nii", images), save_offsets("w.txt"))
    assert read_stack(*files, Reading()).n_repeats == 3


def test_a_table_of_scanner_files_trains_with_their_timing(run, refusal):
    write_bruker("b", np.concatenate(REPEATS, axis=3), {"SatFreqList": HZ})
    DicomWriter("d, é=1", raw_images(seed=5)).classic()
    save_offsets("w.txt")
    Path("a=1, ü.csv").write_text(
        "subject;images;offsets;repeats\n007;d, é=1;w.txt\nb;b;;2-3\n", "utf-8"
    )
    train = ("train", "data=study", "data.table=a=1, ü.csv", "cache=null", "split=none")
    assert "both trained on" in refusal(*train, "data.repeats=each", "out=x")
    run(*train, "model.max_seconds=120", "out=run=1,2 ü")
    card = load_model("run=1,2 ü").card
    assert card.n_training_subjects == 2 and card.schedule.frame_s == 6
    assert float(read_rows(Path("run=1,2 ü/scan_time.csv"))[0]["seconds"]) <= 120


def test_converted_scans_need_no_flags(run, amide):
    offsets = np.array([-100 * FREQUENCY_MHZ, *HZ[1:]])
    for name, b1_ut, images in (("low", 0.6, REPEATS[0]), ("high", 0.9, REPEATS[0] * 0.99)):
        power = {"PVM_MagTransOnOff": "On", "PVM_MagTransPower": b1_ut, "SatFreqList": offsets}
        write_bruker(name, np.concatenate([images, REPEATS[1]], axis=3), power)
    flags = ("--m0-frames", 1, "--repeats", 1)
    run("convert", "high", "low", *flags, "--out", "c")
    assert_same(amide("c/cest_1.nii.gz", "c/cest_2.nii.gz"), amide("low", "high", *flags))
    assert json.loads(Path("c/cest_2.json").read_text())["b1_ut"] == 0.9
    written = b"".join(contents("c").values()).decode("latin-1")
    assert not [word for word in IDENTIFIERS if word in written]


def test_convert_brings_repeats_in_line_before_it_averages_them(run):
    x, y = np.mgrid[-16:16, -16:16]
    spectrum = REPEATS[0][0, 0, 0] / REPEATS[0][0, 0, 0, 0]
    head = 900 / (1 + np.exp(np.hypot(x, 1.3 * y) - 9)) * (1 + 0.3 * np.sin(x / 2) * np.cos(y / 3))
    still = head[..., None, None] * spectrum
    scan = save("scan.nii", np.concatenate([still, np.roll(still, 3, axis=0)], axis=-1))
    run("convert", scan, "--offsets", save_offsets("w.txt"), "--repeats=average", "--out=c")
    np.testing.assert_allclose(load("c/cest.nii.gz"), still, atol=20)


def test_convert_keeps_a_separate_m0_and_takes_a_lone_map(run, amide, plain):
    np.savez("a.npz", z=REPEATS[0][..., 1:], m0=REPEATS[0][..., 0], w=HZ[1:])
    hz = ("--offset-unit", "hz", "--frequency-mhz", FREQUENCY_MHZ)
    run("convert", "a.npz:z", "--m0", "a.npz:m0", "--offsets", "a.npz:w", *hz, "--out", "c")
    assert_same(amide("c/cest.nii.gz"), plain(REPEATS[0]))
    DicomWriter("map", REPEATS[0][..., :1]).classic()
    run("convert", "map", "--out", "m")
    assert load("m/image.nii.gz").shape == (6, 5, 2)


def test_inspect_says_what_it_understood_and_what_is_missing(run):
    DicomWriter("scan", raw_images(noise=0.01)).classic()
    printed = run("inspect", "scan")
    assert "6 × 5 × 2, voxels of 1.5 × 2 × 4 mm" in printed and "6.98 T" in printed
    assert "Missing: scan: the offsets are not in the images" in printed
    printed = run("inspect", "scan", "--offsets", save_offsets("w.txt"))
    assert "Nothing is missing" in printed and "0.00 ppm  0.0" in printed
    assert 0.85 < float(printed.split("noise")[1].split("%")[0]) < 1.15
    raw = save("raw.nii", raw_images()[..., 1:])
    printed = run("inspect", raw, "--offsets", save_offsets("z.txt", FRAME_OFFSETS[1:]))
    assert "Missing: raw.nii with z.txt: the data look raw" in printed


def test_a_voxel_that_one_repeat_lacks_is_not_averaged(amide):
    repeats = np.stack(REPEATS, axis=-1)
    repeats[0, :, :, :, 1] = 0
    np.save("t.npy", repeats)
    found = amide("t.npy", "--offsets", save_offsets("w.txt"), "--repeats", "average")
    assert np.isnan(found[0]).all() and np.isfinite(found[1:]).all()


def test_another_tools_json_does_no_harm_and_offsets_may_name_m0(amide, plain):
    Path("z.json").write_text('{"Units": "arbitrary"}')
    named = {
        "offsets_ppm": FRAME_OFFSETS[1:].tolist(),
        "m0_file": save("m0.nii", REPEATS[0][..., 0]),
    }
    Path("w.json").write_text(json.dumps(named))
    assert_same(amide(save("z.nii", REPEATS[0][..., 1:]), "--offsets=w.json"), plain(REPEATS[0]))
