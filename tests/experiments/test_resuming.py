"""An experiment that is stopped or killed resumes to the same model."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from cestlearn.cli.main import main
from cestlearn.training.network_module import NetworkModule
from references.scans import read_rows
from tests.helpers import OWN, TRAIN, write_study

pytestmark = pytest.mark.usefixtures("without_figures")

SMALL = (*TRAIN, "split=none", "model.pathology=0")


@pytest.fixture(autouse=True)
def study(work_in_empty_folder):
    write_study({"a": "train", "b": "train"})


def same_bytes(first, second):
    return (
        Path(first, "model.safetensors").read_bytes()
        == Path(second, "model.safetensors").read_bytes()
    )


def test_a_killed_run_resumes_to_the_same_model(run):
    Path("own.py").write_text(OWN)
    options = (*SMALL, "model=custom", "model.module=own.py:Tied")
    options += ("trainer.max_epochs=2", "trainer.batch_size=32")
    run(*options, "out=alone")
    with subprocess.Popen([sys.executable, "-m", "cestlearn", *options, "out=a"]) as process:
        while not any(Path("a").glob(".training/*/training/last.ckpt")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not Path("a/run.json").exists()
    assert "resuming the training after epoch 1" in run(*options, "out=a")
    assert same_bytes("a", "alone") and not any(Path("a").glob(".*"))
    logs = (read_rows(Path(f"{name}/logs/Tied/training/metrics.csv")) for name in ("a", "alone"))
    resumed, alone = ([row | {"seconds": 0} for row in log] for log in logs)
    assert resumed == alone and len(alone) == 2


def test_every_stage_resumes_but_never_with_other_settings(run, monkeypatch, short_epochs, capsys):
    options = (*SMALL, "model=deepcest", "model.selection=group_l1", "model.n_inputs=9")
    options += ("model.hidden=[16]", "trainer.max_epochs=5", "trainer.batch_size=256")
    original = NetworkModule.training_step

    def interrupted(stage, *more):
        """Stop in the middle of the stage's second epoch, and return what was printed."""

        def training_step(self, batch):
            running = Path(self.trainer.checkpoint_callback.dirpath).name
            if (running, self.current_epoch, self.trainer.fit_loop.batch_idx) == (stage, 1, 3):
                raise SystemExit  # As Lightning does on SIGTERM.
            return original(self, batch)

        with monkeypatch.context() as patch:
            patch.setattr(NetworkModule, "training_step", training_step)
            assert main([*options, *more, "out=a"]) == 130
        return capsys.readouterr().err

    run(*options, "out=alone")
    interrupted("selection", "model.noise=0.01")
    assert "resuming" not in interrupted("selection")
    assert "resuming the selection" in interrupted("training")
    assert "resuming the training" in interrupted("refit")
    assert "resuming the refit" in run(*options, "out=a")
    assert same_bytes("a", "alone")
