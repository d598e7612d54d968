"""`analysis=path`, and the protocols of Glang et al."""

import re
from pathlib import Path

import numpy as np
import pytest

from cestlearn import load_model
from cestlearn.simulation.protocols import PROTOCOLS
from references.scans import read_rows
from tests.helpers import TRAIN, figures, write_study

pytestmark = pytest.mark.usefixtures("remembered")


def where(path, **wanted):
    return [row for row in read_rows(Path(path)) if wanted.items() <= row.items()]


def mean_standardised(model, size, split):
    rows = where("run/path.csv", model=model, size=str(size), split=split, target="standardised")
    return np.mean([float(row["rmse"]) for row in rows])


def test_curves_agree_with_a_training_run_and_are_drawn(cohort, trained, run):
    study = ["data=study", f"data.table={cohort}/subjects.csv", "analysis=path"]
    run(
        "train",
        *study,
        "analysis.methods=rowlasso",
        "analysis.n_random=2",
        "analysis.sizes=20",
        "out=run",
    )
    for subject in ("healthy_2", "tumour_1"):
        key = {"model": "rowlasso", "subject": subject, "target": "noe_amplitude"}
        (expected,) = where(trained / "metrics.csv", **key, region="all")
        (point,) = where("run/path.csv", **key, size="20")
        (row,) = where("run/metrics.csv", **key, region="all")
        assert float(point["nrmse"]) == pytest.approx(float(expected["nrmse"]), rel=1e-4)
        assert row["nrmse"] == expected["nrmse"]
    (chosen,) = where("run/selections.csv", size="20")
    assert chosen["inputs"].split() == list(
        map(str, load_model(trained / "model.safetensors").inputs)
    )
    errors = [
        mean_standardised(m, n, "test")
        for m, n in (("linear", 110), ("random", 110), ("random", 5))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-4) and errors[2] > 1.2 * errors[0]
    assert {
        "Errors (test set)",
        "Inputs at each size: rowLASSO",
        "rowLASSO in the test subject tumour_1",
    } <= figures("run/report.html").keys()


def test_blocks_pool_into_one_curve_for_every_kind_of_selection(
    run, without_figures, small_samples
):
    write_study({"only": "train"})
    methods = "analysis.methods=[exchange,lasso,rowlasso_all]"
    run(
        *TRAIN,
        "analysis=path",
        methods,
        "analysis.sizes=4",
        "split.spatial_folds=2",
        "analysis.n_random=0",
        "model.leave_out=[-100..-1,4..100]",
        "out=run",
    )
    for model in ("exchange", "lasso", "rowlasso_all"):
        key = {"model": model, "size": "4", "target": "amide_amplitude"}
        (point,), (row,) = where("run/path.csv", **key), where("run/metrics.csv", **key)
        assert float(point["nrmse"]) == pytest.approx(float(row["nrmse"]), rel=1e-4)
    assert int(where("run/selections.csv", model="lasso", size="4")[0]["n_inputs"]) > 4


def test_the_3t_experiment_has_55_and_18_inputs(run, without_figures, small_samples):
    run("train", "experiment=paper_3t", "data.shape=[20,24,2]", "out=run")
    rows = read_rows(Path("run/metrics.csv"))
    assert {(row["subject"], row["n_inputs"]) for row in rows} == {
        ("tumour_1", "55"),
        ("tumour_1", "18"),
    }


@pytest.mark.parametrize(("protocol", "field"), [("human_7t", "7T"), ("deepcest_3t", "3T")])
def test_the_simulated_offsets_are_the_published_ones(measured_scans, protocol, field):
    (sequence,) = (measured_scans / "pulseq").glob(f"MultiPool_{field}*")
    listed = re.search(r"^offsets_ppm (.*)", sequence.read_text(), re.M)[1]
    assert PROTOCOLS[protocol].cest.offsets_ppm == tuple(map(float, listed.split()))


def test_14_exchanged_inputs_match_rowlassos_20_on_the_human_brain(
    measured_scans, run, without_figures, small_samples
):
    data = measured_scans / "human_7t/Example_data.mat"
    files = f"{data}:Mz_stack,{data}:P.SEQ.w,{data}:M0_stack,{data.with_name('brain.mat')}"
    Path("subjects.csv").write_text(f"subject,images,offsets,m0,mask\nhuman,{files}")
    healthy_only = ("targets=paper", "model.pathology=0")
    run(*TRAIN, "analysis=path", "analysis.n_random=0", *healthy_only, "out=run")
    blocked = "blocked_hold_out"
    assert mean_standardised("exchange", 14, blocked) <= mean_standardised("rowlasso", 20, blocked)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=linear", "drop model=linear"),
        ("model.n_inputs=5", "Drop model.n_inputs"),
        ("analysis.sizes=55", "only 54 inputs"),
        ("split=none", "needs a test subject"),
    ],
)
def test_settings_that_an_analysis_cannot_use_are_refused(refusal, overrides, message):
    write_study({"a": "train", "b": "train"})
    assert message in refusal(*TRAIN, "analysis=path", overrides)
