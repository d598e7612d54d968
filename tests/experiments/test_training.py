import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from cestlearn import load_model, train
from cestlearn.core.scan import Grid
from cestlearn.evaluation.splits import spatial_folds
from references.scans import (
    FRAME_OFFSETS,
    load,
    raw_images,
    read_rows,
    save,
    save_offsets,
    write_rows,
)
from tests.helpers import TRAIN, same_weights, write_study

pytestmark = pytest.mark.usefixtures("without_figures", "few_steps", "small_samples", "remembered")


def test_a_run_has_the_papers_inputs_targets_and_folds(trained):
    model = load_model(trained / "model.safetensors")
    assert (len(model.card.protocol.inputs), len(model.card.target_names)) == (110, 17)
    assert len(model.inputs) == 20
    assert model.card.n_training_subjects == 3
    retained = [
        int(row["input"]) for row in read_rows(trained / "inputs.csv") if row["retained"] == "1"
    ]
    assert retained == model.inputs
    rows = read_rows(trained / "metrics.csv")
    assert {(row["model"], row["n_inputs"]) for row in rows} == {
        ("linear", "110"),
        ("rowlasso", "20"),
    }
    assert {row["subject"] for row in rows if row["split"] == "test"} == {"tumour_1"}


@pytest.mark.parametrize(("subject", "region"), [("healthy_2", "all"), ("tumour_1", "label_4")])
def test_metrics_are_those_of_the_written_maps(cohort, trained, subject, region):
    fit, predicted = (
        load(trained / f"maps/{subject}/{m}/mt_amplitude.nii.gz") for m in ("fit", "linear")
    )
    inside = np.isfinite(fit)
    if region != "all":
        inside &= load(cohort / subject / "labels.nii.gz") == 4
    rmse = np.sqrt(np.mean((predicted - fit)[inside] ** 2))
    wanted = {"subject": subject, "region": region, "model": "linear", "target": "mt_amplitude"}
    (row,) = [row for row in read_rows(trained / "metrics.csv") if wanted.items() <= row.items()]
    assert float(row["rmse"]) == pytest.approx(rmse, rel=1e-4)
    assert float(row["nrmse"]) == pytest.approx(rmse / fit[inside].mean(), rel=1e-4)
    assert float(row["nrmse"]) < 0.15


@pytest.mark.parametrize(
    "budget",
    [{"n_inputs": 6}, {"model": "exchange", "max_error_ratio": 1.3}],
    ids=["size", "error"],
)
def test_held_out_data_never_reach_a_model(budget):
    table = write_study({"a": "train", "b": "train", "c": "train", "patient": "test"})
    train(table, **budget, out="before")
    save("3.nii", raw_images((24, 16, 2), noise=0.02, seed=98))
    train(table, **budget, out="new_patient")
    save("0.nii", raw_images((24, 16, 2), noise=0.02, seed=99))
    train(table, **budget, out="new_a")
    for name in ("model.safetensors", "baseline.safetensors"):
        assert same_weights(f"before/{name}", f"new_patient/{name}")
        assert same_weights(f"before/folds/a/{name}", f"new_a/folds/a/{name}")
        assert not same_weights(f"before/folds/b/{name}", f"new_a/folds/b/{name}")


def test_targets_are_cached_by_content_and_settings(capsys):
    table = write_study({"a": "train", "b": "train"})

    def n_reused(**targets):
        train(table, "linear", targets=targets, split="none", out="run", overwrite=True)
        return capsys.readouterr().err.count("from the cache")

    assert n_reused() == 0
    shutil.copy("run/model.safetensors", "first.safetensors")
    assert n_reused() == 2
    assert same_weights("first.safetensors", "run/model.safetensors")
    for entry in Path(".cache/cestlearn").glob("*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:-2000] + bytes(2000))
    assert n_reused() == 0
    assert n_reused(pca=5) == n_reused(pools="five_pool_kale") == 0
    save("0.nii", raw_images((24, 16, 2), seed=99))
    assert n_reused() == 1


def test_one_subject_gets_a_labelled_blocked_hold_out(run):
    write_study({"only": "train"})
    assert "blocked hold-out" in run(*TRAIN, "model=linear", "out=run")
    assert {row["split"] for row in read_rows(Path("run/metrics.csv"))} == {"blocked_hold_out"}
    blocked = load("run/maps/only/linear/mt_amplitude.nii.gz")
    folds = spatial_folds(Grid(torch.ones(24, 16, 2, dtype=torch.bool)), 4)
    for number, (_, held_out) in enumerate(folds, 1):
        model = f"run/folds/block_{number}/model.safetensors"
        run("predict", model, "0.nii", "--offsets=offsets.txt", f"--out={number}")
        alone = load(f"{number}/mt_amplitude.nii.gz")
        np.testing.assert_array_equal(blocked.ravel()[held_out], alone.ravel()[held_out])


def test_held_out_blocks_never_reach_a_model_not_even_through_pca(run):
    write_study({"only": "train"})
    options = (*TRAIN, "targets=paper", "model.max_error_ratio=1.3", "split.spatial_folds=3")
    run(*options, "out=before")
    images = load("0.nii")
    images[:3] = raw_images((3, 16, 2), noise=0.02, seed=99)  # The first slab.
    save("0.nii", images)
    run(*options, "cache=after/cache", "out=after")
    models = [f"folds/block_{number}/model.safetensors" for number in (1, 3)]
    assert [same_weights(f"before/{m}", f"after/{m}") for m in models] == [True, False]


def test_a_b1_map_that_training_lacked_does_not_change_the_references(cohort):
    rows = read_rows(cohort / "subjects.csv")
    for row in rows:
        row |= {key: cohort / row[key] for key in ("images", "offsets", "mask", "b1_map")}
        row |= {"b1_readout_map": "", "labels": "", "t1_map": ""}
    for out, with_map in (("none", ()), ("test_only", ("test",))):
        table = [row | ({} if row["role"] in with_map else {"b1_map": ""}) for row in rows]
        train(write_rows(Path("subjects.csv"), table), "linear", split="none", out=out)
    assert read_rows(Path("none/metrics.csv")) == read_rows(Path("test_only/metrics.csv"))


def test_a_model_that_learns_nothing_draws_a_caution(run):
    write_study({"a": "train", "b": "test"})
    printed = run(*TRAIN, "split=none", "model.n_inputs=1", "model.selection_targets=noe_amplitude")
    (caution,) = [line for line in printed.splitlines() if "rowlasso model explains" in line]
    assert "amide_amplitude" in caution and "noe_amplitude" not in caution


def test_blocks_cover_the_mask_once_and_never_touch_their_training_voxels():
    mask = torch.rand(9, 30, 3, generator=torch.Generator().manual_seed(0)) < 0.8
    folds, where = spatial_folds(Grid(mask), 4), mask.nonzero().float()
    assert (sum(held_out.int() for _, held_out in folds) == 1).all()
    for training, held_out in folds:
        assert torch.cdist(where[training], where[held_out], p=torch.inf).min() >= 2


def test_simulated_runs_are_scored_against_the_truth_by_region(run):
    printed = run("train", "experiment=quick", "data.shape=[24,30,3]", "model=linear", "out=run")
    assert "simulated" in printed
    rows = read_rows(Path("run/metrics.csv"))
    assert {row["against"] for row in rows} == {"fit", "truth"}
    assert {"all", "white_matter", "tumour_ring"} <= {row["region"] for row in rows}
    shifts = [
        r for r in rows if (r["target"], r["against"], r["region"]) == ("b0_shift", "truth", "all")
    ]
    assert len(shifts) == 4 and all(float(row["rmse"]) < 0.04 for row in shifts)


def test_evaluate_repeats_the_runs_test_scores_and_marks_training_subjects(cohort, trained, run):
    run(
        "evaluate", f"run={trained}", "data=study", f"data.table={cohort}/subjects.csv", "out=again"
    )
    before, after = (read_rows(folder / "metrics.csv") for folder in (trained, Path("again")))
    assert [row for row in after if row["split"] == "test"] == [
        r for r in before if r["split"] == "test"
    ]
    assert {row["split"] for row in after if row["subject"] != "tumour_1"} == {"trained_on"}


def test_a_sweep_gives_each_job_its_folder(run):
    write_study({"a": "train"})
    run(*TRAIN, "-m", "model.n_inputs=2,3", "split=none", "out=sweep")
    assert [len(load_model(f"sweep/{job}/model.safetensors").inputs) for job in (0, 1)] == [2, 3]


def test_unsound_studies_are_refused(refusal):
    write_study({"a": "test"})
    assert "role 'train'" in refusal(*TRAIN)
    write_study({"a": "train", "b": "test"})
    assert "only 54 inputs" in refusal(*TRAIN, "model.n_inputs=55", "split=none")
    assert "Did you mean 'amide_amplitude'" in refusal(*TRAIN, "model.selection_targets=amide_amp")
    shutil.copy("0.nii", "1.nii")
    mask = save("mask.nii", np.arange(24 * 16 * 2).reshape(24, 16, 2))  # Lacks one voxel.
    first, second = read_rows(Path("subjects.csv"))
    write_rows(Path("subjects.csv"), [first | {"mask": ""}, second | {"mask": mask}])
    assert "same spectra" in refusal(*TRAIN)

    rows = read_rows(Path("subjects.csv"))
    rows[1]["offsets"] = save_offsets("other.txt", np.where(FRAME_OFFSETS == 8, 9, FRAME_OFFSETS))
    write_rows(Path("subjects.csv"), rows)
    assert "'b' differs from subject 'a'" in refusal(*TRAIN)
