"""DICOM series against the arrays that they were written from, and against dcm2niix."""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest

from cestlearn import InputError
from cestlearn.io.arrays import read_array
from references.scanners import FREQUENCY_MHZ, IDENTIFIERS, OBLIQUE, DicomWriter
from references.scans import FRAME_OFFSETS, contents, in_space, raw_images, save_offsets

IMAGES = np.random.default_rng(0).uniform(10, 900, (6, 8, 3, 12)).astype("f4")
KINDS = {
    "classic": DicomWriter.classic,
    "mosaic": DicomWriter.mosaic,
    "enhanced": DicomWriter.enhanced,
    "enhanced volumes": lambda writer: writer.enhanced(one_file=False),
}


def assert_reads_as(source, values, affine=OBLIQUE):
    array = read_array(str(source))
    ours = in_space(array.values, array.placement.affine)
    theirs = in_space(np.reshape(values, (*values.shape[:3], -1)), affine)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-6, atol=0.02)
    np.testing.assert_allclose(ours[1], theirs[1], atol=2e-3)


def assert_agrees_with_dcm2niix(folder):
    command = [sys.executable, "-m", "dcm2niix", "-o", ".", "-f", "theirs", str(folder)]
    subprocess.run(command, check=True, capture_output=True)
    theirs = nibabel.load("theirs.nii")
    assert_reads_as(folder, theirs.get_fdata(), theirs.affine)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("direction", [1, -1])
def test_every_kind_gives_its_values_and_affine(kind, direction):
    affine = OBLIQUE * [1, 1, direction, 1]
    KINDS[kind](DicomWriter("scan", IMAGES, affine))
    assert_reads_as("scan", IMAGES, affine)
    assert read_array("scan").header.frequency_mhz == FREQUENCY_MHZ


@pytest.mark.parametrize("name", ["siemens_dwi_0.dcm.gz", "philips_mprage.dcm.gz"])
def test_a_real_mosaic_and_a_real_enhanced_file_agree_with_dcm2niix(name):
    Path("scan").mkdir()
    with gzip.open(Path(nibabel.__file__).parent / "nicom/tests/data" / name) as file:
        dataset = pydicom.dcmread(file)
    # Their pixels were blanked.
    dataset.PixelData = (np.arange(len(dataset.PixelData) // 2) % 1999).astype("<u2").tobytes()
    dataset.save_as("scan/image")
    assert_agrees_with_dcm2niix("scan")


def test_the_measured_phantom_agrees_with_dcm2niix(measured_scans):
    shutil.unpack_archive(measured_scans / "siemens_phantom/aptw.zip")
    assert_agrees_with_dcm2niix("aptw")
    zipped = read_array(str(measured_scans / "siemens_phantom/aptw.zip"))
    np.testing.assert_array_equal(zipped.values, read_array("aptw").values)
    assert zipped.header.frame_s == pytest.approx(7.547, abs=0.002)


@pytest.mark.parametrize("kept", ["AcquisitionNumber", "InstanceNumber", "AcquisitionTime"])
def test_any_one_of_the_numbers_gives_the_order(kept):
    def strip(dataset, z, frame):
        for key in {"AcquisitionNumber", "InstanceNumber", "AcquisitionTime"} - {kept}:
            delattr(dataset, key)

    DicomWriter("scan", IMAGES).classic(strip)
    assert_reads_as("scan", IMAGES)


def test_copies_phases_and_other_files_are_passed_over():
    paths = DicomWriter("scan/a b", IMAGES).classic()
    shutil.copy(paths[1, 2], "scan/copy")
    Path("scan/notes.txt").write_text("coffee")
    phase = pydicom.dcmread(paths[0, 0])
    phase.ImageType, phase.InstanceNumber = ["ORIGINAL", "PRIMARY", "P"], 99
    phase.save_as("scan/phase")
    assert_reads_as("scan", IMAGES)
    assert_reads_as(shutil.make_archive("packed", "zip", "scan"), IMAGES)


def test_philips_series_share_one_scale():
    def rescale(dataset, z, frame):
        block = dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True)
        block.add_new(0x0E, "FL", 1 / dataset.RescaleSlope)
        dataset.RescaleSlope, dataset.RescaleIntercept = round(3 * dataset.RescaleSlope, 7), -3
        dataset.RescaleType = "normalized"

    DicomWriter("scan", IMAGES).classic(rescale)
    assert_reads_as("scan", IMAGES)


def test_a_folder_of_several_series_needs_a_choice():
    for frame in range(3):
        DicomWriter("study", IMAGES[..., frame : frame + 1], series=9 + frame).classic()
    with pytest.raises(InputError, match=r"9 \(3 slices × 1 frames\), 10 .* study:9"):
        read_array("study")
    assert_reads_as("study:10", IMAGES[..., 1])
    assert_reads_as("study:9-11", IMAGES[..., :3])


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ([(1, 4)], "from 11 to 12 frames"),
        ([(0, 3), (1, 4), (2, 5), (3, 5)], "different frames"),
        ([(1, frame) for frame in range(12)], "no slice is missing"),
    ],
)
def test_missing_files_are_noticed(lost, message):
    paths = DicomWriter("scan", IMAGES[:, :, [0, 1, 2, 0]]).classic()
    for key in lost:
        paths[key].unlink()
    with pytest.raises(InputError, match=message):
        read_array("scan")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda frame: {"EchoTime": 2 + frame % 2}, "several echo times"),
        (
            lambda frame: dict.fromkeys(["AcquisitionNumber", "InstanceNumber", "AcquisitionTime"]),
            "order is unknown",
        ),
        (lambda frame: {"PixelSpacing": [1, 1 + frame]}, "differ in size"),
        (lambda frame: {"ImagePositionPatient": None}, "lacks its position"),
        (lambda frame: {"Rows": 60_000, "Columns": 60_000}, "past the limit"),
    ],
)
def test_doubtful_series_are_refused(values, message):
    DicomWriter("scan", IMAGES).classic(lambda dataset, z, frame: dataset.update(values(frame)))
    with pytest.raises(InputError, match=message):
        read_array("scan")


@pytest.mark.parametrize("n_bytes", [400, -20])
def test_a_file_that_is_cut_short_is_named(n_bytes):
    path = DicomWriter("scan", IMAGES).classic()[1, 1]
    path.write_bytes(path.read_bytes()[:n_bytes])
    with pytest.raises(InputError, match=f"{path.name}.*again"):
        read_array("scan")


def test_offsets_from_the_siemens_protocol(run, without_figures):
    listed = "|".join(f"{offset * FREQUENCY_MHZ:.0f}" for offset in FRAME_OFFSETS)
    protocol = f'x = 1\nsWipMemBlock.tFree\t = \t""l:|{listed}|d:x""\n'.encode()

    def add_protocol(dataset, z, frame):
        dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x20, "OB", protocol)

    DicomWriter("scan", raw_images()).classic(add_protocol)
    assert "-300 -100 -50 -20 -12 -9 -7.25" in run("inspect", "scan")


def test_nothing_of_the_patient_reaches_an_output(run):
    DicomWriter("scan", raw_images()).classic()
    offsets = ("--offsets", save_offsets("offsets.txt"))
    printed = "".join(
        run(c, "scan", *offsets, "--out", f"out/{c}") for c in ("inspect", "convert", "fit")
    )
    written = b"".join(contents("out").values()).decode("latin-1")
    assert "amide_amplitude" in written
    assert not [word for word in IDENTIFIERS if word in printed + written]


def test_a_missing_library_gives_the_install_command(monkeypatch, refusal):
    DicomWriter("scan", IMAGES).classic()
    monkeypatch.setattr("cestlearn.core.errors.find_spec", lambda name: None)
    assert "pip install '.[dicom]'" in refusal("inspect", "scan")


def test_times_that_contradict_the_instance_numbers_are_refused():
    def past_midnight(dataset, z, frame):
        dataset.AcquisitionNumber, dataset.AcquisitionTime = 1, f"{(20 + frame) % 24:02}0000"

    DicomWriter("scan", IMAGES).classic(past_midnight)
    with pytest.raises(InputError, match="order is unknown"):
        read_array("scan")
