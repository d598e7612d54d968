"""The quality page: noise, suspect frames and bounds, against what was put in."""

from pathlib import Path

import numpy as np
import pytest
import torch

from cestlearn.core.tensors import some_rows
from cestlearn.preprocessing.noise import noise_of
from references.scans import (
    FRAME_OFFSETS,
    OFFSETS,
    load,
    random_spectra,
    raw_images,
    read_rows,
    save,
    save_offsets,
)

SHAPE = (12, 10, 2)


@pytest.fixture
def fit(run):
    def run_fit(images, *options):
        files = (save("scan.nii", images), "--offsets", save_offsets("w.txt"))
        return run("fit", *files, *options, "--out", "maps", "--overwrite")

    return run_fit


@pytest.mark.parametrize("noise", [0.002, 0.01, 0.03])
def test_the_noise_is_measured_without_a_fit(noise):
    z = torch.tensor(random_spectra((2000,), noise))
    curvature = float(noise_of(torch.tensor(random_spectra((200,))), torch.tensor(OFFSETS)).mean())
    assert curvature < 0.001
    assert float(noise_of(z, torch.tensor(OFFSETS)).mean()) == pytest.approx(
        np.hypot(noise, curvature), rel=0.05
    )


@pytest.mark.parametrize("noise", [0.002, 0.03])
def test_a_clean_scan_has_no_suspect_frames(fit, without_figures, noise):
    assert "Suspect" not in fit(raw_images(SHAPE, noise))


@pytest.mark.parametrize(("offset", "factor"), [(3.5, 0.93), (-4, 1.15), (0.4, 4), (100, 0.8)])
def test_a_spoilt_frame_is_named_and_can_be_skipped(fit, without_figures, offset, factor):
    images, frame = raw_images(SHAPE), FRAME_OFFSETS.tolist().index(offset)
    fit(images, "--skip-frames", frame + 1)
    clean = load("maps/amide_amplitude.nii.gz")
    images[..., frame] *= factor
    kept = fit(images, "--no-b0-correction", "--no-frame-check")
    assert f"Suspect frames: {frame + 1} ({offset:g} ppm)." in kept
    assert f"Frame {frame + 1} ({offset:g} ppm) is" in fit(images)
    np.testing.assert_array_equal(load("maps/amide_amplitude.nii.gz"), clean)
    assert "Suspect" not in fit(images, "--skip-frames", frame + 1)
    np.testing.assert_array_equal(load("maps/amide_amplitude.nii.gz"), clean)


@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_frame_that_is_spoilt_in_one_slice_of_a_large_slab(fit, without_figures, spoilt):
    images, frame = raw_images((60, 50, 2)), FRAME_OFFSETS.tolist().index(3.5)
    images[:, :, spoilt, frame] *= 0.85
    assert f"Frame {frame + 1} (3.5 ppm) is" in fit(images, "--no-motion-correction")


@pytest.mark.parametrize("n_slices", [2, 3, 5, 8])
def test_the_checks_sample_every_slice_alike(n_slices):
    slices = some_rows(torch.arange(n_slices).repeat(4000), 4000)
    assert slices.bincount() / 4000 == pytest.approx([1 / n_slices] * n_slices, abs=0.025)


def test_a_mask_beside_the_object_draws_a_caution(fit, without_figures):
    images = raw_images(SHAPE)
    images[:4] *= 0.01
    assert "33% of the mask has next to no signal" in fit(
        images, "--mask", save("m.nii", np.ones(SHAPE))
    )


def test_the_page_and_the_table_give_the_share_at_a_bound(fit):
    fit(raw_images(SHAPE, noise=0.02))
    share = (load("maps/amine_width.nii.gz") <= 1.0001).mean()
    page = Path("maps/report.html").read_text("utf-8")
    assert share > 0.05 and f"{share:.1%}" in page.split("<td>amine_width</td>")[1][:40]
    assert page.count('alt="Quality"') == 2
    (row,) = read_rows(Path("maps/quality.csv"))
    assert float(row["noise"]) == pytest.approx(0.02, rel=0.1)
    assert float(row["residual"]) == pytest.approx(
        np.median(load("maps/residual.nii.gz")), rel=1e-4
    )


def test_runs_their_predictions_and_their_comparison_have_the_page(run, cohort, trained):
    assert (trained / "report.html").read_text("utf-8").count('alt="Quality of') == 4
    rows = read_rows(trained / "quality.csv")
    assert [row["n_suspect_frames"] for row in rows] == ["0"] * 4
    assert all(float(row["motion_voxels"]) < 0.25 for row in rows)
    run("compare", trained, "--out", "compared")
    table = Path("one.csv")
    lines = (cohort / "subjects.csv").read_text().splitlines()[:3]
    table.write_text("\n".join(lines).replace(",healthy_1/", f",{cohort}/healthy_1/"))
    run("predict", trained, "--table", table, "--out", "predicted")
    for report in ("compared", "predicted", "predicted/healthy_1"):
        assert "<summary>Quality</summary>" in Path(report, "report.html").read_text("utf-8")
