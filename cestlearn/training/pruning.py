"""Select a network's inputs by group L1 on its first layer."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from cestlearn.training.fista import shrink_columns

_PENALTY = 0.2
_WEIGHT_DECAY = 0.1
"""Without it the next layer would grow as fast as the first one shrinks."""
_PRUNING = (0.15, 0.9)
"""The stretch of training over which the groups go."""


class Pruning(Callback):
    """Ends each step with rowLASSO's proximal step, and drops the weakest groups on a schedule.

    With noisy mini-batch gradients the penalty ranks the inputs, but leaves few at exactly zero.
    `groups` hold positions among the network's inputs, and the other inputs stay.
    """

    def __init__(self, groups: Sequence[Sequence[int]], n_retained: int):
        self.groups, self.n_retained = torch.tensor(groups), n_retained
        self.alive = torch.ones(len(groups), dtype=torch.bool)

    @property
    def survivors(self) -> list[int]:
        """The positions of the inputs in the groups that are left."""
        return self.groups.cpu()[self.alive.cpu()].flatten().tolist()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Switch on the weight decay."""
        trainer.optimizers[0].param_groups[0]["weight_decay"] = _WEIGHT_DECAY
        self.groups, self.alive = self.groups.to(module.device), self.alive.to(module.device)

    def on_before_optimizer_step(self, trainer: Trainer, _: Any, optimizer: Any) -> None:
        """Note the step's learning rate, which the scheduler changes before the batch ends."""
        self._learning_rate = optimizer.param_groups[0]["lr"]

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        """Shrink the first layer's columns, and zero those of the dropped groups."""
        weight = next(module.parameters())
        by_group = weight[:, self.groups.T].flatten(end_dim=1)
        norms = by_group.norm(dim=0).masked_fill(~self.alive, -1)
        first, last = _PRUNING
        done = trainer.global_step / trainer.estimated_stepping_batches
        share = min(max((done - first) / (last - first), 0), 1)
        n_alive = round(len(norms) ** (1 - share) * self.n_retained**share)
        self.alive[norms.argsort(stable=True)[: len(norms) - n_alive]] = False
        shrink_columns(by_group, self._learning_rate * _PENALTY)
        weight[:, self.groups.T] = (by_group * self.alive).view(len(weight), *self.groups.T.shape)

    def state_dict(self) -> dict[str, Any]:
        """Return which groups are left, for a checkpoint."""
        return {"alive": self.alive}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore which groups are left."""
        self.alive = state_dict["alive"]
