"""Every file that is read for a subject is in its fingerprint, and records come back whole."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from cestlearn.evaluation.regions import Estimate
from cestlearn.io.fingerprints import fingerprint
from cestlearn.io.records import read_record, write_record
from cestlearn.io.scans import SeriesFiles, SubjectFiles
from cestlearn.io.tensor_files import write_tensors
from cestlearn.physics.presets import PRESETS

BRUKER = ("study/7/method", "study/7/pdata/1/2dseq", "study/7/pdata/1/visu_pars")


def write(*names, text="{}"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def of(images, folder="."):
    series = SeriesFiles(f"{folder}/{images}", f"{folder}/w.txt")
    return fingerprint(SubjectFiles("a", (series,), labels=f"{folder}/roi.nii"), Path("dicom/out"))


@pytest.mark.parametrize(
    ("images", "changed"),
    [
        *(("z.nii", name) for name in ("w.txt", "z.json", "m0.nii", "roi.nii", "roi.tsv")),
        ("z.hdr", "z.img"),
        ("dicom:15", "dicom/deep/2"),
        *((images, BRUKER[0]) for images in ("study:7", "study/7/pdata/1", BRUKER[1])),
        (BRUKER[0], BRUKER[1]),
    ],
)
def test_a_change_in_any_file_that_is_read_shows(images, changed):
    write("z.nii", "w.txt", "m0.nii", "roi.nii", "z.hdr", "z.img", "dicom/1", *BRUKER)
    write("z.json", text='{"m0_file": "m0.nii"}')
    before = of(images)
    write("other.nii", "dicom/out/.unfinished/map.nii", "study/8/method")
    assert of(images) == before
    write(changed, text="{ }")
    assert of(images) != before


def test_files_may_move_but_their_part_counts():
    write("here/z.mat", "here/w.txt", "here/roi.nii")
    shutil.copytree("here", "there")
    assert of("z.mat:a", "here") == of("z.mat:a", "there") != of("z.mat:b", "there")


def test_a_record_keeps_types_and_values():
    plain = [PRESETS["five_pool_7t"], {1: Estimate(0.1, math.inf)}, (np.float32(0.1), None, True)]
    image = np.arange(6.0).reshape(2, 3).T[::-1]
    write_record(Path("record"), [plain, image])
    found, found_image = read_record(Path("record"))
    assert found == plain and repr(found) == repr(plain) and (found_image == image).all()


@pytest.mark.parametrize("name", [("pathlib", "Path"), ("cestlearn.io.records", "Path")])
def test_a_record_builds_no_other_class(name):
    write_tensors(Path("record"), {}, ["record", *name, {}])
    assert read_record(Path("record")) is None
