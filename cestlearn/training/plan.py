"""What a network's training is to do, and how far it has come."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

LOGS = "logs"
"""The folder in which a training leaves its log."""


@dataclass(frozen=True)
class Plan:
    epochs: int
    patience: int
    batch_size: int
    learning_rate: float
    """The peak, after a short rise. It then falls to zero along a cosine."""
    seed: int


@dataclass
class Progress:
    """Every checkpoint holds this, under `KEY`."""

    KEY: ClassVar[str] = "cestlearn"
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_state: dict[str, Tensor] = field(default_factory=dict)
    """After the epoch with the lowest validation error, or without validation the last one."""
    finished: bool = False

    def add_epoch(self, row: dict[str, float], state: dict[str, Tensor], plan: Plan) -> None:
        errors = [earlier.get("validation_error", math.inf) for earlier in self.history]
        self.history.append(row)
        if row.get("validation_error", -math.inf) < min(errors, default=math.inf):
            self.best_epoch = len(self.history)
            self.best_state = {name: tensor.cpu().clone() for name, tensor in state.items()}
        self.finished = len(self.history) >= min(plan.epochs, self.best_epoch + plan.patience)

    @property
    def seconds(self) -> float:
        return sum(row["seconds"] for row in self.history)
