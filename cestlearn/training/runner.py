"""Run a Lightning module to its end, from its checkpoint if it has one, on any devices."""

import copy
import multiprocessing
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import lightning
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.multiprocessing.spawn import ProcessException, spawn

from cestlearn.core.errors import CestlearnError
from cestlearn.selection.threads import at_most_threads
from cestlearn.training.network_module import PROBE, NetworkModule
from cestlearn.training.plan import LOGS, Progress
from cestlearn.training.quiet import quiet_lightning

_CHECKPOINT = "last.ckpt"
_MAX_THREADS = 4
_LOGGERS = {"csv": CSVLogger, "tensorboard": TensorBoardLogger}


@dataclass(frozen=True)
class Runtime:
    accelerator: str = "cpu"
    devices: int = 1
    ddp: bool = False
    logger: str = "none"


def run(
    module: NetworkModule,
    runtime: Runtime,
    folder: Path,
    on_epoch: Callable[[int], object],
    on_resume: Callable[[int], object] = lambda _: None,
) -> Progress:
    """Leave the module with its best weights. `folder` must serve this very training alone.

    Both callbacks hear the number of complete epochs.
    """
    folder.mkdir(parents=True, exist_ok=True)
    module.checkpoint_path = folder / _CHECKPOINT
    progress = _read_progress(folder, module)
    on_epoch(len(progress.history))
    if not progress.finished:
        if progress.history:
            on_resume(len(progress.history))
        shutil.rmtree(folder / LOGS, ignore_errors=True)
        if runtime.ddp:
            _fit_in_processes(module, runtime)
        else:
            _fit(module, runtime, on_epoch)
        progress = Progress(**_load(module.checkpoint_path)[Progress.KEY])
    module.cpu().eval().load_state_dict(progress.best_state)
    return progress


def new_logger(name: str, folder: Path) -> Logger | bool:
    """Make the logger of this name, which writes to `folder / LOGS`, or False for "none"."""
    return name in _LOGGERS and _LOGGERS[name](folder, name=LOGS, version="")


def _read_progress(folder: Path, module: NetworkModule) -> Progress:
    """A checkpoint that is damaged, or whose network's code has changed since, is discarded."""
    path = folder / _CHECKPOINT
    with suppress(OSError, EOFError, RuntimeError, KeyError, TypeError, pickle.UnpicklingError):
        saved = _load(path)
        network = copy.deepcopy(module.network).cpu().eval()
        holder = torch.nn.ModuleDict({"network": network})
        holder.load_state_dict(saved["state_dict"], strict=False)
        if network.gives(saved[PROBE]):
            return Progress(**saved[Progress.KEY])
    path.unlink(missing_ok=True)
    return Progress()


def _load(path: Path) -> Any:
    return torch.load(path, "cpu", weights_only=True)


def _fit(module: NetworkModule, runtime: Runtime, on_epoch: Callable[[int], object]) -> None:
    path = module.checkpoint_path
    gpus = range(runtime.devices) if runtime.accelerator == "cuda" else []
    with quiet_lightning(), torch.random.fork_rng(gpus), at_most_threads(_MAX_THREADS):
        trainer = lightning.Trainer(
            accelerator=runtime.accelerator,
            devices=runtime.devices,
            strategy="ddp" if runtime.ddp else "auto",
            max_epochs=-1,  # The module stops itself.
            gradient_clip_val=1.0,
            logger=new_logger(runtime.logger, path.parent),
            callbacks=[LambdaCallback(on_train_epoch_start=lambda *_: on_epoch(module.n_epochs))],
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
            # The processes are ours, also inside a Slurm job that has several tasks.
            plugins=[LightningEnvironment()],
        )
        try:
            trainer.fit(module, ckpt_path=path if path.exists() else None, weights_only=True)
        except SystemExit as error:  # Lightning answers SIGTERM with the exit code of success.
            raise KeyboardInterrupt from error


def _fit_in_processes(module: NetworkModule, runtime: Runtime) -> None:
    """Lightning's own launcher would run the whole command again in each process."""
    threads = max(1, torch.get_num_threads() // runtime.devices)
    # A joblib worker has a start method of its own, which new processes would inherit and not know.
    start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        with tempfile.TemporaryDirectory(dir=module.checkpoint_path.parent) as private:
            # Not through the pipe, where writing this much blocks for good if the process has died.
            file = Path(private, "module")
            torch.save(module, file, pickle_module=cloudpickle)
            port = LightningEnvironment().main_port
            spawn(_fit_as_rank, (file, runtime, port, threads), nprocs=runtime.devices)
    except ProcessException as error:
        cause = str(error).strip().splitlines()[-1]
        raise CestlearnError(f"a training process failed: {cause}") from error
    finally:
        multiprocessing.set_start_method(start_method, force=True)


def _fit_as_rank(rank: int, module: Path, runtime: Runtime, port: int, threads: int) -> None:
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    os.environ.update(address, LOCAL_RANK=str(rank), NODE_RANK="0", GROUP_RANK="0")
    torch.set_num_threads(threads)
    # Mapped, so that the processes share the examples and need not hold them.
    _fit(torch.load(module, weights_only=False, mmap=True), runtime, on_epoch=lambda _: None)
    torch.distributed.destroy_process_group()
