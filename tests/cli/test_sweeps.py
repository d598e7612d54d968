"""Sweeps, launchers and `compare`."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from cestlearn import load_model
from cestlearn.training.network_module import NetworkModule
from references.scans import raw_images, read_rows, save
from tests.helpers import TRAIN, figures, write_study

SWEEP = (*TRAIN, "-m", "model.n_inputs=5,500,8", "out=s")


@pytest.fixture
def cheap_runs(small_samples, remembered):
    """For runs in this process. A launcher's processes would not take the shortcuts."""


@pytest.fixture(autouse=True)
def study(work_in_empty_folder):
    write_study({"a": "train", "b": "train"})


def statuses(folder):
    return {row["run"]: row["status"] for row in read_rows(Path(folder, "runs.csv"))}


def test_a_sweep_outlasts_a_failure_and_compare_names_it(run, refusal, monkeypatch, cheap_runs):
    monkeypatch.setattr("cestlearn.experiments.scoring.write_experiment_report", lambda *_: None)
    assert "1 of 3 jobs failed. s/1: model.n_inputs is 500" in refusal(*SWEEP)
    printed = run("compare", "s", "s/0", "typo", "--out=c")
    assert "s/1 (model.n_inputs=500), failed: model.n_inputs is 500" in printed
    assert "failed: the cause is in 1.failed.txt" in Path("c/report.html").read_text("utf-8")
    assert "typo, missing" in printed and "2 of 4 runs" in printed
    assert statuses("c") == {
        "s/0": "finished",
        "s/1": "failed",
        "s/2": "finished",
        "typo": "missing",
    }
    gathered = [row for row in read_rows(Path("c/metrics.csv")) if row.pop("run") == "s/2"]
    assert gathered == read_rows(Path("s/2/metrics.csv"))
    assert printed.count("  linear  ") == 1 and "model.n_inputs=8" in printed
    assert "Error against the fit" in figures("c/report.html")


def test_a_sweep_goes_on_where_it_stopped_and_replaces_nothing(
    run, refusal, without_figures, cheap_runs
):
    sweep = (*TRAIN, "-m", "model.n_inputs=5,8", "out=s")
    run(*sweep)
    assert "already holds files" in refusal(*sweep)
    shutil.rmtree("s/1")
    assert "s/1 (model.n_inputs=8), missing" in run("compare", "s")
    Path("s/1/.partial-x").mkdir(parents=True)
    assert "unfinished" in run("compare", "s")
    record, stamp = Path("s/sweep.json").read_text(), Path("s/0/run.json").stat().st_mtime_ns
    assert "already holds files" in refusal(*TRAIN, "-m", "model.n_inputs=6,8", "out=s")
    assert Path("s/sweep.json").read_text() == record
    assert "1 of 2 jobs have finished before" in run(*sweep)
    assert Path("s/0/run.json").stat().st_mtime_ns == stamp and Path("s/1/run.json").exists()


def test_results_of_changed_files_are_neither_kept_nor_compared(
    run, refusal, without_figures, cheap_runs
):
    refusal(*SWEEP)
    assert "another folder than s" in refusal(*TRAIN, "-m", "model.n_inputs=5,6,7,8", "out=s")
    assert "differ" not in run("compare", "s")
    save("0.nii", raw_images((24, 16, 2), seed=5))
    assert "0.nii has changed since s/0" in refusal(*SWEEP)
    run(*TRAIN, "out=new")
    assert "differ in their subjects or files" in run("compare", "s", "new")


def test_a_mistake_in_one_job_names_it(refusal):
    message = refusal(*TRAIN, "-m", "model=mlp,linear", "model.n_inputs=5")
    assert "job 1 (model=linear): the key 'model.n_inputs' needs model=rowlasso or" in message


def test_compare_takes_older_runs_and_says_what_it_cannot_compare(
    run, refusal, without_figures, cheap_runs
):
    run(*TRAIN, "targets=paper", "out=r/old")
    run(*TRAIN, "out=r/plain")
    run(*TRAIN, "split=none", "out=r/unscored")
    run("export", "r/old", "--out=r/lists")
    shutil.copytree("r/old", "r/damaged")
    Path("r/damaged/metrics.csv").write_text("model;rmse\nlinear;0,1\n")
    lines = Path("r/old/metrics.csv").read_text().splitlines()
    Path("r/old/metrics.csv").write_text("\n".join(line.rsplit(",", 3)[0] for line in lines))
    Path("r/old/sensitivity.csv").unlink()
    assert "differ in targets.pca" in run("compare", "r", "--out=c")
    finished = [name for name, status in statuses("c").items() if status == "finished"]
    assert finished == ["r/old", "r/plain"] and len(statuses("c")) == 5
    assert "no finished run" in refusal("compare", "r/lists")
    assert "already holds files" in refusal("compare", "r", "--out=r/old")
    Path("r/sweep.json").write_text(json.dumps({"format_version": 1, "jobs": {"old": "a=1"}}))
    assert "1 of 1 runs" in run("compare", "r")
    Path("r/sweep.json").write_text(json.dumps({"format_version": 2}))
    assert "Upgrade" in refusal("compare", "r")


def test_submitits_jobs_share_the_cache(refusal):
    options = ("model.n_inputs=5,500", "split=none", "hydra/launcher=submitit_local", "out=a b,c")
    assert "1 of 2 jobs failed" in refusal(*TRAIN, "-m", "model=exchange", *options)
    assert len(load_model("a b,c/0").inputs) == 5
    logs = "".join(path.read_text() for path in Path("a b,c/.launcher").rglob("*.err"))
    assert logs.count("voxels fitted") == logs.count("voxels from the cache") == 2


def test_joblib_trains_the_folds_of_one_run(run, monkeypatch, without_figures):
    options = (*TRAIN, "model=mlp", "model.hidden=[8]", "trainer.max_epochs=1")
    run(*options, "trainer.batch_size=32", "out=in_turn")
    monkeypatch.delattr(NetworkModule, "training_step")  # Only other processes can train now.
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    assert "Launching 3 folds" in run(*options, "trainer.batch_size=32", *launcher, "out=a")
    for fold in (".", "folds/a", "folds/b"):
        states = (load_model(Path(out, fold)).state_dict() for out in ("a", "in_turn"))
        torch.testing.assert_close(*states, atol=2e-3, rtol=2e-3)


def test_a_launcher_cannot_be_swept(refusal):
    assert "one launcher" in refusal(*TRAIN, "-m", "hydra/launcher=joblib,basic")
