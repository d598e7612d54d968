"""Checkpoints, logs and DDP. Some of these start real processes, which takes seconds."""

import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from joblib.externals.loky.backend import get_context
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cestlearn.cli.main import main
from cestlearn.io.user_modules import load_module_class
from cestlearn.models.network import Blueprint, Network
from cestlearn.training import runner
from cestlearn.training.network_module import Examples, NetworkModule
from cestlearn.training.objectives import Supervised
from cestlearn.training.plan import Plan
from references.scans import read_rows
from tests.helpers import OWN, TRAIN, same_weights, write_study

pytestmark = pytest.mark.usefixtures("without_figures")

SMALL = (*TRAIN, "split=none", "trainer.max_epochs=5", "trainer.batch_size=32")
WITH_DROPOUT = (*SMALL, "model=custom", "model.module=own.py:Tied")


@pytest.fixture(autouse=True)
def study(work_in_empty_folder):
    write_study({"a": "train", "b": "train"})
    Path("own.py").write_text(OWN)


def interrupt(monkeypatch, stage):
    """In the middle of the stage's second epoch."""
    original = NetworkModule.training_step

    def training_step(self, step):
        if (self.checkpoint_path.parent.name, self.n_epochs, step) == (stage, 1, 3):
            raise SystemExit  # As Lightning does on SIGTERM.
        return original(self, step)

    monkeypatch.setattr(NetworkModule, "training_step", training_step)


def test_a_killed_run_resumes_to_the_same_model(run):
    run(*WITH_DROPOUT, "out=alone")
    with subprocess.Popen([sys.executable, "-m", "cestlearn", *WITH_DROPOUT, "out=a"]) as process:
        while not any(Path("a").glob(".training/*/training/last.ckpt")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not Path("a/run.json").exists()
    assert "resuming the training after epoch" in run(*WITH_DROPOUT, "out=a")
    assert same_bytes("a", "alone") and not any(Path("a").glob(".*"))
    logs = (read_rows(Path(f"{name}/logs/Tied/training/metrics.csv")) for name in ("a", "alone"))
    resumed, alone = ([row | {"seconds": 0} for row in log] for log in logs)
    assert resumed == alone and len(alone) == 5


def same_bytes(first, second):
    return (
        Path(first, "model.safetensors").read_bytes()
        == Path(second, "model.safetensors").read_bytes()
    )


def test_every_stage_resumes_but_never_with_other_settings(run, monkeypatch, short_epochs):
    options = (*SMALL, "model=deepcest", "model.selection=group_l1", "model.n_inputs=9")
    run(*options, "out=alone")
    for stage in ("selection", "training", "refit"):
        with monkeypatch.context() as patch:
            interrupt(patch, stage)
            assert main([*options, f"out={stage}"]) == 130
        assert f"resuming the {stage}" in run(*options, f"out={stage}")
        assert same_bytes(stage, "alone")

    with monkeypatch.context() as patch:
        interrupt(patch, "training")
        assert main([*options, "model.noise=0.01", "out=other"]) == 130
    assert "resuming" not in run(*options, "out=other")
    assert same_bytes("other", "alone")


def test_a_checkpoint_is_not_resumed_under_a_changed_helper(run, monkeypatch, short_epochs):
    Path("own.py").write_text("import own_helper\n" + OWN.replace("nn.Tanh", "own_helper.Act"))
    Path("own_helper.py").write_text("from torch.nn import ReLU as Act")
    with monkeypatch.context() as patch:
        interrupt(patch, "training")
        assert main([*WITH_DROPOUT, "out=a"]) == 130
    sys.modules["own_helper"].Act = torch.nn.Tanh
    run(*WITH_DROPOUT, "out=a")
    run(*WITH_DROPOUT, "out=alone")
    assert same_bytes("a", "alone")


def test_a_damaged_checkpoint_is_trained_again(run, monkeypatch, short_epochs):
    run(*SMALL, "model=mlp", "out=alone")
    with monkeypatch.context() as patch:
        interrupt(patch, "training")
        assert main([*SMALL, "model=mlp", "out=a"]) == 130
    (checkpoint,) = Path("a").glob(".training/*/training/last.ckpt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    run(*SMALL, "model=mlp", "out=a")
    assert same_weights("a", "alone")


def test_tensorboard_reads_the_logs(run, short_epochs):
    run(*SMALL, "model=mlp", "trainer.logger=tensorboard", "out=a")
    events = EventAccumulator("a/logs/mlp/training").Reload().Scalars("validation_error")
    assert len(events) == 5 and events[-1].value < events[0].value


def test_a_loss_that_is_not_finite_is_refused(refusal, short_epochs):
    Path("own.py").write_text(OWN.replace("self.layers(x)", "self.layers(x).log()"))
    assert "loss is not finite" in refusal(*WITH_DROPOUT, "out=a")


def test_two_processes_train_a_users_module_as_one_does(short_epochs, monkeypatch):
    # As inside a job of the joblib launcher.
    monkeypatch.setattr(
        multiprocessing.context._default_context, "_actual_context", get_context("loky")
    )
    Path("own.py").write_text(OWN.replace("nn.BatchNorm1d(width), ", "").replace("0.2", "0"))
    x = torch.randn(600, 5, generator=torch.Generator().manual_seed(0))
    examples = Examples(
        x, x[:, :2].sin(), torch.full((5,), 0.1), [(600, 1)], 600, (x, x[:, :2].sin())
    )
    outputs = []
    for runtime in (runner.Runtime(), runner.Runtime(devices=2, ddp=True, logger="csv")):
        network = Network(range(5), 2, Blueprint(), load_module_class("own.py:Tied"))
        untrained = network.predict(x)
        plan = Plan(epochs=3, patience=3, batch_size=64, learning_rate=0.03, seed=0)
        module = NetworkModule(network, Supervised(0, torch.ones(2)), examples, plan)
        runner.run(module, runtime, Path(str(runtime.devices)), on_epoch=lambda _: None)
        outputs.append(network.predict(x))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    assert (outputs[0] - untrained).std() > 0.1
    assert len(read_rows(Path("2/logs/metrics.csv"))) == 3
