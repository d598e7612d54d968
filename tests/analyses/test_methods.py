import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from cestlearn import FIT_METHODS
from references.scans import load, read_rows
from tests.helpers import TRAIN, write_study

pytestmark = pytest.mark.usefixtures("small_samples", "remembered")

RATS = ("experiment=kale_methods", "data.n_stroke=1")


def column(rows, key, **wanted):
    return np.array([float(r[key]) for r in rows if all(r[k] == v for k, v in wanted.items())])


def test_robust_and_kale_beat_the_voxelwise_fit_and_keep_a_small_lesion(run, without_figures):
    methods = "analysis.methods=[voxelwise,kale,robust]"
    run(
        "train",
        "experiment=small_lesion",
        "data.n_stroke=3",
        "data.shape=[48,60,4]",
        methods,
        "out=a",
    )
    rows = read_rows(Path("a/methods.csv"))
    for name in ("amide_amplitude", "noe_amplitude"):
        plain, kale, robust = column(rows, "nrmse", map=name).reshape(3, 3).T
        assert (kale < plain).all() and (robust <= 0.6 * plain).all()
    assert column(rows, "contrast_kept", map="amide_amplitude", method="robust").mean() >= 0.9


def test_a_study_gives_the_measures_of_the_maps_that_fit_writes(run, without_figures):
    cohort = "--protocol=rat_7t --n-healthy=0 --n-tumour=0 --n-stroke=3 --stroke-share=0.2"
    run("simulate", *cohort.split(), "--out=rats")
    run("fit", "--table=rats/subjects.csv", "--method=kale", "--out=maps")
    study = "data=study data.table=rats/subjects.csv analysis.methods=[voxelwise,kale]"
    study = ["train", "analysis=methods", *study.split()]
    assert "label_7" in run(*study, "out=unnamed")
    run(*study, "analysis.lesion=7", "analysis.healthy=8", "out=a")

    rows = read_rows(Path("a/methods.csv"))
    amide = load("maps/stroke_1/amide_amplitude.nii.gz")
    lesion, healthy = (amide[load("rats/stroke_1/labels.nii.gz") == n] for n in (7, 8))
    cnr = abs(lesion.mean() - healthy.mean()) / np.hypot(lesion.std(ddof=1), healthy.std(ddof=1))
    r_squared = np.nanmean(load("maps/stroke_1/r_squared.nii.gz"))
    kale = {"map": "amide_amplitude", "method": "kale"}
    found = [column(rows, key, **kale)[0] for key in ("contrast", "cnr", "cov", "r_squared")]
    expected = [lesion.mean() - healthy.mean(), cnr, stats.variation(healthy, ddof=1), r_squared]
    assert found == pytest.approx(expected, rel=1e-4)
    assert np.isnan(column(rows, "nrmse")).all()

    pairs = column(rows, "cov", map="amide_amplitude").reshape(3, 2).T
    test = {"model": "kale", "target": "amide_amplitude", "measure": "cov"}
    p_value = column(read_rows(Path("a/paired_tests.csv")), "p_value", **test)
    assert p_value == pytest.approx(stats.ttest_rel(*pairs).pvalue, rel=0.01)


def test_added_noise_raises_the_error_and_is_drawn(run, refusal):
    noise = ["analysis.added_noise=[0.005,0.02]", "analysis.methods=[voxelwise,pca]"]
    assert "(simulated data)" in run("train", *RATS, "data.noise=0", *noise, "out=a")
    rows = read_rows(Path("a/methods.csv"))
    for kind in ("gaussian", "rician"):
        own = {"subject": "stroke_1", "noise_kind": kind, "map": "ld_-3.5ppm"}
        low, high = column(rows, "nrmse", method="voxelwise", **own)
        assert 3 < high / low < 5
        # PCA must not be judged on the spectra that it has smoothed.
        plain, denoised = column(rows, "r_squared", **own).reshape(2, 2).T
        assert (denoised <= plain).all()
    drawn = re.findall(r'<img[^>]* alt="([^"]*)"', Path("a/report.html").read_text("utf-8"))
    assert {"Maps of stroke_1", "Measures"} <= set(drawn)
    assert drawn.count("Added Gaussian noise") == drawn.count("Added Rician noise") == 2
    assert "holds no model" in refusal("evaluate", "run=a")


def test_an_analysis_does_not_ignore_a_chosen_method(refusal):
    assert "analysis.methods" in refusal("train", *RATS, "targets.method=kale")


@pytest.mark.parametrize("method", list(FIT_METHODS)[1:])
def test_every_method_makes_training_targets(run, without_figures, method):
    run(
        "fit", "--table", write_study({"a": "train", "b": "test"}), "--method", method, "--out=maps"
    )
    run(*TRAIN, "model=linear", "split=none", f"targets.method={method}", "out=run")
    np.testing.assert_array_equal(
        load("run/maps/b/fit/amide_amplitude.nii.gz"), load("maps/b/amide_amplitude.nii.gz")
    )
