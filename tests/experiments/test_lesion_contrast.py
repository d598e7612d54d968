"""What trained models keep of simulated and measured lesions, and what becomes of blind maps."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from sklearn.linear_model import LinearRegression

from cestlearn import load_model
from cestlearn.cli.composition import compose_jobs
from cestlearn.cli.main import main
from cestlearn.settings.experiments import Train
from references import measured
from references.scans import load, read_rows
from tests import shortcuts

pytestmark = pytest.mark.usefixtures("without_figures", "remembered")

PATIENTS = ("data.n_healthy=3", "data.n_tumour=3", "data.n_pool_lesions=6", "data.shape=[40,50,4]")
LESIONS = {
    "amide_down": ["amide"],
    "amide_up": ["amide"],
    "noe_down": ["noe"],
    "mt_down": ["mt"],
    "tumour_ring": ["amide", "noe", "mt"],
}


def mean_of(path, column, **wanted):
    rows = [row for row in read_rows(Path(path)) if wanted.items() <= row.items()]
    return np.mean([float(row[column]) for row in rows])


def kept(folder, lesion, pool, against="truth"):
    wanted = {"lesion": lesion, "target": f"{pool}_amplitude", "against": against}
    return mean_of(f"{folder}/lesions.csv", "contrast_kept", model="rowlasso", **wanted)


def sensitivity(folder, pool, model="rowlasso", **wanted):
    wanted |= {"model": model, "pool": pool, "target": f"{pool}_amplitude"}
    return mean_of(f"{folder}/sensitivity.csv", "share", **wanted)


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lesions")
    with shortcuts.taking(shortcuts.without_figures, shortcuts.few_steps, shortcuts.remembered):
        assert main(["train", *PATIENTS, "split=none", "cache=null", f"out={folder}"]) == 0
    return folder


@pytest.fixture
def study(cohort):
    return ("train", "data=study", f"data.table={cohort}/subjects.csv", "split=none")


@pytest.mark.parametrize("lesion", LESIONS)
def test_the_default_keeps_each_lesion_and_its_intervals_hold_there(default_run, lesion):
    for pool in LESIONS[lesion]:
        assert 0.8 < kept(default_run, lesion, pool) < 1.2
        wanted = {"region": lesion, "target": f"{pool}_amplitude", "against": "fit"}
        assert mean_of(default_run / "metrics.csv", "coverage", model="rowlasso", **wanted) > 0.8


def test_the_reported_contrast_is_that_of_the_written_maps(cohort, trained):
    labels = load(cohort / "tumour_1/labels.nii.gz")
    found, fitted = (
        load(trained / f"maps/tumour_1/{m}/mt_amplitude.nii.gz") for m in ("rowlasso", "fit")
    )
    ring, rest = labels == 4, (labels != 4) & np.isfinite(fitted)
    expected = (found[ring].mean() - found[rest].mean()) / (
        fitted[ring].mean() - fitted[rest].mean()
    )
    assert kept(trained, "label_4", "mt", "fit") == pytest.approx(expected, rel=1e-4)


def test_the_sensitivity_foretells_what_is_lost_without_virtual_lesions(run, default_run):
    stroke = ("data.n_tumour=0", "data.n_stroke=3", "data.n_pool_lesions=0")
    options = ("experiment=paper", "model.n_inputs=20", "split=none", "out=a")
    assert "so it can hide a lesion" in run("train", *PATIENTS, *stroke, *options)
    assert kept("a", "stroke", "amide") < 0.4
    assert sensitivity("a", "amide") == pytest.approx(kept("a", "stroke", "amide"), abs=0.2)
    assert Path("a/maps/stroke_1/rowlasso/amide_amplitude.nii.gz").exists()
    assert sensitivity(default_run, "amide") > 0.85
    one_patient = ("data.n_healthy=0", "data.shape=[24,30,3]")
    assert "The amide map shows only" in run("evaluate", "run=a", *one_patient, "out=b")


def test_switching_the_lesions_off_holds_for_a_whole_comparison():
    (job,) = compose_jobs("train", Train, ["experiment=compare", "model.pathology=0"], False, None)
    models = job.settings.models
    assert "rowlasso_own" not in models and {model.pathology for model in models.values()} == {0}


def test_without_virtual_lesions_the_model_is_least_squares_on_the_measured_voxels(
    run, study, cohort
):
    run(*study, "model=linear", "model.pathology=0", "out=a")
    run("fit", "--table", cohort / "subjects.csv", "--out=fits")
    xs, ys = [], []
    for name in ("healthy_1", "healthy_2", "healthy_3"):
        amide = load(f"fits/{name}/amide_amplitude.nii.gz")
        inside = np.isfinite(amide)
        columns = [
            load(cohort / name / f"{m}.nii.gz")[inside] for m in ("b1_map", "b1_readout_map")
        ]
        for level in (1, 2):
            frames = load(cohort / name / f"cest_{level}.nii.gz")[inside].astype(float)
            m0 = frames[:, :1] + (frames[:, -1:] - frames[:, :1]) * np.linspace(0, 1, 56)
            columns.append((frames / m0)[:, 1:-1])
        xs.append(np.column_stack(columns))
        ys.append(amide[inside])
    x, y = np.concatenate(xs), np.concatenate(ys)
    expected = LinearRegression().fit(x, y).predict(x)
    np.testing.assert_allclose(load_model("a").predict(x)[:, 4], expected, atol=1e-5)


def test_a_blind_map_is_left_out_at_every_door_and_the_named_budget_is_the_smallest(
    run, study, cohort
):
    printed = run(*study, "model=exchange", "model.n_inputs=4", "out=a")
    assert "The amide maps are left out" in printed and sensitivity("a", "amide", "exchange") < 0.6
    assert "amide maps are left out" in run(
        "predict", "a", "--table", cohort / "subjects.csv", "--out=maps"
    )
    assert "share of the change: amide" in run("export", "a", "--onnx", "--out=lists")
    for folder in (Path("a/maps/tumour_1/exchange"), Path("maps/tumour_1")):
        assert not any(folder.glob("amide*")) and (folder / "b0_shift_sd.nii.gz").exists()
    columns = read_rows(Path("lists/coefficients.csv"))[0]
    assert "b0_shift" in columns and "amide_amplitude" not in columns
    model, x = load_model("a"), np.full((3, 4), 0.7, dtype="f4")
    assert model.coefficients[4].isnan().all()
    exported = onnxruntime.InferenceSession("lists/model.onnx").run(None, {"x": x})
    for values in (model.predict(x), *model.assess(x)[:2], *exported[:2]):
        assert (
            np.isnan(np.asarray(values)[:, 4:7]).all()
            and np.isfinite(np.asarray(values)[:, 16]).all()
        )

    enough = int(re.search(r"smallest budget .* model.n_inputs=(\d+)", printed)[1])
    for size in (enough - 1, enough):
        run(*study, "model=exchange", f"model.n_inputs={size}", f"out={size}")
        still_blind = set(load_model(f"{size}").sensitivity.left_out) & set(
            model.sensitivity.left_out
        )
        assert bool(still_blind) == (size < enough)


def test_without_a_budget_the_selection_grows_until_no_map_is_blind(run, study, monkeypatch):
    monkeypatch.setattr("cestlearn.experiments.selecting.PAPER_SHARE_OF_INPUTS", 4 / 110)
    run(*study, "model=exchange", "out=a")
    model = load_model("a")
    assert 4 < len(model.inputs) < 20 and not model.sensitivity.blind


def test_no_fold_writes_a_map_that_the_run_leaves_out_and_none_drops_one_silently(run, study):
    printed = run(*study[:3], "model=exchange", "model.n_inputs=9", "out=a")
    left_out = load_model("a").sensitivity.left_out
    for name, pool in product(("healthy_1", "healthy_2", "healthy_3"), ("amide", "amine")):
        dropped = pool in left_out or re.search(f"without {name} is blind to [^.]*{pool}", printed)
        assert Path(f"a/maps/{name}/exchange/{pool}_amplitude.nii.gz").exists() != bool(dropped)


def test_an_error_budget_chooses_no_blind_size(run, refusal, study):
    generous = (*study, "model=exchange", "model.max_error_ratio=5")
    run(*generous, "out=a")
    assert min(sensitivity("a", pool, "exchange") for pool in ("amide", "noe", "mt")) > 0.55
    run(*generous, "model.selection_targets=[mt]", "out=b")
    assert len(load_model("b").inputs) < len(load_model("a").inputs)
    only_noe_side = (
        "model.leave_out=[2..100]",
        "model.b1_ut=1",
        "model.selection_targets=[amide,mt]",
    )
    assert "blind to a change in amide" in refusal(*generous, *only_noe_side, "out=c")


def test_the_path_gives_the_sensitivity_of_every_size(run, study):
    options = ("analysis=path", "analysis.methods=[rowlasso]", "analysis.n_random=0")
    printed = run(*study, *options, "analysis.lesion=4", "analysis.healthy=1", "out=a")
    shares = [sensitivity("a", "amide", size=str(size)) for size in (3, 39, 110)]
    assert shares[0] < 0.3 < 0.8 < shares[1] < shares[2] < 1.1
    assert "sensitivity" in printed and "contrast kept" in printed
    assert {row["size"] for row in read_rows(Path("a/lesions.csv"))} == {"110", "55", "39", "3"}


def test_proximal_steps_find_the_default_layer_and_log_their_way(refusal, study, trained):
    log = read_rows(trained / "logs/rowlasso/training/metrics.csv")
    loss, active = ([float(row[key]) for row in log] for key in ("loss", "active_inputs"))
    assert len(log) > 5 and loss[0] > loss[-1] > 0 and active[0] > active[-1] == 20
    assert "not optimal after 100 steps" in refusal(*study, "trainer.max_steps=100", "out=a")


def test_the_measured_rat_keeps_its_stroke(measured_scans, run):
    table = measured.write_stroke_rat(Path())
    run("train", "data=study", f"data.table={table}", "split=none", "out=a")
    for subject in ("time_3", "time_4"):
        wanted = {"model": "rowlasso", "subject": subject, "target": "amide_amplitude"}
        assert 0.75 < mean_of("a/lesions.csv", "contrast_kept", **wanted) < 1.3
        assert mean_of("a/metrics.csv", "coverage", region="label_1", **wanted) > 0.8
