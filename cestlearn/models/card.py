"""What a trained model must remember besides its weights."""

from dataclasses import dataclass
from typing import Any

from cestlearn.core.protocol import Protocol
from cestlearn.physics.pools import PoolTable


@dataclass(frozen=True)
class ModelCard:
    name: str
    """How the model was trained, such as "rowlasso"."""
    protocol: Protocol
    """Every input that training could choose from."""
    normalisation: str
    m0_frames: tuple[int, ...]
    target_names: tuple[str, ...]
    pools: PoolTable
    target_settings: dict[str, Any]
    """The corrections and the fit that made the targets."""
    training_subjects: dict[str, str]
    """Each name with a hash of the subject's images, by which evaluation knows it again."""
    simulated: bool
    """Whether the training subjects came from the simulator."""
