"""A network's training loop, as a Lightning module."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from cestlearn.core.devices import spare_bytes
from cestlearn.core.errors import ConvergenceError
from cestlearn.models.network import Network
from cestlearn.training.objectives import Objective
from cestlearn.training.plan import Plan, Progress
from cestlearn.training.pruning import WEIGHT_DECAY, Pruning
from cestlearn.training.sampling import Blocks, draw_rows

PROBE = "probe"
_MIN_STEPS_PER_EPOCH = 100
_WARM_UP = 0.05


@dataclass(frozen=True, eq=False)
class Examples:
    x: Tensor
    y: Tensor
    noise_sd: Tensor
    """For each input. The noise is drawn afresh in every step."""
    blocks: Blocks
    epoch_size: int
    validation: tuple[Tensor, Tensor] | None = None


class NetworkModule(lightning.LightningModule):
    """An epoch depends on the seed, its number and the last checkpoint alone, so it can be redone.

    Batches are slices of tensors on the device. With several devices each takes its part of the
    same batch, so their number changes nothing but rounding.
    """

    def __init__(
        self,
        network: Network,
        objective: Objective,
        examples: Examples,
        plan: Plan,
        pruning: Pruning | None = None,
    ):
        super().__init__()
        self.network, self.objective, self.pruning = network, objective, pruning
        self.examples, self.plan = examples, plan
        self.steps_per_epoch = max(_MIN_STEPS_PER_EPOCH, examples.epoch_size // plan.batch_size)
        self.progress = Progress()
        self.checkpoint_path = Path()
        self._losses: list[Tensor] = []

    @property
    def n_epochs(self) -> int:
        """Those that are complete."""
        return len(self.progress.history)

    def train_dataloader(self) -> DataLoader[int]:
        steps: Any = range(self.steps_per_epoch)
        return DataLoader(steps, batch_size=None, generator=torch.Generator())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        decay = WEIGHT_DECAY if self.pruning else 0.0
        return torch.optim.AdamW(self.parameters(), weight_decay=decay, fused=True)

    def on_train_start(self) -> None:
        self.train()
        examples = self.examples
        # What does not fit on a GPU stays on disk, and goes there batch by batch.
        fits = examples.x.nbytes + examples.y.nbytes < spare_bytes(self.device)
        self._x, self._y = (t.to(self.device) if fits else t for t in (examples.x, examples.y))
        self._noise_sd = examples.noise_sd.to(self.device)
        for row in self.progress.history:  # A logger starts empty, also after a restart.
            self._write_log(row)

    def on_train_epoch_start(self) -> None:
        self._started, self._losses = time.perf_counter(), []
        torch.manual_seed(hash((self.plan.seed, self.n_epochs)) % 2**32)
        rows = draw_rows(self.examples.blocks, self.steps_per_epoch * self.plan.batch_size)
        self._batches = rows.view(self.steps_per_epoch, -1).to(self._x.device)

    def training_step(self, step: int) -> Tensor:
        done = self.n_epochs + (step + 1) / self.steps_per_epoch
        self._share_done = done / self.plan.epochs
        shape = min(self._share_done / _WARM_UP, (1 + math.cos(math.pi * self._share_done)) / 2)
        self._rate = self.trainer.optimizers[0].param_groups[0]["lr"] = (
            self.plan.learning_rate * shape + 1e-8
        )
        rows = self._batches[step]
        x = self._x.index_select(0, rows).to(self.device)
        x.addcmul_(torch.randn_like(x), self._noise_sd)
        mine = slice(self.global_rank, None, self.trainer.world_size)
        y = self._y.index_select(0, rows[mine]).to(self.device)
        loss = self.objective(self.network, x[mine], y)
        self._losses.append(loss.detach())
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        if self.pruning:
            self.pruning.step(self.network, self._rate, self._share_done)

    def on_train_epoch_end(self) -> None:
        loss = float(self.trainer.strategy.reduce(torch.stack(self._losses).mean()))
        if not math.isfinite(loss):
            raise ConvergenceError(
                "the network's loss is not finite. Lower trainer.learning_rate. In a module of "
                "your own, look for a root, a logarithm or a division."
            )
        row = {"epoch": self.n_epochs + 1, "training_loss": loss}
        if self.examples.validation is not None:
            row["validation_error"] = self.trainer.strategy.broadcast(self._validate())
        row["seconds"] = time.perf_counter() - self._started
        self.progress.add_epoch(row, self.state_dict(), self.plan)
        self.trainer.should_stop = self.progress.finished
        self._write_log(row)
        partial = self.checkpoint_path.with_suffix(".partial")
        self.trainer.save_checkpoint(partial, weights_only=False)
        if self.trainer.is_global_zero:
            partial.replace(self.checkpoint_path)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[Progress.KEY] = vars(self.progress)
        checkpoint[PROBE] = self.network.eval().probe()
        self.network.train()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.progress = Progress(**checkpoint[Progress.KEY])

    @torch.no_grad()
    def _validate(self) -> float:
        assert self.examples.validation is not None
        self.eval()
        x, y = (tensor.to(self.device) for tensor in self.examples.validation)
        error = float(self.objective.error(self.network, x, y))
        self.train()
        return error

    def _write_log(self, row: dict[str, float]) -> None:
        if self.logger:
            self.logger.log_metrics(row, step=int(row["epoch"]) * self.steps_per_epoch)
            self.logger.save()
