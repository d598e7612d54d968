"""Arrays and nibabel images against the files that hold the same, and a user's own format."""

import json
from dataclasses import asdict, astuple
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

from cestlearn import InputError
from cestlearn.core.header import Header
from cestlearn.io.arrays import read_array
from cestlearn.io.formats import FORMATS, Format
from cestlearn.io.images import Image
from cestlearn.io.maps import read_mask
from cestlearn.io.matrices import read_pairs
from cestlearn.io.offsets import read_offsets
from cestlearn.io.scans import SeriesFiles, SubjectFiles
from cestlearn.io.series import read_stack
from cestlearn.io.sidecars import m0_named_by_sidecars
from cestlearn.io.sources import as_source, has_header, split_source, stem_of
from cestlearn.io.space import Space
from cestlearn.settings.scans import Reading
from references.scanners import OBLIQUE, DicomWriter
from references.scans import FRAME_OFFSETS, raw_images, save

IMAGES = raw_images().round()


def stack_of(images, offsets=FRAME_OFFSETS):
    return read_stack(as_source(images, "CEST"), as_source(offsets, "offsets"), Reading())


@pytest.mark.parametrize(
    "images",
    [
        IMAGES.astype(">i2"),
        IMAGES.astype(np.longdouble),
        IMAGES[::-1].copy()[::-1],
        np.broadcast_to(IMAGES, IMAGES.shape),
        np.ma.masked_array(IMAGES),
        IMAGES.tolist(),
        torch.tensor(IMAGES, requires_grad=True),
        torch.tensor(IMAGES).half(),
    ],
    ids=range(8),
)
def test_any_kind_of_array_gives_its_numbers(images):
    stack = stack_of(images, FRAME_OFFSETS.tolist())
    np.testing.assert_array_equal(stack.images, IMAGES)
    np.testing.assert_array_equal(stack.offsets_ppm, FRAME_OFFSETS)
    assert stack.source == "the CEST array with the offsets array" and stack.placement is None


@pytest.mark.cuda
def test_a_tensor_on_the_gpu_is_fetched():
    np.testing.assert_array_equal(stack_of(torch.tensor(IMAGES).cuda()).images, IMAGES)


def test_masked_values_are_missing():
    x = np.ma.masked_equal([[1, 2], [3, 4], [5, 6]], 4)
    pairs = read_pairs(as_source(x, "x"), as_source(torch.arange(3).bfloat16(), "y"))
    assert (pairs.x.tolist(), pairs.y.tolist()) == ([[1, 2], [5, 6]], [[0], [2]])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones(3, complex), "magnitude"),
        (["a.nii", "b.nii"], "list is not an array of numbers"),
        ({"a": 1}, "dict is not an array of numbers"),
        ([[1, 2], [3]], "cannot be read as one array"),
        (torch.eye(2).to_sparse(), "cannot be read as one array"),
        (np.eye(2), "not an offset list"),
        ([], "lists no offsets"),
        (np.ma.masked_equal([-3, 0, 3], 0), "NaN"),
    ],
    ids=range(8),
)
def test_what_is_no_list_of_numbers_is_refused_by_its_name(value, message):
    with pytest.raises(InputError, match=f"^the offsets array: .*{message}"):
        read_offsets(as_source(value, "offsets"))


@pytest.mark.parametrize("wrap", [np.asarray, lambda a: nibabel.Nifti1Image(a, OBLIQUE)])
def test_neither_side_changes_the_others_values(wrap):
    own = np.asfortranarray(IMAGES)
    source = as_source(wrap(own), "CEST")
    stack_of(source).images.zero_()
    np.testing.assert_array_equal(own, IMAGES)
    own[:] = 1
    np.testing.assert_array_equal(stack_of(source).images, IMAGES)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("affine", [OBLIQUE, None])
def test_a_nibabel_image_gives_what_its_file_gives(kind, affine):
    image = kind(IMAGES, affine)
    image.header.set_xyzt_units("micron")
    before = stack_of(image)
    image.to_filename("a.nii.gz")
    saved = stack_of(Path("a.nii.gz"))
    for stack in (before, stack_of(nibabel.load("a.nii.gz"))):
        assert stack.images.equal(saved.images) and stack.images.stride() == saved.images.stride()
        np.testing.assert_equal(astuple(stack.placement), astuple(saved.placement))


def test_another_kind_of_nibabel_image_keeps_its_affine():
    placement = stack_of(nibabel.MGHImage(IMAGES, OBLIQUE)).placement
    assert placement.space_code and np.allclose(placement.affine, OBLIQUE, atol=1e-5)


def test_a_loaded_image_has_its_sidecar_while_that_fits():
    image = nibabel.load(save("scan.nii", IMAGES), mmap=False)
    sidecar = {"offsets_ppm": FRAME_OFFSETS.tolist(), "m0_file": "m0.nii"}
    Path("scan.json").write_text(json.dumps(sidecar))
    source = as_source(image, "CEST")
    np.testing.assert_array_equal(stack_of(source, None).offsets_ppm, FRAME_OFFSETS)
    assert m0_named_by_sidecars(source, None) == str(Path("m0.nii").absolute())
    assert (str(source), stem_of(source)) == ("the CEST image", "scan")
    assert not has_header(as_source(image.slicer[..., ::-1], "CEST"))
    save("scan.nii", np.tile(IMAGES, 2))
    assert not has_header(as_source(image, "CEST"))


def test_beside_dicom_an_array_is_in_the_scans_order_but_a_file_is_ambiguous():
    DicomWriter("scan", IMAGES[..., :2]).classic()
    scan = read_array("scan")
    space, mask = Space("scan", IMAGES.shape[:3], scan.placement), scan.values[..., 0] > 1000
    np.testing.assert_array_equal(read_mask(as_source(mask, "mask"), space), mask)
    with pytest.raises(InputError, match="is not the grid"):
        read_mask(as_source(mask.swapaxes(0, 1), "mask"), space)
    np.save("mask.npy", mask)
    for ambiguous in ("mask.npy", nibabel.Nifti1Image(mask.astype("u1"), None)):
        with pytest.raises(InputError, match="one is DICOM and the other has no position"):
            read_mask(as_source(ambiguous, "mask"), space)


def test_subjects_name_their_arrays_and_notice_the_same_one_twice():
    def subject(*images):
        levels = enumerate(images, 1)
        return SubjectFiles("a", tuple(SeriesFiles(as_source(i, "Z"), "w", n) for n, i in levels))

    assert subject(IMAGES, 2 * IMAGES, "b.nii").to_dict()["series"][1]["images"] == "the Z array"
    files = subject("a.nii", "b.nii")
    assert files.to_dict() | {"time_point": None} == asdict(files)
    with pytest.raises(InputError, match="same images at two B1 levels"):
        subject(IMAGES, IMAGES.copy())


@pytest.fixture
def add_format():
    yield lambda **traits: FORMATS.add(Format("Own", suffixes=(".own",), **traits))
    FORMATS.remove("Own")


@pytest.mark.parametrize("wrap", [np.asarray, lambda a: nibabel.Nifti1Image(a, OBLIQUE), Image])
def test_one_object_adds_a_format(add_format, wrap):
    add_format(read=lambda path: wrap(np.fromfile(path, "f4").reshape(IMAGES.shape)[::-1]))
    IMAGES[::-1].tofile("scan.OWN")
    Path("scan.json").write_text(json.dumps(FRAME_OFFSETS.tolist()))
    np.testing.assert_array_equal(stack_of("scan.OWN", None).images, IMAGES)
    Path("short.own").write_bytes(b"1234")
    for source, message in [
        ("scan.OWN:z", "Leave out ':z'"),
        ("short.own", "short.own: this cannot be read as Own"),
        ("scan.json", r"NIfTI \(.nii, .nii.gz\), .* Bruker, Own \(.own\)"),
    ]:
        with pytest.raises(InputError, match=message):
            read_array(source)


def test_a_format_may_be_a_folder_with_parts_and_a_header(add_format):
    def read(path, part):
        return Image(np.load(path / f"{part}.npy"), header=Header(tuple(FRAME_OFFSETS), "ppm"))

    add_format(read=read, takes_part=True, from_scanner=True)
    Path("scan.own/day").mkdir(parents=True)
    np.save("scan.own/day/z.npy", IMAGES)
    np.testing.assert_array_equal(stack_of("scan.own:day/z", None).images, IMAGES)
    np.testing.assert_array_equal(read_offsets("scan.own:day/z"), FRAME_OFFSETS)


def test_a_colon_is_part_of_a_name_that_exists():
    assert split_source("a.mat: S.z") == (Path("a.mat"), "S.z")
    assert split_source("C:/scans/a.nii") == (Path("C:/scans/a.nii"), None)
    Path("10").mkdir()
    assert split_source("10:30") == (Path("10"), "30")
    with pytest.raises(InputError, match="'am' is not a series number"):
        read_array("10:am")
    Path("10:30").mkdir()
    assert split_source("10:30") == (Path("10:30"), None)
