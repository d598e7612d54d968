"""Frames, repeats, masks and maps end up in one pose, and a still subject is not touched."""

from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from scipy.ndimage import binary_erosion

import cestlearn
from cestlearn import CestWarning, InputError
from cestlearn.io.drawn_on import frame_in_log, write_drawn_on
from references import measured
from references.tumour_slice import (
    AMIDE,
    CORE,
    OFFSETS,
    RING,
    acquire,
    b0_map,
    tissues,
    tumour_labels,
)

pytestmark = pytest.mark.filterwarnings("error::cestlearn.CestWarning")
START, MOVED, FURTHER = (0, 0), (2, 1), (-2, 2)


def amide_by_label(scan):
    """The dip at 3.5 ppm below its neighbours, against that of a line of amplitude 1."""
    z, offsets = scan.z_spectra()
    below, at, above = (z[scan.mask][:, offsets == w][:, 0] for w in (2.5, 3.5, 4.5))
    dip = ((below + above) / 2 - at) / 0.8
    return np.array([np.nanmean(dip[scan.labels.numpy() == label]) for label in (1, 2)])


@cache
def amide_when_still(normalised):
    images, offsets = acquire(normalised=normalised), OFFSETS[int(normalised) :]
    return amide_by_label(cestlearn.load_scan(images, offsets, labels=tumour_labels()))


def assert_ring_and_core(scan, normalised=False):
    truth = amide_when_still(normalised)
    assert truth[0] - truth[1] > 0.7 * (AMIDE[RING] - AMIDE[CORE])
    np.testing.assert_allclose(amide_by_label(scan), truth, atol=0.004)


def log(scan):
    return " ".join(scan.provenance.steps)


@pytest.mark.parametrize("drawn", [START, MOVED, FURTHER])
def test_the_maps_lie_on_the_frame_that_the_labels_fit(drawn):
    images = acquire([START, FURTHER, MOVED, MOVED])
    scan = cestlearn.load_scan(images, OFFSETS, labels=tumour_labels(drawn))
    assert_ring_and_core(scan)
    np.testing.assert_array_equal(scan.labels, tumour_labels(drawn)[scan.mask[..., 0]])


def test_files_from_different_moments_are_each_moved():
    files = {"mask": tissues(MOVED), "labels": tumour_labels(START), "b0_map": b0_map(FURTHER)}
    scan = cestlearn.load_scan(acquire([START, FURTHER, MOVED, MOVED]), OFFSETS, **files)
    assert_ring_and_core(scan)
    np.testing.assert_array_equal(scan.mask[..., 0], tissues(START) > 0)
    np.testing.assert_allclose(scan.series[0].b0_map_ppm, b0_map()[tissues() > 0], atol=0.01)


@pytest.mark.parametrize("drawn", [START, MOVED])
def test_a_mask_well_inside_the_tissue_is_not_pulled_to_its_edge(drawn):
    mask = binary_erosion(tissues(drawn) > 0, iterations=2)
    scan = cestlearn.load_scan(acquire([START, MOVED]), OFFSETS, mask=mask)
    lies = next(iter(scan.provenance.m0_images.values()))[..., 0].numpy() > 500
    assert (lies != (tissues(drawn) > 0)).sum() < 10


def test_labels_that_show_nothing_follow_the_mask_or_are_refused():
    images, box = acquire([START, MOVED]), np.zeros((40, 40))
    box[15:21, 5:20] = 1  # It covers more of the tumour in one pose than in the other.
    with pytest.raises(InputError, match=r"between frame 1 and frame 23.*`mask_frame=23`"):
        cestlearn.load_scan(images, OFFSETS, labels=box)
    assert "to frame 23" in log(cestlearn.load_scan(images, OFFSETS, labels=box, mask_frame=23))
    scan = cestlearn.load_scan(images, OFFSETS, labels=box, mask=tissues(MOVED))
    assert "to frame 23" in log(scan) and "Moved" not in log(scan)
    with pytest.raises(InputError, match="no such frame"):
        cestlearn.load_scan(images, OFFSETS, labels=box, mask_frame=31)


def repeats(normalised, poses=(START, MOVED, MOVED)):
    images = [acquire([pose], normalised, seed=seed) for seed, pose in enumerate(poses)]
    return np.concatenate(images, axis=3), OFFSETS[int(normalised) :]


def test_labels_that_show_nothing_fit_the_pose_of_most_time_points():
    box = np.zeros((40, 40))
    box[15:21, 5:20] = 1
    with pytest.warns(CestWarning, match="taken to fit the maps.*`mask_frame=1`"):
        labelled = cestlearn.load_scan(*repeats(True), repeats="each", labels=box)
    plain = cestlearn.load_scan(*repeats(True), repeats="each")
    for one, other in zip(labelled.time_points, plain.time_points, strict=True):
        np.testing.assert_allclose(one.series[0].signal, other.series[0].signal, atol=1e-6)
        np.testing.assert_array_equal(one.labels, box[one.mask[..., 0]])
    with pytest.raises(InputError, match="Name that frame"):
        cestlearn.load_scan(*repeats(True, (START, MOVED)), repeats="each", labels=box)


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("choice", ["average", "each", [3]])
def test_one_label_map_serves_all_repeats(normalised, choice):
    scan = cestlearn.load_scan(*repeats(normalised), repeats=choice, labels=tumour_labels(START))
    for one in scan.time_points:
        assert_ring_and_core(one, normalised)


def test_time_points_share_the_pose_that_most_have_and_those_are_not_resampled():
    images, offsets = repeats(normalised=True)
    first, _, third = cestlearn.load_scan(images, offsets, repeats="each").time_points
    np.testing.assert_array_equal(first.mask, third.mask)
    assert "Motion of up to 2.2" in log(first) and "Motion" not in log(third)
    as_given = images[..., -len(offsets) :][third.mask].astype("f4")
    np.testing.assert_array_equal(third.series[0].signal, as_given)


@pytest.mark.parametrize("choice", ["average", "each"])
def test_labels_and_masks_for_each_repeat(choice):
    poses = (START, MOVED, FURTHER)
    labels, mask = (np.stack([f(p) for p in poses], axis=-1) for f in (tumour_labels, tissues))
    scan = cestlearn.load_scan(*repeats(True, poses), repeats=choice, labels=labels, mask=mask)
    for number, one in enumerate(scan.time_points):
        assert_ring_and_core(one, normalised=True)
        np.testing.assert_array_equal(one.mask[..., 0], mask[..., number] > 0)
    with pytest.raises(InputError, match="one for each of the 3 repeats"):
        cestlearn.load_scan(*repeats(True, poses), repeats=choice, labels=labels[..., :2])


@pytest.mark.parametrize("n_images", [1, 3])
def test_regions_that_are_drawn_on_maps_lie_there_in_the_next_fit(n_images):
    images, offsets = repeats(normalised=True)
    before = cestlearn.load_scan(images, offsets, repeats="each").time_points
    boxes = np.zeros((40, 40, n_images))
    for number in range(n_images):
        boxes[15 + number : 21, 5:20, number] = 1
    np.save("boxes.npy", boxes)
    write_drawn_on(Path("boxes.npy"), [frame_in_log(scan.provenance.steps) for scan in before])
    after = cestlearn.load_scan(images, offsets, repeats="each", labels="boxes.npy").time_points
    for number, (first, second) in enumerate(zip(before, after, strict=True)):
        np.testing.assert_array_equal(first.series[0].signal, second.series[0].signal)
        np.testing.assert_array_equal(second.labels, boxes[first.mask[..., 0], number % n_images])


def test_labels_that_are_copied_for_each_repeat_count_as_one_image():
    copies = np.stack([tumour_labels(MOVED)] * 3, axis=-1)
    scan = cestlearn.load_scan(*repeats(normalised=True), repeats="each", labels=copies)
    assert_ring_and_core(scan.time_points[0], normalised=True)


def test_motion_within_a_normalised_series_is_undone():
    images = acquire([START, MOVED], normalised=True)
    scan = cestlearn.load_scan(images, OFFSETS[1:], labels=tumour_labels(START))
    assert_ring_and_core(scan, normalised=True)


def test_motion_before_the_division_by_m0_is_refused():
    still, moved = acquire(), acquire([START, MOVED])
    brain = tissues()[..., None, None] > 0
    cestlearn.load_scan(still / still[..., :1] * brain, OFFSETS)
    with pytest.raises(InputError, match="moved between the frames 5 and 22"):
        cestlearn.load_scan(moved / moved[..., :1] * brain, OFFSETS)


def test_masked_z_spectra_with_their_m0_frame_of_ones_are_still():
    x, y, z = np.indices((36, 36, 6))
    mask = (np.hypot(x - 18, y - 18) < 12 + z / 2) & (np.hypot(x - 9, y - 18) > 8)
    w = OFFSETS - (y[..., None] - 18) / 30
    spectra = 1 - 0.8 / (1 + 2 * w**2) - (0.1 + 0.004 * x[..., None]) / (1 + (w / 15) ** 2)
    spectra += np.random.default_rng(0).normal(0, 0.004, spectra.shape)
    images = (spectra / spectra[..., :1] * mask[..., None]).astype("f4")
    scan = cestlearn.load_scan(images, OFFSETS)
    np.testing.assert_array_equal(scan.series[0].signal, images[mask])
    assert scan.series[0].left_view is None


def test_still_repeats_with_masks_of_their_own_are_not_moved():
    x, y = np.indices((40, 40)) - 19.5
    outlines = [np.hypot(x, y) < 11, np.hypot(x, y) < 8, np.hypot(x - 1, y + 1) < 10]
    for normalised in (False, True):
        images = [
            acquire(normalised=normalised, seed=seed) * outline[..., None, None]
            for seed, outline in enumerate(outlines)
        ]
        offsets = OFFSETS[int(normalised) :]
        scan = cestlearn.load_scan(np.concatenate(images, axis=3), offsets, repeats="each")
        for one, given, outline in zip(scan.time_points, images, outlines, strict=True):
            np.testing.assert_array_equal(one.series[0].signal, given[outline, 0].astype("f4"))


def test_animals_of_different_size_on_the_last_axis_keep_their_voxels():
    radius = np.hypot(*(np.indices((32, 32)) - 15.5))
    z = acquire(normalised=True)[20, 12, 0] + np.random.default_rng(0).normal(
        0, 0.002, (32, 32, 29)
    )
    animals = np.stack([(radius < size)[..., None] * z for size in (11, 9, 13)], axis=-1)
    scan = cestlearn.load_scan(animals, OFFSETS[1:], repeats="each")
    for one, size in zip(scan.time_points, (11, 9, 13), strict=True):
        np.testing.assert_array_equal(one.series[0].signal, z[radius < size].astype("f4"))


def test_repeats_of_objects_that_lie_apart_are_not_averaged():
    images, offsets = repeats(normalised=True, poses=(START, START))
    images[18:, ..., : len(offsets)] = 0
    images[:16, ..., len(offsets) :] = 0
    images[:, 22:, :, len(offsets) :] = 0
    with pytest.raises(InputError, match="cannot be registered"):
        cestlearn.load_scan(images, offsets, repeats="average")


def test_a_sudden_large_turn_is_undone():
    scan = cestlearn.load_scan(acquire([(1, 0, 30), START]), OFFSETS, labels=tumour_labels(START))
    turns = scan.provenance.tracks[0].steps[:, 5].rad2deg()
    assert turns[:10].tolist() == pytest.approx([30] * 10, abs=0.5)


def test_a_frame_that_shows_something_else_is_left_out_and_such_an_m0_is_refused():
    images = acquire()
    images[..., 24] = np.random.default_rng(0).uniform(0, 1500, (40, 40, 1))
    scan = cestlearn.load_scan(images, OFFSETS)
    assert scan.series[0].skipped == (25,) and "Left out frame 25" in log(scan)
    with pytest.raises(InputError, match="M0 image cannot be registered"):
        cestlearn.load_scan(acquire()[..., 1:], OFFSETS[1:], m0=images[..., 24])


def test_the_contents_show_whether_an_affine_can_be_ignored():
    def image(labels):
        return nibabel.Nifti1Image(labels[..., None].astype("f4"), np.diag([-2, 2, 2, 1]))

    scan = cestlearn.load_scan(acquire(), OFFSETS, labels=image(tumour_labels()))
    assert_ring_and_core(scan)
    with pytest.raises(InputError, match="flipped or transposed"):
        cestlearn.load_scan(acquire(), OFFSETS, labels=image(tumour_labels()[::-1]))


def test_the_measured_rat_is_registered_between_its_time_points(measured_scans):
    images, offsets = measured.stroke_rat()
    scans = cestlearn.load_scan(images, offsets, repeats="each").time_points
    centres = torch.stack([scan.grid.mask.nonzero().float().mean(dim=0) for scan in scans])
    before = [np.argwhere(images[..., 0, n]).mean(axis=0) for n in (0, 1)]
    assert np.linalg.norm(before[0] - before[1]) > 2
    assert (centres - centres[1]).norm(dim=1).max() < 0.7  # The outlines differ in shape.
