"""Maps and masks on other grids, against functions of position."""

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine

from cestlearn import InputError
from cestlearn.core.scan import Placement
from cestlearn.io.space import Space
from references.scanners import OBLIQUE, DicomWriter
from references.scans import AFFINE, load, raw_images, save, save_offsets

SHAPE, FINE_SHAPE = (10, 9, 3), (60, 60, 50)
FINE = nibabel.affines.from_matvec(np.eye(3) * 0.9, [-8, -48, -10])


def places(shape, affine):
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def ramp(shape, affine):
    return 1 + places(shape, affine) @ [0.01, -0.004, 0.007]


@pytest.fixture
def space():
    return Space("scan.nii", SHAPE, Placement(OBLIQUE))


def test_a_linear_field_is_resampled_exactly(space):
    found = space.volume(save("b1.nii", ramp(FINE_SHAPE, FINE), FINE))
    np.testing.assert_allclose(found, ramp(SHAPE, OBLIQUE), atol=1e-5)
    assert space.steps == [
        "Resampled b1.nii from its grid of 60 × 60 × 50 to the scan's of 10 × 9 × 3"
    ]


def test_masks_and_labels_keep_their_borders(space):
    side = places(SHAPE, OBLIQUE)[..., 0] - 15.85
    clear, beyond = np.abs(side) > 0.5, places(FINE_SHAPE, FINE)[..., 0] > 15.85
    mask = space.volume(save("mask.nii", 255 * beyond, FINE), "mask").numpy()
    labels = space.volume(save("labels.nii", np.where(beyond, 7, 1), FINE), "labels").numpy()
    np.testing.assert_array_equal(mask[clear], side[clear] > 0)
    np.testing.assert_array_equal(labels[clear], np.where(side[clear] > 0, 7, 1))
    assert set(labels.ravel()) == {1, 7}


@pytest.mark.parametrize("outside", [0, np.nan])
def test_the_outside_does_not_leak_into_the_rim(space, outside):
    values = np.where(places(FINE_SHAPE, FINE)[..., 0] > 16, 1.2, outside)
    found = space.volume(save("b1.nii", values, FINE)).numpy()
    inside = np.isclose(found, 1.2)
    assert 0.2 < inside.mean() < 0.8
    np.testing.assert_array_equal(found[~inside], outside)


def test_beyond_a_map_there_is_no_value(space):
    upper = OBLIQUE @ nibabel.affines.from_matvec(np.eye(3), [0, 0, 1])
    found = space.volume(save("b1.nii", ramp((10, 9, 2), upper), upper))
    assert found[:, :, 1:].isfinite().all() and found[:, :, 0].isnan().all()


@pytest.mark.parametrize(
    ("shape", "affine", "code", "message"),
    [
        (SHAPE, np.eye(4), 2, "looks like a default"),
        (SHAPE, nibabel.affines.from_matvec(np.eye(3), [200, 0, 0]), 2, "do not overlap"),
        (FINE_SHAPE, FINE, 4, "template"),
    ],
)
def test_grids_of_another_space_are_refused(space, shape, affine, code, message):
    image = nibabel.Nifti1Image(np.ones(shape, "f4"), affine)
    image.set_sform(affine, code)
    nibabel.save(image, "map.nii")
    with pytest.raises(InputError, match=message):
        space.volume("map.nii")


def test_a_default_affine_is_not_taken_for_another_voxel_size():
    space = Space("scan.nii", SHAPE, Placement(np.diag([0.8, 0.8, 1, 1])))
    with pytest.raises(InputError, match="looks like a default"):
        space.volume(save("map.nii", np.ones(SHAPE), np.eye(4)))


def test_fit_resamples_a_mask_and_says_so_but_never_blurs_m0(run, refusal, without_figures):
    halves = np.diag([0.5, 0.5, 1, 1.0])
    halves[:2, 3] = -0.25
    mask = np.zeros((12, 10, 2))
    mask[:6] = 1
    scan = ("fit", save("scan.nii", raw_images()), "--offsets", save_offsets("w.txt"))
    assert "Resampled fine.nii" in run(
        *scan, "--mask", save("fine.nii", mask, AFFINE @ halves), "--out=a"
    )
    np.testing.assert_array_equal(load("a/status.nii.gz"), 1 - mask[::2, ::2])
    assert "M0 are not resampled" in refusal(*scan, "--m0", "fine.nii", "--out=b")


def test_an_array_without_a_position_does_not_go_with_dicom(refusal):
    DicomWriter("scan", raw_images((6, 6, 2))).classic()
    np.save("mask.npy", np.ones((6, 6, 2)))
    message = refusal(
        "fit", "scan", "--offsets", save_offsets("w.txt"), "--mask=mask.npy", "--out=a"
    )
    assert "flipped or transposed" in message
