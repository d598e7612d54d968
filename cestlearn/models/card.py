"""What a trained model must remember besides its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cestlearn.core.protocol import Protocol
from cestlearn.core.scan import B0_SHIFT
from cestlearn.core.schedule import ScanTime, Schedule
from cestlearn.physics.pools import PoolTable

UNSTATED = "unstated"


@dataclass(frozen=True)
class ModelCard:
    name: str
    """How the model was trained, such as "rowlasso"."""
    protocol: Protocol
    """Every input that training could choose from."""
    normalisation: str
    """It is `UNSTATED` for matrices that came without it."""
    m0_frames: tuple[int, ...]
    target_names: tuple[str, ...]
    pools: PoolTable | None
    """None if the targets came as a matrix."""
    target_settings: dict[str, Any]
    """The corrections and the fit that made the targets."""
    training_subjects: dict[str, str]
    """Each name with a hash of the subject's images, by which evaluation knows it again."""
    simulated: bool
    """Whether the training subjects came from the simulator."""
    schedule: Schedule | None = None
    """The first training subject's frames. Format 1 and matrices without offsets have none."""

    @property
    def knows_b0(self) -> bool:
        """Whether a shift of the spectra is known to change the one target `b0_shift`."""
        return B0_SHIFT in self.target_names and bool(self.protocol.levels)

    def scan_time(self, columns: Sequence[int] | None = None) -> ScanTime | None:
        """Of the scan that gives these inputs, or of the full scan. None without a schedule."""
        inputs = None if columns is None else self.protocol.at(columns)
        return self.schedule.time(inputs) if self.schedule else None

    def time_ratio(self, columns: Sequence[int]) -> float | None:
        """How many times longer the full scan takes."""
        time, full = self.scan_time(columns), self.scan_time()
        return time.speed_up(full) if time and full else None
