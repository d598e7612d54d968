"""DICOM and PAR/REC files as vendors, archives and anonymisers leave them."""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from cestlearn import InputError
from cestlearn.core.cautions import CestWarning, collect_cautions
from cestlearn.io.arrays import read_array
from cestlearn.io.sidecars import unit_in_sidecar
from cestlearn.io.space import Space
from references.scanners import FREQUENCY_MHZ, OBLIQUE, DicomWriter, item
from references.scans import in_space, save

IMAGES = np.random.default_rng(0).uniform(10, 900, (6, 8, 2, 3)).astype("f4")
NIBABEL = Path(nibabel.__file__).parent
PYDICOM = Path(pydicom.__file__).parent / "data/test_files"


def assert_reads_as(source, values, affine=OBLIQUE, atol_mm=2e-3):
    array = read_array(source)
    ours = in_space(array.values, array.placement.affine)
    theirs = in_space(np.reshape(values, (*values.shape[:3], -1)), affine)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-5, atol=0.02)
    np.testing.assert_allclose(ours[1], theirs[1], atol=atol_mm)


def dcm2niix(source):
    command = [sys.executable, "-m", "dcm2niix", "-o", ".", "-f", "theirs", source]
    subprocess.run(command, check=True, capture_output=True)
    theirs = nibabel.load("theirs.nii")
    return theirs.get_fdata(), theirs.affine


def rewrite(edit):
    for path in Path("scan").iterdir():
        dataset = pydicom.dcmread(path)
        edit(dataset)
        dataset.save_as(path)


def real_mosaic():
    Path("scan").mkdir()
    with gzip.open(NIBABEL / "nicom/tests/data/siemens_dwi_0.dcm.gz") as file:
        dataset = pydicom.dcmread(file)
    dataset.PixelData = (np.arange(len(dataset.PixelData) // 2) % 1999).astype("<u2").tobytes()
    dataset.save_as("scan/image")
    return dcm2niix("scan")


def add_private(dataset, group, creator, element, kind, value):
    dataset.private_block(group, creator, create=True).add_new(element, kind, value)


@pytest.mark.parametrize("encoding", ["with file meta", "explicit", "implicit"])
def test_files_without_a_preamble(encoding):
    paths = DicomWriter("scan", IMAGES).classic()
    for path in paths.values():
        if encoding == "with file meta":
            path.write_bytes(path.read_bytes()[132:])
            continue
        dataset = pydicom.dcmread(path)
        dataset.preamble = None
        del dataset.file_meta
        dataset.save_as(path, implicit_vr=encoding == "implicit", little_endian=True)
    Path("scan/._junk").write_bytes(b"\0\5\26\7" + bytes(200))
    assert_reads_as("scan", IMAGES)
    assert read_array(str(paths[0, 0])).values.shape == (6, 8, 1, 1)


def test_an_unreadable_private_tag_does_no_harm():
    def damage(dataset):
        add_private(dataset, 0x09, "OTHER", 0x01, "US", 1)
        tag = Tag(0x0009_1001)
        dataset._dict[tag] = RawDataElement(tag, "FD", 6, b"123456", 0, False, True)

    DicomWriter("scan", IMAGES).mosaic()
    rewrite(damage)
    with pytest.raises(pydicom.errors.BytesLengthException):
        list(pydicom.dcmread(next(Path("scan").iterdir())))
    assert_reads_as("scan", IMAGES)
    assert read_array("scan").header.frequency_mhz == FREQUENCY_MHZ


def test_a_moved_private_block_is_followed():
    def move(dataset, z, frame):
        add_private(dataset, 0x2005, "OTHER", 0x0E, "FL", 77)
        scale = 1 / dataset.RescaleSlope
        add_private(dataset, 0x2005, "Philips MR Imaging DD 001", 0x0E, "FL", scale)
        dataset.RescaleSlope, dataset.RescaleIntercept = round(3 * dataset.RescaleSlope, 7), -3
        add_private(dataset, 0x29, "OTHER", 0x20, "OB", b"no")
        protocol = b'sWipMemBlock.tFree = ""l:|-480|0|480|d:""\n'
        add_private(dataset, 0x29, "SIEMENS CSA HEADER", 0x20, "OB", protocol)

    DicomWriter("scan", IMAGES).classic(move)
    assert_reads_as("scan", IMAGES)
    assert read_array("scan").header.offsets == (-480, 0, 480)


def test_a_real_mosaic_without_its_csa_header():
    clean = real_mosaic()
    rewrite(lambda dataset: dataset.pop(0x0029_1010))
    with collect_cautions() as cautions:
        assert_reads_as("scan", *clean)
    assert not cautions
    rewrite(lambda dataset: dataset.pop(0x0029_1020))
    with pytest.warns(CestWarning, match="default order"):
        assert_reads_as("scan", *clean)
        space = Space("scan", clean[0].shape, read_array("scan").placement)
    coarse = save("coarse.nii", np.ones((64, 64, 24)), clean[1] @ np.diag([2, 2, 2, 1]))
    with pytest.raises(InputError, match="lost the order of its slices"):
        space.volume(coarse)
    rewrite(pydicom.Dataset.remove_private_tags)
    with pytest.raises(InputError, match="Export it with private tags"):
        read_array("scan")


def test_the_protocol_counts_and_orders_a_mosaic_without_its_image_header():
    downwards = OBLIQUE @ np.diag([1, 1, -1, 1])

    def keep_only_the_protocol(dataset):
        del dataset[0x0029_1010]
        protocol = b"sSliceArray.lSize = 2\nsSliceArray.ucImageNumbTra = 0x1\n"
        add_private(dataset, 0x29, "SIEMENS CSA HEADER", 0x20, "OB", protocol)

    DicomWriter("scan", IMAGES, downwards).mosaic()
    rewrite(keep_only_the_protocol)
    assert_reads_as("scan", IMAGES, downwards)


@pytest.mark.parametrize(("n_slices", "rows", "columns"), [(4, 2, 2), (5, 2, 3)])
def test_a_united_imaging_grid(n_slices, rows, columns):
    images = np.random.default_rng(0).uniform(10, 900, (6, 6, n_slices, 2))
    tiles = np.pad(images, [(0, 0), (0, 0), (0, rows * columns - n_slices), (0, 0)])
    grid = np.hstack([np.vstack(np.moveaxis(r, 2, 0)) for r in np.split(tiles, rows, axis=2)])

    def mark(dataset, z, frame):
        dataset.Manufacturer, dataset.ImageType = "UIH", ["ORIGINAL", "PRIMARY", "M", "VFRAME"]
        add_private(dataset, 0x65, "Image Private Header", 0x50, "DS", n_slices)

    DicomWriter("scan", grid[:, :, None]).classic(mark)
    assert_reads_as("scan", images)


def test_only_a_private_tag_marks_the_phase_images_of_ge():
    def mark(dataset, z, frame):
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "OTHER"]
        add_private(dataset, 0x43, "GEMS_PARM_01", 0x2F, "SS", frame % 2)

    both = np.stack([IMAGES, IMAGES[::-1]], axis=-1).reshape(6, 8, 2, -1)
    DicomWriter("scan", both).classic(mark)
    assert_reads_as("scan", IMAGES)
    assert_reads_as("scan:phase", IMAGES[::-1])


def real_world(slope, intercept, unit):
    code = item(CodeValue=unit, CodeMeaning="no units" if unit == "1" else unit)
    scale = {"RealWorldValueSlope": float(slope), "RealWorldValueIntercept": float(intercept)}
    return [item(**scale, MeasurementUnitsCodeSequence=[code])]


def test_a_philips_field_map_beside_its_magnitude(run):
    def as_philips(dataset, z, frame):
        slope, is_map = dataset.RescaleSlope, frame == 1
        del dataset.RescaleSlope, dataset.RescaleIntercept
        mapping = (slope, -501, "Hz") if is_map else (3 * slope, -3, "1")
        dataset.RealWorldValueMappingSequence = real_world(*mapping)
        add_private(dataset, 0x2005, "Philips MR Imaging DD 001", 0x0E, "FL", 1 / slope)

    DicomWriter("scan", IMAGES[..., :2]).classic(as_philips)
    with pytest.raises(InputError, match=r"magnitude and map images.* scan:magnitude or scan:map"):
        read_array("scan")
    assert_reads_as("scan:magnitude", IMAGES[..., 0])
    assert_reads_as("scan:3.map", IMAGES[..., 1] - 500)
    units = [read_array(f"scan:{kind}").header.value_unit for kind in ("magnitude", "map")]
    assert units == [None, "hz"]
    run("convert", "scan:map", "--out=field")
    assert unit_in_sidecar("field/image.nii.gz") == "hz"


def test_an_enhanced_file_maps_each_frame_to_its_unit():
    def to_hz(dataset):
        for frame in dataset.PerFrameFunctionalGroupsSequence:
            slope = frame.PixelValueTransformationSequence[0].RescaleSlope
            frame.RealWorldValueMappingSequence = real_world(slope, -501, "Hz")

    DicomWriter("scan", IMAGES).enhanced()
    rewrite(to_hz)
    assert_reads_as("scan", IMAGES - 500)


@pytest.mark.parametrize(
    ("syntax", "remedy"),
    [
        (pydicom.uid.JPEGLosslessSV1, "pip install pylibjpeg pylibjpeg-libjpeg"),
        (pydicom.uid.JPEGExtended12Bit, "pip install pylibjpeg pylibjpeg-libjpeg"),
        (pydicom.uid.JPEGLSLossless, "pip install pyjpegls"),
        (pydicom.uid.HTJ2KLossless, "pip install pylibjpeg pylibjpeg-openjpeg"),
        (pydicom.uid.MPEG2MPML, r"Export them uncompressed\."),
    ],
)
def test_each_compression_names_its_decoder(syntax, remedy):
    dataset = pydicom.dcmread(PYDICOM / "MR_small_RLE.dcm")
    dataset.file_meta.TransferSyntaxUID = syntax  # No decoder can read this, installed or not.
    dataset.save_as("image")
    with pytest.raises(InputError, match=remedy):
        read_array("image")


def test_a_real_par_file_agrees_with_dcm2niix():
    for suffix in ("PAR", "REC"):
        shutil.copy(NIBABEL / f"tests/data/phantom_EPI_asc_CLEAR_2_1.{suffix}", f"scan.{suffix}")
    theirs = dcm2niix("scan.PAR")
    assert_reads_as("scan.PAR", *theirs, atol_mm=0.02)
    assert_reads_as("scan.REC", *theirs, atol_mm=0.02)


def test_each_plane_of_a_par_file_has_its_own_scale():
    path = NIBABEL / "tests/data/phantom_varscale.PAR"
    with path.open() as par, path.with_suffix(".REC").open("rb") as rec:
        header = nibabel.parrec.PARRECHeader.from_fileobj(par)
        theirs = np.asarray(nibabel.parrec.PARRECArrayProxy(rec, header, scaling="fp"))
    np.testing.assert_allclose(read_array(str(path)).values, theirs, rtol=1e-5)


def test_a_real_par_field_map_is_read_in_hz():
    shutil.copy(NIBABEL / "tests/data/fieldmap.PAR", "b0.PAR")
    np.repeat([100, 2170], 80 * 80 * 10).astype("<u2").tofile("b0.REC")
    with pytest.raises(InputError, match=r"b0\.PAR:magnitude or b0\.PAR:map"):
        read_array("b0.PAR")
    np.testing.assert_allclose(read_array("b0.PAR:map").values, 2170 * 0.2442 - 500, rtol=1e-5)
    np.testing.assert_allclose(read_array("b0.PAR:magnitude").values, 100 / 1.18623e-3, rtol=1e-5)
    assert read_array("b0.PAR:map").header.value_unit == "hz"
