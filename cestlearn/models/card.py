"""What a trained model must remember besides its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cestlearn.core.errors import InputError
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.protocol import Conditions, Protocol
from cestlearn.core.schedule import ScanTime, Schedule
from cestlearn.physics.signal_model import SignalModel

UNSTATED = "unstated"


@dataclass(frozen=True)
class ModelCard:
    """The description of a trained model: its inputs, its targets and its training data."""

    name: str
    """How the model was trained, such as "rowlasso"."""
    protocol: Protocol
    """Every input that training could choose from."""
    normalisation: str
    """How frames became Z-spectra, or `UNSTATED` for matrices that came without it."""
    m0_frames: tuple[int, ...]
    """The frames that the user named as M0, counted from 1."""
    target_names: tuple[str, ...]
    pools: SignalModel | None
    """The pools that were fitted, or None if the targets came as a matrix."""
    target_settings: dict[str, Any]
    """The corrections and the fit that made the targets."""
    n_training_subjects: int
    training_fingerprints: tuple[str, ...]
    """Hashes of the training images, by which `evaluate` knows them again."""
    simulated: bool
    """Whether any training subject came from the simulator."""
    schedule: Schedule | None = None
    """The first training subject's frames, or None for matrices without offsets."""
    conditions: Conditions = field(default_factory=Conditions)
    """The field strength and B1 of the training scans."""

    @property
    def recorded_schedule(self) -> Schedule | None:
        """The schedule, if it is known to be how the training scans were acquired."""
        return self.schedule if self.schedule and not self.schedule.assumptions else None

    @property
    def knows_b0(self) -> bool:
        """Whether a shift of the spectra is known to change the one target `b0_shift`."""
        return B0_SHIFT in self.target_names and bool(self.protocol.levels)

    def continued_on(self, new: "ModelCard") -> "ModelCard":
        """Return the card of this model after it has gone on training with the data of `new`."""
        for name in ("protocol", "normalisation", "m0_frames", "target_names"):
            if getattr(self, name) != getattr(new, name):
                raise InputError(
                    f"the model was trained on data that differ from these in their {name}. Start "
                    "from a new model, or use data like its training data."
                )
        earlier, hashes = set(self.training_fingerprints), set(new.training_fingerprints)
        counts = (self.n_training_subjects, new.n_training_subjects)
        return replace(
            new,
            n_training_subjects=max(counts) if earlier & hashes else sum(counts),
            training_fingerprints=tuple(sorted(earlier | hashes)),
            simulated=self.simulated or new.simulated,
            conditions=self.conditions.joined(new.conditions),
        )

    def scan_time(self, columns: Sequence[int] | None = None) -> ScanTime | None:
        """Return the length of the scan that gives these inputs, or of the full scan, if known."""
        inputs = None if columns is None else self.protocol.at(columns)
        return self.recorded_schedule.time(inputs) if self.recorded_schedule else None

    def time_ratio(self, columns: Sequence[int]) -> float | None:
        """Return how many times longer the full scan takes than the one for these inputs."""
        time, full = self.scan_time(columns), self.scan_time()
        return time.speed_up(full) if time and full else None
