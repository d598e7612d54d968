"""Training networks: what they learn, what they never see, and how they choose inputs."""

from pathlib import Path

import numpy as np
import pytest
import torch

from cestlearn import load_model, train
from cestlearn.core.scan import ParameterMaps
from references.scans import raw_images, read_rows, save
from tests.helpers import TRAIN, same_weights, write_matrices, write_study

pytestmark = pytest.mark.usefixtures("without_figures", "few_steps", "remembered")

QUICK = {"trainer": {"max_epochs": 1, "batch_size": 512}, "hidden": [16]}


def test_deepcest_beats_the_linear_model_and_its_intervals_hold(cohort):
    train(cohort / "subjects.csv", "deepcest", split="none", trainer={"max_epochs": 5}, out="a")
    rows = [row for row in read_rows(Path("a/metrics.csv")) if row["region"] == "label_1"]

    def column(model, name):
        own = [r for r in rows if r["model"] == model and r["target"].endswith("amplitude")]
        return np.array([float(row[name]) for row in own])

    errors = [np.linalg.norm(column(model, "standardised")) for model in ("deepcest", "linear")]
    assert errors[0] < 0.8 * errors[1]
    assert 0.8 < column("deepcest", "coverage").mean() < 0.98
    log = read_rows(Path("a/logs/deepcest/training/metrics.csv"))
    assert [row["epoch"] for row in log] == list("12345")
    assert not Path("a/.training").exists()


def test_a_network_finds_a_known_function_and_its_known_noise(run):
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, (6000, 3))
    mean, sd = np.sin(2 * x[:, 0]) * x[:, 1], 0.03 + 0.1 * (1 + x[:, 2])
    y = np.column_stack([mean + sd * generator.standard_normal(6000), np.full(6000, 7.0)])
    options = ("model=deepcest", "split=none", "model.hidden=[32,32]", "trainer.max_epochs=12")
    assert "cannot be made from matrices" in run(*write_matrices(x, y), *options, "out=a")
    values, found, _ = (part.numpy() for part in load_model("a").assess(x))
    assert np.sqrt(np.mean((values[:, 0] - mean) ** 2)) < 0.025
    assert np.median(np.abs(found[:, 0] / sd - 1)) < 0.1
    assert (values[:, 1] == 7).all() and not found[:, 1].any()


def test_held_out_subjects_change_nothing_in_a_model_or_its_calibration(
    short_epochs, small_samples
):
    table = write_study({"a": "train", "b": "train", "c": "train", "p": "test"})
    options = {"model": "residual", "n_inputs": 8, "b0_shifts": 0.2, **QUICK}
    train(table, **options, out="first")
    for seed in (0, 3):
        save(f"{seed}.nii", raw_images((24, 16, 2), noise=0.01, seed=77 + seed))
    train(table, **options, out="second")
    assert same_weights("first/folds/a", "second/folds/a")
    assert not same_weights("first/folds/b", "second/folds/b")
    save("3.nii", raw_images((24, 16, 2), seed=99))
    train(table, **options, out="third")
    assert same_weights("second", "third")


def test_the_reconstruction_loss_learns_the_maps_without_fitted_targets(
    cohort, monkeypatch, small_samples
):
    table, trainer = cohort / "subjects.csv", {"max_epochs": 4, "batch_size": 128}
    options = {"split": "none", "cache": None, "trainer": trainer, "pathology": 0}
    train(table, "reconstruction", **options, out="a")
    rows = {(r["model"], r["target"], r["region"]): r for r in read_rows(Path("a/metrics.csv"))}
    for target in ("noe_amplitude", "mt_amplitude", "b0_shift"):
        assert float(rows["reconstruction", target, "all"]["r_squared"]) > 0.8

    def scrambled(self, names, select=ParameterMaps.select):
        maps = select(self, names)
        return ParameterMaps(names, maps.values.flip(0).nan_to_num(0) + 1, maps.status)

    monkeypatch.setattr(ParameterMaps, "select", scrambled)
    train(table, "reconstruction", **options, out="b")
    first, second = load_model("a"), load_model("b")
    assert torch.equal(first(first.input_mean), second(first.input_mean))
    assert not same_weights("a/baseline.safetensors", "b/baseline.safetensors")


def test_group_l1_finds_inputs_that_no_linear_selection_can_see():
    x = np.random.default_rng(0).standard_normal((3000, 12))
    data = {"x": x, "y": (np.abs(x[:, 3]) + x[:, 8] ** 2)[:, None], "subjects": np.arange(3000) % 3}
    mlp = {"name": "mlp", "n_inputs": 2, "hidden": [16], "selection": "group_l1"}
    done = train(data=data, model=mlp, split="none", trainer={"max_epochs": 3, "batch_size": 64})
    assert done.model.inputs == [3, 8]


@pytest.mark.parametrize("selection", ["group_l1", "exchange", "rowlasso"])
def test_every_selection_obeys_the_constraints(cohort, short_epochs, small_samples, selection):
    rules = {"same_offsets": True, "keep": [3.5], "leave_out": ["-1..1"], "input_ratio": 10}
    options = {"selection": selection, "pathology": 0, "split": "none", **QUICK}
    model = train(cohort / "subjects.csv", "mlp", **rules, **options).model
    inputs = model.card.protocol.at(model.inputs)
    low, high = ([i.offset_ppm for i in inputs if i.b1_ut == level] for level in (0.72, 1))
    assert len(inputs) == 10 and low == high and 3.5 in low and min(map(abs, low)) > 1


def test_a_network_takes_exactly_the_listed_inputs(short_epochs, small_samples):
    table = write_study({"a": "train"})
    model = train(table, "mlp", selection="kept", keep=[3.5, 0, -4], **QUICK).model
    assert [entry.offset_ppm for entry in model.card.protocol.at(model.inputs)] == [-4, 0, 3.5]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=residual model.loss=reconstruction", "needs fitted targets"),
        ("model=deepcest model.selection=group_l1", "needs n_inputs"),
        ("model=deepcest model.selection=kept", "List them"),
        ("model=deepcest model.max_error=0.3", "needs model=rowlasso"),
        ("model.hidden=[5]", "needs model=deepcest"),
        ("model=mlp model.b0_shifts=0.2 targets.b0_correction=false", "b0_shift among the targets"),
        ("model=mlp trainer.devices=3", "batch_size"),
        ("model=mlp trainer.accelerator=cuda trainer.devices=64", "no device"),
        ("model=mlp analysis=path", "drop model=mlp"),
    ],
)
def test_mistakes_are_named(refusal, overrides, message):
    write_study({"a": "train"})
    assert message in refusal(*TRAIN, *overrides.split())


@pytest.mark.cuda
def test_a_network_trains_on_a_gpu_and_predicts_on_the_cpu():
    table, trainer = write_study({"a": "train", "b": "train"}), QUICK["trainer"]
    on_gpu = QUICK | {"trainer": trainer | {"accelerator": "cuda"}}
    model = train(table, "deepcest", split="none", **on_gpu).model
    assert model.assess(model.input_mean).outlier_score < 1
