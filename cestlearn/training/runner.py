"""Train a network to its end, from its checkpoint if it has one, on any devices."""

import copy
import multiprocessing
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.multiprocessing.spawn import ProcessException, spawn

from cestlearn.core import progress
from cestlearn.core.errors import CestlearnError, InputError
from cestlearn.core.threads import at_most_threads
from cestlearn.training.data import VoxelDataModule
from cestlearn.training.module import VALIDATION_ERROR
from cestlearn.training.network_module import TRAINING_LOSS, NetworkModule
from cestlearn.training.plan import LOGS, Plan
from cestlearn.training.trainers import new_logger, quiet_trainer

_MAX_THREADS = 4
_TORCH_LOG_LEVEL = "TORCH_CPP_LOG_LEVEL"
_DAMAGED = (OSError, EOFError, RuntimeError, KeyError, TypeError, pickle.UnpicklingError)
"""What the loading of a damaged checkpoint can raise."""


class TrainingRecord(NamedTuple):
    """A finished training's row for each epoch, and the number of the epoch that was kept."""

    history: list[dict[str, float]]
    best_epoch: int


def run(
    module: NetworkModule,
    data: VoxelDataModule,
    plan: Plan,
    folder: Path,
    callbacks: Sequence[Callback] = (),
    on_epoch: Callable[[int], object] = lambda _: None,
    on_resume: Callable[[int], object] = lambda _: None,
) -> TrainingRecord:
    """Train the module, and leave it and the `callbacks` as they were after the best epoch.

    Without validation voxels, that is the last epoch. `folder` must serve this very training
    alone. `on_epoch` and `on_resume` hear the number of complete epochs.
    """
    kept = "best" if data.examples.validation else "last"
    n_done, finished = _inspect_checkpoints(module, folder, kept)
    on_epoch(n_done)
    if not finished:
        if n_done:
            on_resume(n_done)
        shutil.rmtree(folder / LOGS if n_done else folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        training = _Training(module, data, plan, folder, callbacks)
        if plan.ddp:
            _fit_in_processes(training)
        else:
            _fit(training, on_epoch)
    best = _load(folder, kept)
    module.cpu().eval().load_state_dict(best["state_dict"])
    for callback in callbacks:
        if state := best["callbacks"].get(callback.state_key):
            callback.load_state_dict(state)
    return TrainingRecord(_load(folder, "last")["history"], len(best["history"]))


class _Training(NamedTuple):
    """Everything that a process needs to train a network."""

    module: NetworkModule
    data: VoxelDataModule
    plan: Plan
    folder: Path
    callbacks: Sequence[Callback]


class _History(Callback):
    """Logs one row for each epoch. Checkpoints hold the rows, so a restart logs them all again."""

    def __init__(self, logger: str, folder: Path, on_epoch: Callable[[int], object]):
        self.logger, self.on_epoch = new_logger(logger, folder), on_epoch
        self.rows: list[dict[str, float]] = []

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for row in self.rows:
            self._write(trainer, row)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._started = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        logged, names = trainer.callback_metrics, (TRAINING_LOSS, VALIDATION_ERROR)
        row = {name: float(logged[name]) for name in names if name in logged}
        row |= {"epoch": len(self.rows) + 1, "seconds": time.perf_counter() - self._started}
        self.rows.append(row)
        self.on_epoch(len(self.rows))
        self._write(trainer, row)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.rows
        # Lightning itself would train on from a checkpoint that was stopped early.
        checkpoint["finished"] = trainer.should_stop or len(self.rows) == trainer.max_epochs

    def on_load_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        self.rows = checkpoint["history"]

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if self.logger:
            self.logger.finalize("success")

    def _write(self, trainer: Trainer, row: dict[str, float]) -> None:
        if self.logger:
            self.logger.log_metrics(row, step=int(row["epoch"] * trainer.num_training_batches))
            self.logger.save()


def _inspect_checkpoints(module: NetworkModule, folder: Path, kept: str) -> tuple[int, bool]:
    """Return the number of complete epochs, and whether the training has finished.

    No epoch counts if a checkpoint is damaged, or if the network's code has changed since. The
    folder is then set aside, as it may hold hours of work.
    """
    if not (folder / "last.ckpt").exists():
        return 0, False
    try:
        last = _load(folder, "last")
        for checkpoint in (last, _load(folder, kept)):
            copy.deepcopy(module).on_load_checkpoint(checkpoint)
        return len(last["history"]), last["finished"]
    except (*_DAMAGED, InputError):
        aside = folder.with_name(f"{folder.name}.unused")
        shutil.rmtree(aside, ignore_errors=True)
        folder.rename(aside)
        progress.say(
            "  Training starts afresh: the checkpoint is damaged, or the network's code has "
            f"changed. It is kept in {aside} until the run ends."
        )
        return 0, False


def _load(folder: Path, name: str) -> Any:
    return torch.load(folder / f"{name}.ckpt", "cpu", weights_only=True)


def _fit(training: _Training, on_epoch: Callable[[int], object] = lambda _: None) -> None:
    module, data, plan, folder, callbacks = training
    callbacks = [*callbacks, _History(plan.logger, folder, on_epoch)]
    if data.examples.validation:
        stopping = EarlyStopping(VALIDATION_ERROR, patience=plan.patience, check_finite=False)
        best = ModelCheckpoint(folder, "best", VALIDATION_ERROR, enable_version_counter=False)
        callbacks += [stopping, best]
    # This comes last, so that a restart never skips an epoch whose best weights are unsaved.
    callbacks.append(ModelCheckpoint(folder, "last", enable_version_counter=False))
    last = folder / "last.ckpt"
    # A user's module may have a layer that it does not use, or not in every step.
    is_ours = type(module.model.body) is torch.nn.Sequential
    ddp = "ddp" if is_ours else "ddp_find_unused_parameters_true"
    with (
        torch.random.fork_rng(range(plan.devices) if plan.accelerator == "cuda" else []),
        at_most_threads(_MAX_THREADS),
        quiet_trainer(
            accelerator=plan.accelerator,
            devices=plan.devices,
            strategy=ddp if plan.ddp else "auto",
            max_epochs=plan.epochs,
            callbacks=callbacks,
        ) as trainer,
    ):
        trainer.fit(module, data, ckpt_path=last if last.exists() else None, weights_only=True)


def _fit_in_processes(training: _Training) -> None:
    """Start the processes here, as Lightning's launcher would run the whole command in each."""
    threads = max(1, torch.get_num_threads() // training.plan.devices)
    # A joblib worker has a start method of its own, which new processes would inherit and not know.
    start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    # Else each process would warn that it has looked for unused parameters, and found none.
    is_quieted = _TORCH_LOG_LEVEL not in os.environ
    os.environ.setdefault(_TORCH_LOG_LEVEL, "ERROR")
    try:
        with tempfile.TemporaryDirectory(dir=training.folder) as private:
            # Not through the pipe, where writing this much blocks for good if the process has died.
            file = Path(private, "arguments")
            torch.save(training, file, pickle_module=cloudpickle)
            port = LightningEnvironment().main_port
            spawn(_fit_as_rank, (file, port, threads), nprocs=training.plan.devices)
    except ProcessException as error:
        cause = str(error).strip().splitlines()[-1]
        raise CestlearnError(f"a training process failed: {cause}") from error
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        if is_quieted:
            del os.environ[_TORCH_LOG_LEVEL]


def _fit_as_rank(rank: int, arguments: Path, port: int, threads: int) -> None:
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    os.environ.update(address, LOCAL_RANK=str(rank), NODE_RANK="0", GROUP_RANK="0")
    torch.set_num_threads(threads)
    # Mapped, so that the processes share the examples and need not hold them.
    _fit(torch.load(arguments, weights_only=False, mmap=True))
    torch.distributed.destroy_process_group()
