"""`export`, and `predict` on scans that are cut down to what it lists."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import cestlearn
from cestlearn.core.protocol import Conditions
from references.scans import (
    OFFSETS,
    load,
    random_spectra,
    read_rows,
    save,
    save_offsets,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("without_figures", "small_samples", "remembered")

SHUFFLED = np.random.default_rng(0).permutation(OFFSETS)
# Each has its frames, which of them are unsaturated, and how it is read.
LAYOUTS = {
    "m0_at_both_ends": ([-300, *OFFSETS[::-1], -300], [0, 55], {}),
    "interleaved_m0": ([*SHUFFLED[:9], 200, *SHUFFLED[9:30], 200, *SHUFFLED[30:]], [9, 31], {}),
    "repeats": ([-300, *OFFSETS, *OFFSETS[30:45], -300], [0, 70], {}),
    "m0_at_zero": ([0, *OFFSETS, 0], [0, 55], {"m0_frames": [1, 56]}),
    "baseline": ([-300, *OFFSETS, -300], [0, 55], {"normalisation": "baseline"}),
    "m0_file": (OFFSETS, [], {}),
    "normalised": (OFFSETS, [], {}),
}


def train(layout, model="exchange", **selection):
    """Train on one drifting scan, and return its images, its offsets and `predict`'s options.

    Virtual lesions and rowLASSO's steps take time, and have no say in which frames are listed.
    """
    offsets, unsaturated, reading = LAYOUTS[layout]
    offsets, generator = np.array(offsets, dtype=float), np.random.default_rng(1)
    z = random_spectra((12, 10, 5))[..., abs(offsets[:, None] - OFFSETS).argmin(axis=1)]
    z[..., unsaturated] = 1
    m0 = generator.uniform(500, 1500, (12, 10, 5, 1))
    images = z * np.linspace(1, 0.96, len(offsets)) + 0.002 * generator.standard_normal(z.shape)
    images *= 1 if layout == "normalised" else m0
    images[0] = 0  # Background, for the mask to find.
    row = {
        "subject": "a",
        "images": save("full.nii", images),
        "offsets": save_offsets("full.txt", offsets),
    }
    row |= {"m0": save("m0.nii", m0)} if layout == "m0_file" else {}
    write_rows(Path("study.csv"), [row])
    where = {"data": reading, "split": "none", "cache": None, "out": "run"}
    cestlearn.export(
        cestlearn.train("study.csv", model, pathology=0, **where, **selection), "lists"
    )
    return images, offsets, ["--m0=m0.nii"] if layout == "m0_file" else []


def exported_frames(b1_ut=""):
    rows = read_rows(Path("lists/frames.csv"))
    return [int(row["full_scan_frame"]) - 1 for row in rows if row["b1_ut"] == b1_ut]


def short_scan(images, offsets):
    return [
        "predict",
        "run",
        save("short.nii", images),
        "--offsets",
        save_offsets("w.txt", offsets),
        "--out=maps",
        "--overwrite",
    ]


def assert_same_maps(first, second):
    scores = (load(f"{folder}/outlier_score.nii.gz") for folder in (first, second))
    np.testing.assert_allclose(*scores, rtol=1e-3)
    names = [path.name for path in Path(first).glob("*.nii.gz")]
    names = [name for name in names if "_sd." not in name and not name.startswith("outlier")]
    names.remove("m0.nii.gz")  # It is the scan's own image, and no prediction.
    assert len(names) == 18
    for name in names:
        expected = load(f"{first}/{name}")
        np.testing.assert_allclose(load(f"{second}/{name}"), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "selection",
    [
        {"n_inputs": 12, "leave_out": [0]},
        {"n_inputs": 2, "keep": [0, 0.4]},  # Nothing but dark frames.
        {"n_inputs": 3, "keep": [-50, 20, 50]},  # They look like Hz.
    ],
)
def test_a_scan_cut_to_the_exported_frames_gives_the_same_maps(run, layout, selection):
    images, offsets, options = train(layout, **selection)
    if 0.4 in selection.get("keep", ()):  # Frames this dark make no mask.
        options += ["--mask", save("mask.nii", images[..., 0] > 0)]
    frames = exported_frames()
    assert frames == sorted(frames) and len(frames) < 25
    np.testing.assert_array_equal(np.loadtxt("lists/offsets_ppm.txt"), offsets[frames])
    run("predict", "run", "full.nii", "--offsets=full.txt", *options, "--out=full")
    short = save("short.nii", images[..., frames])
    run("predict", "run", short, "--offsets=lists/offsets_ppm.txt", *options, "--out=short")
    assert_same_maps("full", "short")


@pytest.mark.parametrize(
    ("layout", "dropped", "message"),
    [
        ("m0_at_both_ends", 3.5, "lacks these inputs: 3.5 ppm."),
        ("m0_at_both_ends", -300, "lacks the M0 frames at -300 ppm."),
        ("baseline", 100, "lacks these inputs: 100 ppm."),
        ("m0_at_zero", 0, "lacks the M0 frames at 0 ppm."),
    ],
)
def test_a_missing_frame_is_named(run, refusal, layout, dropped, message):
    images, offsets, _ = train(layout, n_inputs=6, keep=3.5, leave_out=0)
    frames = [frame for frame in exported_frames() if offsets[frame] != dropped]
    assert message in refusal(*short_scan(images[..., frames], offsets[frames]))


def test_a_missing_repeat_draws_a_caution(run):
    images, offsets, _ = train("repeats", n_inputs=6, keep=3.5)
    frames = [frame for frame in exported_frames() if frame < 55 or offsets[frame] != 3.5]
    assert "fewer frames at 3.5 ppm" in run(*short_scan(images[..., frames], offsets[frames]))


def test_m0_at_zero_is_told_from_a_saturated_frame(run, refusal):
    images, offsets, _ = train("m0_at_zero", n_inputs=6, leave_out=0)
    frames = exported_frames()
    saturated = short_scan(images[..., [*frames[:-1], 20]], offsets[frames])
    assert "frame 8 counts as M0" in refusal(*saturated)
    assert "fewer frames at 0 ppm" in run(*saturated, "--m0-frames", 1)
    run(*short_scan(images[..., frames], np.where(offsets == 0, -300, offsets)[frames]))
    run("predict", "run", "full.nii", "--offsets=full.txt", "--out=full")
    assert_same_maps("full", "maps")


def test_a_short_scan_needs_an_m0_on_its_own_scale(run, refusal):
    images, offsets, _ = train("m0_file", n_inputs=2, keep=[-0.9, 3.5])
    frames = exported_frames()
    scan = short_scan(images[..., frames] / images.max(), offsets[frames])
    assert "lacks an M0 image" in refusal(*scan)
    assert "peak at about" in refusal(
        *scan, "--m0", save("m0.nii", 4 * load("m0.nii") / images.max())
    )


def test_a_short_scan_with_a_far_frame_is_held_to_the_full_scans_scale(run, refusal):
    images, offsets, _ = train("m0_file", n_inputs=3, keep=100)
    scan = short_scan(images[..., exported_frames()], offsets[exported_frames()])
    assert "peak at about" in refusal(*scan, "--m0", save("m0.nii", 1.6 * load("m0.nii")))


def test_a_short_list_in_the_wrong_direction_is_noticed(run, refusal):
    images, offsets, _ = train("m0_at_both_ends", n_inputs=3, keep=[-3.3, 2, 8])
    forwards, backwards = exported_frames(), exported_frames()[::-1]
    assert "order" not in run(*short_scan(images[..., forwards], offsets[forwards]))
    assert "the exported order" in refusal(*short_scan(images[..., forwards], offsets[backwards]))
    assert "ascending order" in refusal(*short_scan(images[..., backwards], offsets[forwards]))
    insisted = (*short_scan(images[..., backwards], offsets[forwards]), "--no-order-check")
    assert "from the training data" in refusal(*insisted)
    assert "not in the exported" in run(*short_scan(images[..., backwards], offsets[backwards]))


def test_numbered_m0_frames_are_not_taken_from_another_order(run, refusal):
    images, offsets, _ = train("m0_at_zero", n_inputs=6)
    order = np.roll(range(56), 3)
    scan = [save("z.nii", images[..., order]), "--offsets", save_offsets("w.txt", offsets[order])]
    assert "frame 1 was M0" in refusal("predict", "run", *scan, "--out=maps")
    # The new order turns the drift into a jump, which would spoil the first frames.
    run("predict", "run", *scan, "--m0-frames", 3, 4, "--no-frame-check", "--out=maps")


@pytest.mark.parametrize("constraint", ["model.same_offsets=false", "model.b1_ut=1"])
def test_two_levels_in_hz_give_the_maps_of_the_run(cohort, run, constraint):
    table = f"data.table={cohort}/subjects.csv"
    run(
        "train",
        "data=study",
        table,
        "split=none",
        "model=exchange",
        "model.n_inputs=15",
        constraint,
        "out=run",
    )
    hertz = ["--offset-unit=hz", "--frequency-mhz=297.183"]
    run("export", "run/model.safetensors", *hertz, "--out=lists")
    files, rows = cohort / "tumour_1", []
    for number, b1 in ((1, "0.72"), (2, "1")):
        if frames := exported_frames(b1):
            listed = f"lists/offsets_{b1}uT_hz.txt"
            assert np.loadtxt(listed)[[0, -1]].tolist() == [-89154.9] * 2
            images = save(f"{b1}.nii", load(files / f"cest_{number}.nii.gz")[..., frames])
            rows.append({"subject": "a", "images": images, "offsets": listed, "b1_ut": b1})
    maps = {n: save(f"{n}.nii", load(files / f"{n}.nii.gz")) for n in ("b1_map", "b1_readout_map")}
    assert len(rows) == len(list(Path("lists").glob("offsets*"))) == 2 - ("b1_ut" in constraint)
    run(
        "predict",
        "run",
        "--table",
        write_rows(Path("t.csv"), [r | maps for r in rows]),
        *hertz,
        "--out=short",
    )
    assert_same_maps("short/a", "run/maps/tumour_1/exchange")


def test_the_coefficients_give_the_maps_from_raw_units(run):
    images, offsets, _ = train("normalised", n_inputs=4, model="lasso")
    run("predict", "run", "full.nii", "--offsets=full.txt", "--out=maps")
    z, expected = images[1:].astype("f4"), load("maps/noe_amplitude.nii.gz")[1:]

    *rows, last = read_rows(Path("lists/coefficients.csv"))
    terms = [float(r["noe_amplitude"]) * z[..., offsets == float(r["offset_ppm"])] for r in rows]
    assert last["kind"] == "intercept" and sum(term.any() for term in terms) == 4
    np.testing.assert_allclose(sum(terms)[..., 0] + float(last["noe_amplitude"]), expected, 1e-5)

    mat = scipy.io.loadmat("lists/coefficients.mat", simplify_cells=True)
    columns = mat["full_scan_frame"].astype(int) - 1
    assert columns.tolist() == [exported_frames()[int(n) - 1] for n in mat["short_scan_frame"]]
    maps = z[..., columns] @ mat["coefficients"] + mat["intercept"]
    np.testing.assert_allclose(
        maps[..., list(mat["target_names"]).index("noe_amplitude")], expected, 1e-5
    )
    np.testing.assert_array_equal(mat["offset_ppm"], offsets[columns])


def test_hz_needs_the_frequency(refusal, trained):
    model = cestlearn.load_model(trained)
    cestlearn.save_model("run", model, replace(model.card, conditions=Conditions()))
    assert "--frequency-mhz" in refusal("export", "run", "--offset-unit=Hz", "--out=lists")
    assert "is 7.0" in refusal("export", "run", "--offset-unit=hz", "--frequency-mhz=7", "--out=a")
