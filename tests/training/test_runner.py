"""Early stopping, checkpoints, logs and DDP in cestlearn's own runs."""

import multiprocessing
import resource
import signal
from pathlib import Path

import pytest
import torch
from joblib.externals.loky.backend import get_context
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cestlearn.io.user_modules import load_module_class
from cestlearn.models.network import Blueprint, Network
from cestlearn.training import runner
from cestlearn.training.data import VoxelDataModule
from cestlearn.training.network_module import NetworkModule
from cestlearn.training.plan import Plan
from references.scans import read_rows
from tests.helpers import OWN

pytestmark = pytest.mark.usefixtures("short_epochs")

X = torch.randn(320, 5, generator=torch.Generator().manual_seed(0))
Y = X[:, :2].sin()
PLAN = Plan(epochs=4, patience=4, logger="csv")


@pytest.fixture(autouse=True)
def own_file(work_in_empty_folder):
    Path("own.py").write_text(OWN)


def train(folder, plan=PLAN, held_y=Y, callbacks=()):
    """Return the predictions, the outcome and the epochs after which the training resumed."""
    network, resumed = Network(range(5), 2, Blueprint(), load_module_class("own.py:Tied")), []
    module = NetworkModule(network, learning_rate=0.03, seed=0)
    data = VoxelDataModule(X, Y, validation=(X, held_y), noise=0.1, batch_size=64)
    outcome = runner.run(module, data, plan, Path(folder), callbacks, on_resume=resumed.append)
    return network.predict(X), outcome, resumed


def interrupt(folder, **options):
    """Stop in the middle of the third epoch."""

    def stop(trainer, *_):
        if trainer.global_step == 12:
            raise SystemExit  # As Lightning does on SIGTERM.

    with pytest.raises(KeyboardInterrupt):
        train(folder, callbacks=[LambdaCallback(on_train_batch_end=stop)], **options)


def test_early_stopping_keeps_the_best_epoch_also_after_a_restart_in_another_folder():
    worsening = {"plan": Plan(epochs=9, patience=3, logger="csv"), "held_y": -3 * Y}
    predicted, outcome, _ = train("whole", **worsening)
    errors = [row["validation_error"] for row in outcome.history]
    assert len(errors) == outcome.best_epoch + 3 < 9 and outcome.best_epoch <= 2
    assert (predicted + 3 * Y).square().mean().sqrt() == pytest.approx(min(errors), rel=1e-5)

    interrupt("first", **worsening)
    Path("first").rename("moved")
    again, _, resumed = train("moved", **worsening)
    assert resumed == [2] and again.equal(predicted)
    logs = (read_rows(Path(name, "logs/metrics.csv")) for name in ("moved", "whole"))
    moved, whole = ([row | {"seconds": 0} for row in log] for log in logs)
    assert moved == whole and len(whole) == len(errors)

    again, finished, resumed = train("whole", **worsening)
    assert finished == outcome and not resumed and again.equal(predicted)


@pytest.mark.parametrize("changed", ["a/last.ckpt", "a/best.ckpt", "own.py"])
def test_a_damaged_checkpoint_or_changed_code_starts_afresh(changed, capsys):
    interrupt("a")
    file = Path(changed)
    content = file.read_bytes()
    file.write_bytes(content.replace(b"Tanh", b"ReLU") if changed == "own.py" else content[:5000])
    predicted, _, resumed = train("a")
    assert not resumed and predicted.equal(train("whole")[0])
    assert "starts afresh" in capsys.readouterr().err and Path("a.unused/last.ckpt").exists()


def test_a_checkpoint_resumes_under_another_precision():
    interrupt("a")
    with torch.autocast("cpu", torch.bfloat16):
        assert train("a")[2] == [2]


def test_logs_are_written_in_any_task_of_a_slurm_job(monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 3)  # Lightning reads SLURM_PROCID on import.
    train("a", Plan(epochs=1, patience=1, logger="csv"))
    assert len(read_rows(Path("a/logs/metrics.csv"))) == 1 and rank_zero_only.rank == 3


def test_a_checkpoint_is_never_unpickled():
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    Path("a").mkdir()
    torch.save(Touch(), "a/last.ckpt")
    assert len(train("a", Plan(epochs=1, patience=1))[1].history) == 1
    assert not Path("touched").exists()


def test_a_full_disk_leaves_the_last_checkpoint_whole():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(trainer, _):
        if trainer.current_epoch == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))

    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with pytest.raises(OSError, match="too large"):
            train("a", callbacks=[LambdaCallback(on_train_epoch_end=fill_disk)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    predicted, _, resumed = train("a")
    assert resumed == [2] and predicted.equal(train("whole")[0])


def test_tensorboard_reads_the_logs():
    train("a", Plan(epochs=4, patience=4, logger="tensorboard"))
    events = EventAccumulator("a/logs").Reload().Scalars("validation_error")
    assert len(events) == 4 and events[-1].value < events[0].value


def test_two_processes_train_a_users_module_as_one_does(monkeypatch):
    # As inside a job of the joblib launcher.
    monkeypatch.setattr(
        multiprocessing.context._default_context, "_actual_context", get_context("loky")
    )
    monkeypatch.setenv("SLURM_PROCID", "3")
    plain = OWN.replace("nn.BatchNorm1d(width), ", "").replace("0.2", "0")
    unused = "self.unused = nn.Parameter(torch.ones(1)); self.layers ="
    Path("own.py").write_text(plain.replace("self.layers =", unused))
    one, alone, _ = train("1")
    two, shared, _ = train("2", Plan(epochs=4, patience=4, devices=2, ddp=True, logger="csv"))
    torch.testing.assert_close(two, one, atol=1e-4, rtol=0)
    assert alone.history[-1]["validation_error"] < 0.95 * alone.history[0]["validation_error"]
    for name in ("training_loss", "validation_error"):
        assert shared.history[-1][name] == pytest.approx(alone.history[-1][name], rel=1e-4)
    assert len(read_rows(Path("2/logs/metrics.csv"))) == 4
