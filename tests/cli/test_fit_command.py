from pathlib import Path

import hdf5storage
import nibabel
import numpy as np
import pytest
import scipy.io

from cestlearn import Status
from references.scans import (
    AFFINE,
    FRAME_OFFSETS,
    OFFSETS,
    TYPICAL,
    load,
    random_parameters,
    raw_images,
    save,
    save_offsets,
)
from references.scipy_fit import lorentzians

pytestmark = pytest.mark.usefixtures("without_figures")

IMAGES = raw_images()
GRID = IMAGES.shape[:3]
FIT = ("fit", "cest.nii.gz", "--offsets=offsets.txt")


@pytest.fixture(autouse=True)
def scan_files(work_in_empty_folder):
    save("cest.nii.gz", IMAGES)
    save_offsets("offsets.txt")


def amide(folder):
    return load(f"{folder}/amide_amplitude.nii.gz")


def test_maps_are_right_and_lie_on_the_input_grid(run):
    mask = np.ones(GRID)
    mask[0] = 0
    save("cest.nii.gz", raw_images(noise=0))
    printed = run(*FIT, "--mask", save("mask.nii", mask), "--no-b0-correction", "--out=maps")
    expected = np.where(mask, random_parameters(GRID)[..., 4], np.nan)
    np.testing.assert_allclose(amide("maps"), expected, rtol=1e-3)
    np.testing.assert_array_equal(
        load("maps/status.nii.gz"), np.where(mask, 0, Status.OUTSIDE_MASK)
    )
    for name in ("baseline", "mt_width", "noe_center", "residual", "r_squared", "status"):
        np.testing.assert_allclose(nibabel.load(f"maps/{name}.nii.gz").affine, AFFINE)
    assert printed.endswith("Report: maps/report.html\n")


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize("slices", [slice(None), slice(1), 0], ids=["3d", "one_slice", "2d"])
def test_matlab_files_give_the_maps_of_nifti(run, version, slices):
    run(*FIT, "--out=nifti")
    images = IMAGES[:, :, slices]
    content = {"Z": images[..., 1:], "S": {"M0": images[..., 0], "seq": {"w": OFFSETS}}}
    if version == "5":
        scipy.io.savemat("my scan.mat", content)
    else:
        hdf5storage.savemat("my scan.mat", content, format="7.3", store_python_metadata=False)
    run(
        "fit",
        "my scan.mat:Z",
        "--offsets=my scan.mat:S.seq.w",
        "--m0=my scan.mat:S.M0",
        "--out=mat",
    )
    expected = amide("nifti")[:, :, slices].reshape(*GRID[:2], -1)
    np.testing.assert_allclose(amide("mat"), expected, atol=1e-4)


def test_frame_order_and_signal_scale_do_not_matter(run):
    run(*FIT, "--out=plain")
    order = np.random.default_rng(0).permutation(len(FRAME_OFFSETS))
    save("cest.nii.gz", IMAGES[..., order] / 4096)
    save_offsets("offsets.txt", FRAME_OFFSETS[order])
    run(*FIT, "--out=shuffled")
    np.testing.assert_array_equal(amide("shuffled"), amide("plain"))


def test_a_nan_voxel_affects_only_itself(run):
    run(*FIT, "--out=clean")
    images = IMAGES.copy()
    images[2, 3, 1, 20] = np.nan
    save("cest.nii.gz", images)
    run(*FIT, "--out=spoilt")
    assert load("spoilt/status.nii.gz")[2, 3, 1] == Status.NOT_FINITE
    for name in ("amide_amplitude", "mt_width", "b0_shift"):
        expected = load(f"clean/{name}.nii.gz")
        expected[2, 3, 1] = np.nan
        np.testing.assert_array_equal(load(f"spoilt/{name}.nii.gz"), expected)


def test_broken_voxels_stay_out_of_pca(run):
    images, mask = IMAGES.copy(), np.ones(GRID)
    images[2, 3, 1, 20], images[0, 0, 0, 27] = np.nan, 0
    mask[2, 3, 1] = mask[0, 0, 0] = 0
    run(*FIT, "--pca=5", "--mask", save("mask.nii", mask), "--out=without")
    save("cest.nii.gz", images)
    run(*FIT, "--pca=5", "--out=spoilt")
    np.testing.assert_allclose(amide("spoilt"), amide("without"), atol=1e-5)


def shifted_scan():
    shifts = np.linspace(0.1, 0.4, np.prod(GRID)).reshape(GRID)
    z = [lorentzians(TYPICAL, FRAME_OFFSETS - shift) for shift in shifts.flat]
    save("cest.nii.gz", 900 * np.reshape(z, IMAGES.shape))
    return shifts


def test_a_b0_map_is_used_and_its_holes_are_flagged(run):
    shifts = shifted_scan()
    shifts[0, 0, 0] = np.nan
    run(*FIT, "--b0-map", save("b0.nii", shifts), "--out=maps")
    np.testing.assert_allclose(load("maps/b0_shift.nii.gz"), shifts, rtol=1e-6)
    assert np.nanmax(np.abs(load("maps/water_center.nii.gz"))) < 0.02
    assert load("maps/status.nii.gz")[0, 0, 0] == Status.BAD_FIELD_MAP


def test_b0_maps_that_contradict_the_spectra_are_refused(refusal):
    needless = save("b0.nii", np.full(GRID, 0.3))
    assert "at 0 ppm already" in refusal(*FIT, "--b0-map", needless, "--out=maps")
    negated = save("b0.nii", -shifted_scan())
    assert "opposite sign" in refusal(*FIT, "--b0-map", negated, "--out=maps")


def test_several_b1_levels_on_the_command_line_equal_the_table(cohort, run):
    run("fit", "--table", cohort / "subjects.csv", "--out=table")
    files = cohort / "healthy_2"
    images = [files / "cest_2.nii.gz", files / "cest_1.nii.gz"]
    options = [f"--offsets={files}/offsets_1.txt", f"--b1-map={files}/b1_map.nii.gz"]
    run("fit", *images, *options, "--b1-ut", 1, 0.72, "--out=direct")
    np.testing.assert_array_equal(amide("direct"), amide("table/healthy_2"))


def test_b1_levels_must_agree_with_their_labels_and_with_each_other(run, refusal):
    save("high.nii", abs(IMAGES) ** 1.2)

    def levels(*b1_ut, offsets=FRAME_OFFSETS):
        second = save_offsets("high.txt", offsets)
        return (*FIT, "high.nii", "--offsets", second, "--b1-ut", *b1_ut)

    assert "less saturated" in refusal(*levels(1, 0.7), "--out=maps")
    near_amide = abs(FRAME_OFFSETS - 3.5) < 0.35
    other = FRAME_OFFSETS + 0.05 * near_amide
    assert "lacks 3.2 ppm" in refusal(*levels(0.7, 1, offsets=other), "--out=maps")
    run(*levels(0.7, 1), "--out=same")
    run(*levels(0.7, 1, offsets=FRAME_OFFSETS + 0.001 * near_amide), "--out=rounded")
    np.testing.assert_allclose(amide("rounded"), amide("same"), atol=1e-4)


def test_likely_mistakes_draw_a_caution_or_are_refused(run, refusal):
    def cautions(*options, offsets=FRAME_OFFSETS, frames=slice(None)):
        save("cest.nii.gz", IMAGES[..., frames])
        save_offsets("offsets.txt", offsets[frames])
        lines = run(*FIT, *options, "--out=maps", "--overwrite").splitlines()
        return " ".join(line for line in lines if line.startswith("caution"))

    assert cautions() == ""
    assert "sign and direction" in cautions("--no-order-check", offsets=-FRAME_OFFSETS)
    assert "in µT" in refusal(*FIT, "--out=no", "--b1-map", save("b1.nii", np.full(GRID, 0.7)))
    save_offsets("offsets.txt", FRAME_OFFSETS)
    assert "listed at -20 ppm" in refusal(*FIT, "--out=no", "--m0-frames", 4)
    within = abs(FRAME_OFFSETS) <= 20  # No frame is brighter, so it may be M0.
    assert "listed at -20 ppm" in cautions("--m0-frames", 1, frames=within)
    narrow = (abs(FRAME_OFFSETS) <= 4.5) | (FRAME_OFFSETS == -300)
    assert "mt pool from the baseline" in cautions("--pools=five_pool_7t", frames=narrow)


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [
        (OFFSETS, "55 frames on their last axis, but there are 54 offsets"),
        (298 * FRAME_OFFSETS, "look like Hz"),
        (np.array([-300, *OFFSETS[::-1]]), "runs backwards"),
        (np.array([-300, *OFFSETS + 3]), "water dip is at"),
        (np.array([-99, *OFFSETS]), "no M0"),
        (np.where(abs(FRAME_OFFSETS + 3.5) < 1, -6, FRAME_OFFSETS), "noe pool at -3.5 ppm has no"),
    ],
    ids=["count", "hz", "reversed", "dip", "m0", "pool"],
)
def test_wrong_offsets_are_refused_and_leave_nothing(refusal, offsets, cause):
    save_offsets("offsets.txt", offsets)
    message = refusal(*FIT, "--out=maps")
    assert "offsets.txt" in message and cause in message
    assert not Path("maps").exists()


@pytest.mark.parametrize(
    ("option", "values", "affine", "cause"),
    [
        ("--mask", np.ones((5, 6, 2)), AFFINE, "is not the grid"),
        ("--mask", np.ones((6, 5, 1)), AFFINE, "is not the grid"),
        ("--mask", np.ones(GRID), AFFINE * [-1, 1, 1, 1], "another grid"),
        ("--mask", np.zeros(GRID), AFFINE, "empty"),
        ("--m0", np.ones((*GRID, 3)), AFFINE, "3 M0 images for 55 frames"),
        ("--b0-map", np.full(GRID, 25), AFFINE, "in Hz"),
        ("--b1-map", np.full(GRID, 100), AFFINE, "per cent"),
    ],
)
def test_wrong_maps_are_refused(refusal, option, values, affine, cause):
    message = refusal(*FIT, option, save("extra.nii", values, affine), "--out=maps")
    assert "extra.nii" in message and cause in message


def test_unreadable_files_are_refused(refusal):
    def message(images):
        return refusal("fit", images, "--offsets=offsets.txt", "--out=maps")

    scipy.io.savemat("two.mat", {"cest": IMAGES, "other": IMAGES})
    assert "two.mat:cest" in message("two.mat")
    assert "Did you mean 'cest'" in message("two.mat:Cest")
    assert "does not exist" in message("absent.nii")
    for name in ("two.mat", "cest.nii.gz"):
        Path(name).write_bytes(Path(name).read_bytes()[:2000])
        assert f"{name}: this cannot be read" in message(name)
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 100, 55))
    Path("huge.nii").write_bytes(header.binaryblock + bytes(100))
    assert "past the limit" in message("huge.nii")


def test_results_are_replaced_only_when_asked_and_then_wholly(run, refusal):
    run(*FIT, "--out=maps")
    before = amide("maps")
    Path("maps/notes.txt").write_text("mine")
    assert "--overwrite" in refusal(*FIT, "--pools=four_pool_3t", "--out=maps")
    refusal(*FIT, "--mask=absent.nii", "--out=maps", "--overwrite")
    assert "results of 'fit'" in refusal("simulate", "--out=maps", "--overwrite")
    np.testing.assert_array_equal(amide("maps"), before)

    run(*FIT, "--pools=four_pool_3t", "--out=maps", "--overwrite")
    assert not np.array_equal(amide("maps"), before)
    assert not Path("maps/amine_amplitude.nii.gz").exists()
    assert Path("maps/notes.txt").read_text() == "mine"
    assert not list(Path("maps").glob(".*"))


def test_overwriting_never_takes_a_file_that_is_no_result(refusal):
    for name in ("config.yaml", "baseline.nii.gz"):
        folder = Path(name.partition(".")[0])
        folder.mkdir()
        (folder / name).write_text("mine")
        assert f"{name} is in the way" in refusal(*FIT, f"--out={folder}", "--overwrite")
        assert (folder / name).read_text() == "mine"
    assert np.isfinite(amide(Path("baseline-new"))).all()  # Only this clash shows after the work.
