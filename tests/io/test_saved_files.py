"""Bruker, Analyze, MATLAB and Pulseq files in the forms that users keep them in."""

import shutil
import struct
from pathlib import Path

import hdf5storage
import nibabel
import numpy as np
import pypulseq
import pytest
import scipy.io
import scipy.sparse

from cestlearn import InputError
from cestlearn.io.arrays import read_array
from cestlearn.io.offsets import read_offsets
from cestlearn.io.pulseq import read_pulseq
from references.scanners import FREQUENCY_MHZ, OBLIQUE, write_bruker

IMAGES = np.random.default_rng(0).uniform(10, 900, (6, 5, 2, 4))
OFFSETS = [-3.0, -1.0, 0.0, 3.5]
IN_PPM = {"PVM_SatTransFreqValues": OFFSETS, "PVM_SatTransFreqUnit": "unit_ppm"}


def assert_reads_as(source, values):
    np.testing.assert_allclose(read_array(source).values, values, rtol=1e-6, strict=False)
    assert read_array(source).values.shape == np.shape(values)


def test_zipped_bruker_scans():
    write_bruker("study/7", IMAGES, IN_PPM)
    write_bruker("study/17", 2 * IMAGES, IN_PPM)
    shutil.make_archive("one", "zip", "study/7")
    shutil.move(shutil.make_archive("all", "zip", ".", "study"), "all.PvDatasets")
    for source in ("one.zip", "all.PvDatasets:7", "all.PvDatasets:study/7/pdata/1"):
        assert_reads_as(source, IMAGES)
        assert read_offsets(source).tolist() == OFFSETS
    with pytest.raises(InputError, match=r"study/17, study/7\. Name one"):
        read_array("all.PvDatasets")


@pytest.mark.parametrize(("unit", "scale"), [("unit_ppm", 1), ("unit_hz", FREQUENCY_MHZ)])
def test_the_reference_scan_of_bruker_is_m0(unit, scale):
    listed = {"PVM_SatTransFreqValues": scale * np.array(OFFSETS[1:]), "PVM_SatTransFreqUnit": unit}
    write_bruker("7", IMAGES, listed | {"PVM_SatTransRefScan": "On", "PVM_SatTransRepetitions": 4})
    np.testing.assert_allclose(read_offsets("7"), [-300, *OFFSETS[1:]])
    assert read_array("7").header.m0_frames == (1,)


def test_bruker_coil_images_are_combined():
    coils = (IMAGES[..., None] * [0.6, 0.8]).reshape(6, 5, 2, 8)
    groups = "( 3 )\n(2, <FG_SLICE>, <>, 0, 2) (2, <FG_COIL>, <>, 2, 0) (4, <FG_CYCLE>, <>, 2, 0)"
    write_bruker("7", coils, IN_PPM, VisuFGOrderDescDim=3, VisuFGOrderDesc=groups)
    assert_reads_as("7", IMAGES)


@pytest.mark.parametrize(
    ("kind", "has_position"),
    [(nibabel.Nifti1Pair, True), (nibabel.Spm2AnalyzeImage, True), (nibabel.AnalyzeImage, False)],
)
def test_pairs_of_header_and_image(kind, has_position):
    values = IMAGES.astype("i4")
    values[:2, 0, 0, 0] = 8, 4  # These bytes would also start a DICOM file.
    kind(values, OBLIQUE).to_filename("scan.img")
    for source in ("scan.hdr", "scan.img"):
        assert_reads_as(source, values)
        placement = read_array(source).placement
        assert bool(placement.space_code) == has_position
        assert np.allclose(placement.affine, OBLIQUE, atol=1e-4) == has_position


def cells(values):
    array = np.empty((1, len(values)), dtype=object)
    for index, value in enumerate(values):
        array[0, index] = value
    return array


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_matlab_cells_and_struct_arrays(version):
    frames = list(np.moveaxis(IMAGES, -1, 0))
    scans = np.empty((1, 4), dtype=[("img", object), ("w", object)])
    scans["img"], scans["w"] = cells(frames), cells(list(np.array(OFFSETS)))
    content = {"c": cells(frames), "S": scans, "one": cells([IMAGES])}
    content["table"] = cells(frames).reshape(2, 2)
    if version == "7":
        scipy.io.savemat("scan.mat", content)
    else:
        hdf5storage.savemat("scan.mat", content, store_python_metadata=False)
    for part in ("c", "S.img", "one", "one{1}"):
        assert_reads_as(f"scan.mat:{part}", IMAGES)
    for part in ("c{2}", "S(2).img"):
        assert_reads_as(f"scan.mat:{part}", frames[1])
    assert read_offsets("scan.mat:S.w").tolist() == OFFSETS
    with pytest.raises(InputError, match="order of its images is unknown"):
        read_array("scan.mat:table")
    with pytest.raises(InputError, match="is not an array"):
        read_array("scan.mat:c{5}")


def test_a_sparse_mask_beside_a_string_object():
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def matrix(array_class, content):
        return element(14, element(6, struct.pack("<II", array_class, 0)) + content)

    mask = IMAGES[..., 0, 0] > 400
    scipy.io.savemat("mask.mat", {"roi": scipy.sparse.csc_array(mask)})
    handle = element(5, struct.pack("<2i", 1, 1)) + element(1, b"") + element(6, bytes(4))
    names = b"".join(element(1, name) for name in (b"folder", b"MCOS", b"string"))
    with Path("mask.mat").open("ab") as file:
        file.write(matrix(17, names + matrix(13, handle)))
    assert_reads_as("mask.mat", mask)


def sequence(levels_ut=(1,), n_slices=0, unsaturated_first=False, in_ppm=False, **definitions):
    written, adc = pypulseq.Sequence(), pypulseq.make_adc(1, duration=1e-3)
    readout = pypulseq.make_block_pulse(0.38, duration=1e-3)
    gradient = pypulseq.make_trapezoid("z", area=100, duration=1e-3)
    if unsaturated_first:
        written.add_block(adc)
    for level in levels_ut:
        for offset in OFFSETS:
            at = {"freq_ppm": offset} if in_ppm else {"freq_offset": 127.729 * offset}
            flip = 2 * np.pi * 42.577 * level * 0.002
            written.add_block(pypulseq.make_block_pulse(flip, duration=0.002, **at))
            for number in range(n_slices):
                readout.freq_offset = 500.0 * number
                written.add_block(readout, gradient)
                written.add_block(adc)
            written.add_block(adc)
    for key, value in {"offsets_ppm": OFFSETS, **definitions}.items():
        written.set_definition(key, value)
    written.write("a.seq", check_timing=False)
    return read_pulseq(Path("a.seq"))


def test_the_readout_is_not_taken_for_the_saturation():
    assert sequence(n_slices=6).peak_b1_ut == pytest.approx(1, rel=1e-3)


def test_the_saturation_time_is_stated_or_follows_from_the_train():
    assert sequence(Tsat=2, n_pulses=3, tp=0.1, td=0.05).saturation_s == 2
    assert sequence(n_pulses=3, tp=0.1, td=0.05).saturation_s == 0.4
    assert sequence(n_pulses=3, tp=0.1).saturation_s is None


def test_the_pulses_tell_the_frequency_that_a_sequence_was_made_for():
    assert sequence().design_frequency_mhz == 127.729
    assert sequence(FREQ=123.2).design_frequency_mhz == 127.729
    assert sequence(in_ppm=True).design_frequency_mhz is None
    assert sequence(in_ppm=True, FREQ=298).suits_any_field


@pytest.mark.parametrize("flag", [1, "True"])
def test_an_unlisted_m0_scan_comes_first(flag):
    header = sequence(unsaturated_first=True, run_m0_scan=flag)
    assert (header.offsets, header.m0_frames) == ((-300, *OFFSETS), (1,))
    assert sequence(run_m0_scan="False").offsets == tuple(OFFSETS)


def test_b1_levels_are_not_taken_for_repeats():
    header, n = sequence(levels_ut=(0.9, 0.3), n_slices=2), len(OFFSETS)
    assert header.offsets == 2 * tuple(OFFSETS)
    assert [(level.b1_ut, level.frames[0]) for level in header.levels] == [(0.3, n), (0.9, 0)]
    assert sequence(levels_ut=(0.6, 0.6)).peak_b1_ut == pytest.approx(0.6, rel=1e-3)
