"""How long and where a network is trained. This file imports without Lightning."""

from dataclasses import dataclass

LOGS = "logs"
"""The folder in which a training leaves its log."""


@dataclass(frozen=True)
class Plan:
    """The Trainer's settings for one stage of a network's training."""

    epochs: int
    patience: int
    """The number of epochs without a lower validation error that ends the training."""
    accelerator: str = "cpu"
    devices: int = 1
    ddp: bool = False
    logger: str = "none"
