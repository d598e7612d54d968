"""Arguments that are easy to type in Python, and that must not give other maps in silence."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest

import cestlearn
from cestlearn import CestWarning, InputError
from references.scans import FRAME_OFFSETS, raw_images, save

OFFSETS = list(FRAME_OFFSETS)
SHAPE = raw_images().shape[:3]


@pytest.mark.parametrize("change", ["folder", "file"])
def test_a_loaded_scan_is_never_read_from_another_subjects_file(change, monkeypatch, trained):
    Path("other").mkdir()
    save("other/scan.nii", raw_images(seed=2))
    scan = cestlearn.load_scan(save("scan.nii", raw_images(seed=1)), OFFSETS)
    before = cestlearn.fit_scan(scan, t1_map=np.ones(SHAPE))["baseline"]
    if change == "folder":
        monkeypatch.chdir("other")
    else:
        save("scan.nii", raw_images(seed=2))
        os.utime("scan.nii", (1, 1))
    np.testing.assert_array_equal(cestlearn.fit_scan(scan)["baseline"], before)
    with pytest.raises(InputError, match="Load it again"):
        cestlearn.fit_scan(scan, t1_map=np.ones(SHAPE))
    model = cestlearn.load_model(trained)
    model.card = replace(model.card, m0_frames=(1,))  # It needs the scan to be read differently.
    with pytest.raises(InputError, match="Load it again"):
        cestlearn.predict_scan(model, scan)


def test_an_affine_that_cannot_be_used_draws_a_caution():
    half = np.ones(SHAPE, np.uint8)
    half[0] = 0
    mask = nibabel.Nifti1Image(half, np.diag([-1, 1, 1, 1]))
    with pytest.warns(CestWarning, match="affine of the mask image is ignored"):
        cestlearn.load_scan(raw_images(), OFFSETS, mask=mask)
    with warnings.catch_warnings(action="error"):
        cestlearn.load_scan(raw_images(), OFFSETS, mask=np.ones(SHAPE))


def test_edits_to_the_array_of_a_nibabel_image_count():
    mask = nibabel.load(save("mask.nii", np.ones(SHAPE, np.uint8)))
    mask.get_fdata()[:2] = 0
    scan = cestlearn.load_scan(save("scan.nii", raw_images()), OFFSETS, mask=mask)
    np.testing.assert_array_equal(scan.mask, mask.get_fdata() > 0)


def test_keywords_that_would_be_ignored_are_refused(trained):
    scan = cestlearn.load_scan(raw_images(), OFFSETS, b0_map=np.zeros(SHAPE))
    twice = cestlearn.load_scan(np.tile(raw_images(), 2), OFFSETS, repeats="each")
    for call, words in [
        (lambda: cestlearn.fit_scan(scan, b0_correction=False), "would ignore `b0_map`"),
        (lambda: cestlearn.predict_scan(trained, scan, b0_map=0), "would ignore `b0_map`"),
        (lambda: cestlearn.fit_scan(twice.time_points[1], repeats="average"), "chosen already"),
        (lambda: cestlearn.fit_scan(scan, save_spectra=True), "`save` method"),
        (lambda: cestlearn.load_scan(raw_images(), OFFSETS, method="kale"), "to `fit_scan`"),
        (lambda: cestlearn.fit_scan(twice, subject="../up"), "cannot name a folder"),
        (lambda: cestlearn.load_scans([scan]), "path of a subjects table"),
        (lambda: scan.z_spectra(0.72), "index of a B1 level"),
    ]:
        with pytest.raises(InputError, match=words):
            call()


@pytest.mark.filterwarnings("ignore::cestlearn.CestWarning")
def test_predicted_maps_keep_their_regions_in_a_folder(trained, cohort, monkeypatch):
    *_, scan = cestlearn.load_scans(cohort / "subjects.csv")
    maps = cestlearn.predict_scan(trained, scan)
    monkeypatch.chdir(maps.save("maps"))
    regions = [set(one.regions().region) for one in (maps, cestlearn.load_maps("."))]
    assert regions[0] == regions[1] > {"all"}


def test_both_files_of_a_pair_are_watched():
    nibabel.save(nibabel.Nifti1Pair(raw_images(), np.eye(4)), "scan.hdr")
    scan = cestlearn.load_scan("scan.hdr", OFFSETS)
    os.utime("scan.img", (1, 1))
    with pytest.raises(InputError, match="Load it again"):
        cestlearn.fit_scan(scan, t1_map=np.ones(SHAPE))
