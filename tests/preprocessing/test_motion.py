"""Motion correction of simulated subjects that SciPy has moved."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_erosion, gaussian_filter

from cestlearn import Status
from cestlearn.preprocessing.motion import Tracker, realign
from cestlearn.preprocessing.poses import pose_of
from references.moving import Subject
from references.scans import (
    FRAME_OFFSETS,
    load,
    random_parameters,
    raw_images,
    read_rows,
    save,
    save_offsets,
)

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(scope="module")
def subject():
    return Subject((40, 50, 8))


@pytest.fixture(scope="module")
def walk(subject):
    path = subject.path("walk")
    return path, subject.acquire(path)


def follow(subject, levels):
    tracker = Tracker(
        torch.from_numpy(levels[0][..., subject.reference]), subject.voxel_size.tolist()
    )
    offsets = torch.from_numpy(subject.offsets)
    return [tracker.follow("", torch.from_numpy(level), offsets) for level in levels]


def fit(run, subject, levels, out, *options):
    affine = np.diag([*subject.voxel_size, 1])
    images = [save(f"{out}{n}.nii", level, affine) for n, level in enumerate(levels)]
    files = (
        "--offsets",
        save_offsets("w.txt", subject.offsets),
        "--mask",
        save("m.nii", subject.mask, affine),
    )
    return run("fit", *images, *files, "--b1-ut", *subject.b1_ut, *options, "--out", out)


def test_three_mm_and_three_degrees_leave_under_a_third_of_a_voxel(subject, walk):
    path, levels = walk
    tracks = follow(subject, levels)
    assert subject.errors(0 * path, path).max() > 0.9
    assert subject.errors(torch.cat([track.steps for track in tracks]).numpy(), path).max() < 0.3
    assert all(track.has_moved for track in tracks)


def test_the_maps_improve_and_a_still_subject_is_left_alone(run, subject, walk):
    still = subject.acquire()
    assert "Motion" not in fit(run, subject, still, "still")
    fit(run, subject, still, "as_is", "--no-motion-correction")
    truth = load("still/amide_amplitude.nii.gz")
    np.testing.assert_array_equal(truth, load("as_is/amide_amplitude.nii.gz"))
    assert "Motion of up to" in fit(run, subject, walk[1], "moved")
    assert "motion correction is off" in fit(run, subject, walk[1], "off", "--no-motion-correction")
    corrected, ignored = (load(f"{out}/amide_amplitude.nii.gz") - truth for out in ("moved", "off"))
    both = np.isfinite(corrected + ignored)
    assert corrected[both].std() < 0.75 * ignored[both].std()
    status = load("moved/status.nii.gz")
    assert (status[:, :, 0] == Status.LEFT_VIEW).any() or (
        status[:, :, -1] == Status.LEFT_VIEW
    ).any()
    assert not (status[:, :, 2:-2] == Status.LEFT_VIEW).any()
    assert float(read_rows(Path("moved/quality.csv"))[0]["motion_voxels"]) > 0.9


def test_a_frame_without_signal_takes_its_neighbours_place(subject, walk):
    level, dark = walk[1][0].copy(), int(np.abs(subject.offsets).argmin())
    level[..., dark] = np.random.default_rng(0).rayleigh(5, subject.shape)
    (track,) = follow(subject, [level])
    assert not track.measured[dark]
    assert subject.errors(track.steps.numpy(), walk[0][0])[dark] < 0.3


def test_a_separate_m0_is_moved_too(run, subject, walk):
    frames = [0, *range(2, 55, 2)]
    level, offsets = walk[1][0][..., frames], subject.offsets[frames]
    affine = np.diag([*subject.voxel_size, 1])
    mask = ("--mask", save("m.nii", subject.mask, affine))
    apart = (
        "--m0",
        save("m0.nii", level[..., 0], affine),
        "--offsets",
        save_offsets("a.txt", offsets[1:]),
    )
    run("fit", save("a.nii", level[..., 1:], affine), *apart, *mask, "--out", "apart")
    within = ("--offsets", save_offsets("b.txt", offsets))
    run("fit", save("b.nii", level, affine), *within, *mask, "--out", "within")
    assert (
        np.nanmean(np.abs(load("apart/mt_amplitude.nii.gz") - load("within/mt_amplitude.nii.gz")))
        < 1e-3
    )


@pytest.mark.parametrize("shape", [(48, 48, 1), (48, 1, 48), (48, 48, 3)])
def test_a_slice_is_moved_back_within_its_plane(shape):
    texture = gaussian_filter(np.random.default_rng(0).standard_normal(shape), 2, mode="wrap")
    image = torch.tensor(1 + texture / texture.std() / 4, dtype=torch.float32)
    frames = torch.stack([image, 0.7 * image.roll(2, 0), 0.2 + image.roll(-9, 0)], dim=3)
    track = Tracker(image, [2, 2, 2]).follow("", frames)
    np.testing.assert_allclose(track.steps[:, 0], [0, 4, -18], atol=0.05)
    moved, left_view = realign(frames, pose_of(track.steps), [2, 2, 2])
    assert left_view.any(dim=(1, 2)).nonzero()[:, 0].tolist() == [*range(9), 46, 47]
    np.testing.assert_allclose(moved[..., 1][~left_view], 0.7 * image[~left_view], atol=0.01)


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.1])
@pytest.mark.parametrize("radius", [14, 100])
def test_a_noisy_tube_or_a_uniform_block_shows_no_motion(noise, radius):
    x, y, _ = np.indices((40, 40, 8))
    tube = (np.hypot(x - 20, y - 20) < radius)[..., None] * np.linspace(0.6, 1, 16)
    real, imaginary = np.random.default_rng(0).normal(0, noise, (2, *tube.shape))
    frames = torch.tensor(np.hypot(tube + real, imaginary), dtype=torch.float32)
    assert not Tracker(frames[..., 8], [2, 2, 3]).follow("", frames).has_moved


def textured_limb():
    """Tissue (x, y, 1), and the rim of fat around it."""
    x, y, _ = np.indices((64, 64, 1)) - 31.5
    radius, texture = np.hypot(x / 1.2, y), np.random.default_rng(0).standard_normal((64, 64, 1))
    return (radius < 19) * (1 + 0.5 * gaussian_filter(texture, 2)), (radius >= 19) & (radius < 22)


def test_a_rim_of_fat_that_vanishes_is_no_motion():
    tissue, fat = textured_limb()
    frames = np.stack([tissue + level * fat for level in (1.5, 1.5, 1, 0.3, 0.05, 1.5)], axis=3)
    frames = torch.tensor(frames + np.random.default_rng(1).normal(0, 0.005, frames.shape)).float()
    assert not Tracker(frames[..., 0], [2, 2, 2]).follow("", frames).has_moved


@pytest.mark.parametrize("spoilt", [False, True])
def test_motion_is_seen_under_a_fixed_mask_and_without_a_skipped_reference(run, spoilt):
    tissue, _ = textured_limb()
    images = tissue[..., None] * raw_images((1, 1, 1), noise=0)
    images[..., :15] = np.roll(images[..., :15], 1, axis=0)
    images *= binary_erosion(tissue[..., 0] > 0, iterations=3)[..., None, None]
    frame = FRAME_OFFSETS.tolist().index(3.5)
    images[..., frame] *= not spoilt
    files = (save("a.nii", images), "--offsets", save_offsets("w.txt"), "--out=maps")
    assert "Motion of up to 1.0 voxels" in run(
        "fit", *files, *["--skip-frames", frame + 1] * spoilt
    )
    mt = load("maps/mt_amplitude.nii.gz")
    assert (
        np.isfinite(mt).sum() > 800
        and np.nanpercentile(np.abs(mt - random_parameters((1, 1, 1))[..., 10]), 80) < 0.005
    )
