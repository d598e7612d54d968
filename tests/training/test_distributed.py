"""Both modules under a user's own Trainer with two processes."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
import torch
from lightning import Trainer
from cestlearn.training.data import VoxelDataModule
from cestlearn.training.network_module import NetworkModule
from cestlearn.training.rowlasso_module import RowLassoModule

x = torch.randn(320, 6, generator=torch.Generator().manual_seed(0))
y = x[:, [1, 4]].sin()


def fit(**options):
    network, linear = NetworkModule(hidden=[8], seed=0), RowLassoModule(0.3)
    network.min_steps_per_epoch = 20
    for module in (network, linear):
        data = VoxelDataModule(x, y, validation=(x, y), noise=0.1, batch_size=64)
        trainer = Trainer(accelerator="cpu", max_epochs=2, logger=False, **options)
        trainer.fit(module, data)
        yield module(x), trainer.callback_metrics["validation_error"]
    assert linear.model.inputs == [1, 4] and not network.model.training


shared = list(fit(devices=2, strategy=sys.argv[1]))
torch.distributed.is_initialized() and torch.distributed.destroy_process_group()
torch.testing.assert_close(shared, list(fit(devices=1)), atol=1e-4, rtol=0)
"""


def test_two_processes_give_the_models_of_one_back_to_a_notebook():
    Path("own.py").write_text(SCRIPT)
    # In a new process with one thread, which is safe to fork.
    done = subprocess.run(
        [sys.executable, "own.py", "ddp_notebook"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
