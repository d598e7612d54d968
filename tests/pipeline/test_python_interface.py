"""`load_scan`, `fit_scan`, `predict_scan` and `load_maps`, against the commands and known maps."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch

import cestlearn
from cestlearn import CestWarning, InputError, fit_scan, load_maps, load_scan, predict_scan
from references.scans import (
    AFFINE,
    FRAME_OFFSETS,
    OFFSETS,
    contents,
    load,
    random_parameters,
    raw_images,
    save,
    save_offsets,
)
from references.scipy_fit import lorentzians

pytestmark = pytest.mark.usefixtures("without_figures")
SHAPE = (6, 5, 2)
IMAGES = raw_images(SHAPE)
MASK = np.arange(60).reshape(SHAPE) % 7 > 0
LABELS = np.arange(60).reshape(SHAPE) % 3


@pytest.fixture
def files():
    save("scan.nii", IMAGES), save_offsets("ppm.txt")
    return {"offsets": "ppm.txt", "mask": save("m.nii", MASK), "labels": save("l.nii", LABELS)}


def options(keywords):
    return [f"--{key.replace('_', '-')}={value}" for key, value in keywords.items()]


def assert_same(maps, other):
    assert maps.keys() == other.keys()
    for name in maps:
        np.testing.assert_array_equal(maps[name], other[name], err_msg=name)


@pytest.mark.parametrize("how", [{}, {"method": "kale", "k": 2}, {"pca": 5, "skip_frames": 9}])
def test_python_writes_the_folder_of_the_command(run, files, how):
    run("fit", "scan.nii", *options(files | how), "--out=command")
    maps = fit_scan(load_scan("scan.nii", **files), **how)
    assert maps.save("python") == Path("python")
    assert contents("python") == contents("command")
    for name in maps:
        np.testing.assert_array_equal(maps[name], load(f"command/{name}.nii.gz"), err_msg=name)
    pd.testing.assert_frame_equal(maps.regions(), pd.read_csv("command/regions.csv"), rtol=1e-5)


def test_the_maps_and_spectra_are_those_that_went_in():
    scan = load_scan(raw_images(SHAPE, noise=0), FRAME_OFFSETS, mask=MASK)
    maps, parameters = fit_scan(scan, b0_correction=False), random_parameters(SHAPE)
    order = np.argsort(OFFSETS)
    z = np.where(MASK[..., None], lorentzians(parameters, OFFSETS)[..., order], np.nan)
    np.testing.assert_allclose(maps["amide_amplitude"][MASK], parameters[MASK, 4], atol=2e-4)
    assert np.isnan(maps["amide_amplitude"][~MASK]).all() and (scan.mask == MASK).all()
    np.testing.assert_array_equal(maps["status"], ~MASK)
    np.testing.assert_allclose(maps.offsets_ppm, OFFSETS[order], atol=1e-4)
    for spectra in (scan.z_spectra()[0], maps.corrected_spectra, maps.fitted_spectra):
        np.testing.assert_allclose(spectra, z, atol=1e-4)


def test_files_arrays_and_nibabel_images_give_the_same_maps(files):
    expected, before = fit_scan("scan.nii", **files), IMAGES.copy()
    np.testing.assert_array_equal(expected.nifti("mt_amplitude").affine, AFFINE)
    images = {key: nibabel.load(files[key], mmap=False) for key in ("mask", "labels")}
    found = fit_scan(nibabel.Nifti1Image(IMAGES, AFFINE), offsets=list(FRAME_OFFSETS), **images)
    assert_same(found, expected)
    np.testing.assert_array_equal(found.nifti("mt_amplitude").affine, AFFINE)
    scan = load_scan(torch.from_numpy(IMAGES), FRAME_OFFSETS, mask=MASK)
    assert_same(found := fit_scan(scan, labels=LABELS), expected)
    assert found.regions()["mean"].equals(expected.regions()["mean"])
    found["amide_amplitude"][:] = 0
    assert_same(found, expected), np.testing.assert_array_equal(IMAGES, before)


def test_several_b1_levels_are_a_list(run, cohort):
    scan = next(cestlearn.load_scans(cohort / "subjects.csv"))
    folder, levels = cohort / scan.subject, [series.b1_ut for series in scan.series]
    arrays = load_scan(
        [nibabel.load(folder / f"cest_{n}.nii.gz") for n in (2, 1)],
        np.loadtxt(folder / "offsets_1.txt"),
        b1_ut=np.array(levels[::-1]),
        mask=folder / "mask.nii.gz",
        b1_map=folder / "b1_map.nii.gz",
        t1_map=folder / "t1_map.nii.gz",
    )
    assert_same(fit_scan(arrays, target_b1_ut=0.8), fit_scan(scan, target_b1_ut=0.8))


def test_time_points_stay_apart_and_survive_a_folder(run):
    each = [raw_images(SHAPE, seed=seed) for seed in range(10)]
    save("scan.nii", np.concatenate(each, axis=3)), save_offsets("ppm.txt")
    with pytest.raises(InputError, match="`repeats='each'`"):
        load_scan("scan.nii", "ppm.txt")
    scan = load_scan("scan.nii", "ppm.txt", repeats="each")
    maps = fit_scan(scan)
    assert "at 10 time points" in repr(scan) and "at 10 time points" in repr(maps)
    assert maps.nifti("noe_amplitude").shape == (*SHAPE, 10)
    alone = fit_scan(each[9], offsets=FRAME_OFFSETS)
    np.testing.assert_array_equal(maps["noe_amplitude"][..., 9], alone["noe_amplitude"])
    assert_same(fit_scan(scan.time_points[9]), alone)
    maps.save("python")
    run("fit", "scan.nii", "--offsets=ppm.txt", "--repeats=each", "--out=command")
    assert contents("python") == contents("command")
    assert_same(load_maps("command"), maps), assert_same(load_maps("command/scan_repeat_10"), alone)


def test_a_folder_gives_back_its_maps_regions_spectra_and_cautions(files):
    maps = fit_scan("scan.nii", **files, method="kale_groupwise", ld_spectra=True)
    save(maps.save("out", save_spectra=True) / "mine.nii.gz", MASK)
    loaded = load_maps("out")
    assert_same(loaded, maps)
    assert list(loaded.cautions) == list(maps.cautions) != []
    pd.testing.assert_frame_equal(loaded.regions(), maps.regions(), rtol=1e-5)
    np.testing.assert_array_equal(loaded.corrected_spectra, maps.corrected_spectra)
    np.testing.assert_allclose(loaded.fitted_spectra, load("out/fitted_spectra.nii.gz"), atol=1e-6)
    assert_same(load_maps(loaded.save("again")), maps)
    with pytest.raises(InputError, match="`save_spectra=True`"):
        _ = load_maps(maps.save("lean")).corrected_spectra


def test_a_prediction_is_that_of_the_command(run, refusal, cohort, trained):
    run("predict", trained, "--table", cohort / "subjects.csv", "--out=command")
    scan = list(cestlearn.load_scans(cohort / "subjects.csv"))[-1]
    with pytest.raises(InputError, match="Name the folder of one"):
        load_maps("command")
    expected = load_maps(f"command/{scan.subject}")
    for model in (trained, cestlearn.load_model(trained)):
        assert_same(maps := predict_scan(model, scan), expected)
    assert repr(maps).startswith("<Predicted maps of 'tumour_1': 24 × 30 × 3")
    assert "label_1" in set(maps.regions()["region"])


def test_a_loaded_scan_needs_its_files_no_more(cohort, trained):
    shutil.copytree(cohort, "copy")
    scan = next(cestlearn.load_scans("copy/subjects.csv"))
    shutil.rmtree("copy")
    fitted, predicted = (m["mt_amplitude"] for m in (fit_scan(scan), predict_scan(trained, scan)))
    assert np.nanmedian(abs(fitted - predicted)) < 0.01


def test_a_preset_is_copied_and_edited(run):
    pools = cestlearn.pool_mapping("five_pool_7t")
    del pools["pools"]["amine"]
    pools["pools"]["amide"]["center"] = np.float32(3.5)
    maps = fit_scan(IMAGES, offsets=FRAME_OFFSETS, pools=pools)
    assert "amine_amplitude" not in maps and (maps["amide_center"] == 3.5).all()
    assert "amine" in cestlearn.pool_mapping("five_pool_7t")["pools"]
    assert load_maps(maps.save("out")).pools == maps.pools
    with pytest.raises(KeyError, match="Did you mean 'amide_amplitude'"):
        maps["amine_amplitude"]


def test_cautions_are_warnings_that_name_their_subject():
    with pytest.warns(CestWarning, match="^rat: PCA can erase") as heard:
        maps = fit_scan(IMAGES, offsets=FRAME_OFFSETS, pca=5, subject="rat")
    assert [warning.message for warning in heard] == list(maps.cautions)
    assert {warning.filename for warning in heard} == {__file__}


@pytest.mark.parametrize(
    ("keywords", "in_python", "in_a_shell"),
    [
        ({"k": 1}, "`k` is 1", "--k is 1"),
        ({"target_b1_ut": -1}, "`target_b1_ut` is -1", "--target-b1-ut is -1"),
        ({"method": "kael"}, "Did you mean 'kale'?", "--method is 'kael'"),
        ({"r_s": 70}, "such as `method='kale'`", "such as --method kale"),
        ({"offset_unit": "hz"}, "`frequency_mhz`", "--frequency-mhz"),
    ],
)
def test_errors_name_what_the_user_types(refusal, files, keywords, in_python, in_a_shell):
    with pytest.raises(InputError) as error:
        fit_scan("scan.nii", **files, **keywords)
    assert in_python in str(error.value) and "--" not in str(error.value)
    message = refusal("fit", "scan.nii", *options(files | keywords), "--out=x")
    assert in_a_shell in message and "`" not in message


def test_an_unknown_keyword_is_refused(files):
    with pytest.raises(InputError, match=r"no argument `metod`\. Did you mean 'method'"):
        fit_scan(load_scan("scan.nii", **files), metod="robust")


@pytest.mark.parametrize("in_notebook", [False, True])
def test_a_notebook_gets_a_bar_and_a_log_none(in_notebook, monkeypatch, capsys):
    shell = SimpleNamespace(kernel=None) if in_notebook else None
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    fit_scan(IMAGES, offsets=FRAME_OFFSETS)
    assert ("Fitting:" in capsys.readouterr().err) == in_notebook


def test_the_first_example_on_a_measured_scan(run, measured_scans):
    images = measured_scans / "siemens_phantom/aptw.zip"
    sequence = next(measured_scans.glob("pulseq/APTw*"))
    mask = fit_scan(images, offsets=sequence).nifti("status")
    save("mask.nii", np.asarray(mask.dataobj) == 0, mask.affine)
    maps = fit_scan(load_scan(images, offsets=sequence, mask="mask.nii"), method="robust")
    run("fit", images, "--offsets", sequence, "--mask=mask.nii", "--method=robust", "--out=out")
    assert_same(load_maps("out"), maps)
