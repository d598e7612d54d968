"""The Trainers and loggers of cestlearn's own runs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only

from cestlearn.training.plan import LOGS

_LOGGERS = {"csv": CSVLogger, "tensorboard": TensorBoardLogger}


@contextmanager
def quiet_trainer(**options: Any) -> Iterator[Trainer]:
    """Yield a Trainer without the banners and hardware tips that it would print in every fold."""
    printers = map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))
    levels = {printer: printer.level for printer in printers}
    for printer in levels:
        printer.setLevel(logging.ERROR)
    # Lightning takes SLURM_PROCID for its rank, and logs only on rank 0. DDP sets the true one.
    ranked: Any = rank_zero_only
    rank, ranked.rank = ranked.rank, 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch.
            warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # A restart.
            yield Trainer(
                logger=False,
                enable_model_summary=False,
                enable_progress_bar=False,
                num_sanity_val_steps=0,
                # The processes are ours, also inside a Slurm job that has several tasks.
                plugins=[LightningEnvironment(), _CheckpointFiles()],
                **options,
            )
    except SystemExit as error:  # Lightning answers SIGTERM with the exit code of success.
        raise KeyboardInterrupt from error
    finally:
        ranked.rank = rank
        for printer, level in levels.items():
            printer.setLevel(level)


def new_logger(name: str, folder: Path) -> Logger | None:
    """Make the logger of this name, which writes to `folder / LOGS`, or None for "none"."""
    return _LOGGERS[name](folder, name=LOGS, version="") if name in _LOGGERS else None


class _CheckpointFiles(TorchCheckpointIO):
    """Writes checkpoints that survive a full disk and a move of their folder."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        for state in checkpoint["callbacks"].values():
            state.pop("dirpath", None)  # Elsewhere, ModelCheckpoint would forget its best error.
        partial = Path(path).with_suffix(".partial")
        super().save_checkpoint(checkpoint, partial, storage_options)
        partial.replace(path)
