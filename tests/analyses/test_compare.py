"""`experiment=compare`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_rel

from cestlearn import load_model
from cestlearn.cli.main import main
from references.scans import load, read_rows
from tests.helpers import TRAIN, figures, same_weights, settings, write_matrices, write_study
from tests.shortcuts import few_steps, few_timed_voxels, remembered, short_epochs, taking

MODELS = ["linear", "rowlasso", "exchange", "mlp", "deepcest", "residual", "deepcest_short"]
HEADLINE = ["amide_amplitude", "noe_amplitude", "mt_amplitude", "amine_amplitude", "b0_shift"]


@pytest.fixture(scope="module")
def compared(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    options = ["data=study", f"data.table={cohort}/subjects.csv", "cache=null", f"out={folder}"]
    options += ["analysis.lesion=4", "analysis.healthy=1", "analysis.models.rowlasso.n_inputs=20"]
    options += [f"analysis.models.{network}.hidden=[8]" for network in MODELS[3:]]
    options += ["analysis.models.exchange.n_inputs=12", "analysis.frame_errors=[0.3]"]
    with taking(short_epochs, few_steps, few_timed_voxels, remembered):
        assert main(["train", "experiment=compare", "trainer.max_epochs=1", *options]) == 0
    return folder


def rows_of(path, **wanted):
    return [row for row in read_rows(path) if wanted.items() <= row.items()]


def test_the_models_are_those_of_ordinary_runs(compared, trained):
    assert list(dict.fromkeys(row["model"] for row in read_rows(compared / "timing.csv"))) == MODELS
    assert same_weights(compared / "models/rowlasso.safetensors", trained)
    assert rows_of(compared / "metrics.csv", model="rowlasso") == rows_of(
        trained / "metrics.csv", model="rowlasso"
    )
    assert len(load_model(compared / "models/deepcest_short.safetensors").inputs) == 18
    drawn = figures(compared / "report.html").keys()
    assert {"Summary", "Robustness", "Maps of the test subject tumour_1"} <= drawn


def test_one_of_its_models_is_scored_on_other_subjects(
    run, refusal, compared, cohort, without_figures
):
    assert "Name one, such as" in refusal("evaluate", f"run={compared}")
    options = (f"run={compared}/models/residual.safetensors", f"data.table={cohort}/subjects.csv")
    run("evaluate", "data=study", *options, "out=e")
    wanted = {"subject": "tumour_1", "model": "residual"}
    assert rows_of(Path("e/metrics.csv"), **wanted) == rows_of(compared / "metrics.csv", **wanted)


def test_paired_differences_are_scipys(compared):
    def errors(model):
        where = {"model": model, "region": "all", "split": "leave_one_subject_out"}
        rows = [r for r in rows_of(compared / "metrics.csv", **where) if r["target"] in HEADLINE]
        return np.sqrt(
            np.mean(np.reshape([float(r["standardised"]) ** 2 for r in rows], (3, 5)), 1)
        )

    row = rows_of(compared / "paired_tests.csv", model="exchange", target="standardised")[0]
    ours, baseline = errors("exchange"), errors("linear")
    assert float(row["mean_difference"]) == pytest.approx(np.mean(ours - baseline), abs=1e-5)
    assert float(row["p_value"]) == pytest.approx(ttest_rel(ours, baseline).pvalue, rel=1e-2)
    assert int(row["n_lower"]) == np.sum(ours < baseline)


def test_the_lesion_contrast_is_that_of_the_maps(compared, cohort):
    labels = load(cohort / "tumour_1/labels.nii.gz")
    maps = (load(compared / f"maps/tumour_1/{m}/noe_amplitude.nii.gz") for m in ("linear", "fit"))
    found, true = (np.nanmean(m[labels == 4]) - np.nanmean(m[labels == 1]) for m in maps)
    (row,) = rows_of(compared / "lesions.csv", model="linear", target="noe_amplitude")
    assert "Little of the amide_amplitude contrast" in (compared / "report.html").read_text("utf-8")
    assert float(row["contrast_kept"]) == pytest.approx(found / true, rel=1e-3)


def test_a_linear_models_sensitivity_follows_from_its_coefficients(compared):
    model = load_model(compared / "models/linear.safetensors")
    targets = [model.card.target_names.index(name) for name in HEADLINE]
    slopes = (
        (model.coefficients / model.target_scale[:, None])[targets, 2:].square().mean(0).numpy()
    )
    rows = rows_of(compared / "robustness.csv", model="linear", subject="tumour_1")
    errors = {(row["disturbance"], float(row["level"])): float(row["error"]) for row in rows}
    added = {key: np.sqrt(abs(error**2 - errors["none", 0] ** 2)) for key, error in errors.items()}
    assert added["noise", 0.02] == pytest.approx(0.02 * np.sqrt(slopes.sum()), rel=0.15)
    worst = (np.sqrt(slopes) * model.input_mean[2:].numpy()).max()
    assert added["frame", 0.3] == pytest.approx(0.3 * worst, rel=0.1)
    assert errors["none", 0] < errors["b0_shift", 0.4] < 3
    assert float(rows[-1]["flagged"]) == 1


def test_the_list_of_models_can_be_changed():
    def models(*overrides):
        return settings("experiment=compare", *overrides).models

    assert list(models("analysis.models.rowlasso=null")) == [m for m in MODELS if m != "rowlasso"]
    assert list(models("model=reconstruction")) == [*MODELS, "reconstruction"]
    assert models("model=deepcest", "model.noise=0.01")["deepcest_own"].noise == 0.01
    assert list(models("model=deepcest")) == MODELS
    assert models("+model@analysis.models.second=mlp")["second"].loss == "squared_error"


def test_matrices_without_offsets_can_be_compared(run, without_figures):
    x = np.random.default_rng(0).standard_normal((900, 6))
    dropped = [f"analysis.models.{name}=null" for name in MODELS[3:]]
    run(
        *write_matrices(x, (x[:, :3] + x[:, 3:] ** 2) * [1, 1, 0]),
        "experiment=compare",
        *dropped,
        "out=a",
    )
    assert {row["disturbance"] for row in read_rows(Path("a/robustness.csv"))} == {"none", "frame"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("analysis.lesion=1", "one healthy region for each"),
        ("analysis.lesion=1 analysis.healthy=2", "no subject has the region 'label_1'"),
        ("+model@analysis.models.Fit=mlp", "labels must differ"),
        ("analysis.models.mlp.noise=3", "analysis.models.mlp.noise is 3"),
        ("split=none", "needs a test subject"),
    ],
)
def test_mistakes_are_named(refusal, overrides, message):
    write_study({"a": "train"})
    assert message in refusal(*TRAIN, "experiment=compare", *overrides.split())
