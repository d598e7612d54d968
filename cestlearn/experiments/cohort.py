"""Subjects ready for training or scoring: uncorrected inputs beside fitted targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from cestlearn.core.disk import DiskMaps, DiskTensor
from cestlearn.core.header import Header
from cestlearn.core.protocol import Conditions, Protocol
from cestlearn.core.scan import Grid, ParameterMaps, Scan, Spectra
from cestlearn.core.schedule import SeriesPlan
from cestlearn.core.status import Status
from cestlearn.evaluation.quality import Quality
from cestlearn.experiments.lesion_copies import (
    MAX_COPIES,
    MIN_COPIES,
    Copies,
    one_pool_lesions,
    random_lesions,
)
from cestlearn.models.card import ModelCard
from cestlearn.training.virtual_lesions import LesionMaker


@dataclass(frozen=True, eq=False)
class Subject:
    """One subject of a study. Tensors have one row per voxel of its mask."""

    name: str
    role: str
    fingerprints: frozenset[str]
    grid: Grid
    regions: dict[str, Tensor]
    protocol: Protocol
    inputs: Tensor | DiskTensor
    """(n_voxels, n_inputs), normalised but uncorrected."""
    input_status: Tensor
    references: dict[str, ParameterMaps]
    """The targets as "fit", and for a simulated subject its "truth"."""
    steps: list[str]
    plans: tuple[SeriesPlan, ...] = ()
    scan: tuple[Scan, list[Spectra]] | None = None
    """The scan and its normalised levels, where they are needed again."""
    quality: Quality | None = None
    header: Header = field(default_factory=Header)
    conditions: Conditions = field(default_factory=Conditions)
    lesion_maker: LesionMaker | None = None
    """None for matrices, and for a table that has no pool but water."""

    @property
    def x(self) -> Tensor:
        """The inputs (n_voxels, n_inputs), which are mapped from disk for each use."""
        return self.inputs.load() if isinstance(self.inputs, DiskTensor) else self.inputs

    def stored(self, maps: ParameterMaps) -> ParameterMaps:
        """Move `maps` to disk, if the inputs are there too."""
        return DiskMaps(maps, self.inputs.store) if isinstance(self.inputs, DiskTensor) else maps

    @property
    def targets(self) -> ParameterMaps:
        """The maps that models learn to predict."""
        return self.references["fit"]

    @property
    def usable(self) -> Tensor:
        """The voxels that have both inputs and targets."""
        return self.targets.usable & (self.input_status == Status.OK)

    def pairs(self, among: Tensor | bool = True) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets of the usable voxels."""
        voxels = self.usable & among
        return self.x[voxels], self.targets.values[voxels]

    @cached_property
    def lesions(self) -> Copies:
        """Virtual lesions for linear models and for calibration."""
        return self._random_lesions(MIN_COPIES)

    @cached_property
    def network_lesions(self) -> Copies:
        """Virtual lesions for networks, which need more of them."""
        count = min(int(self.usable.sum()), MAX_COPIES)
        return self._random_lesions(count) if count > MIN_COPIES else self.lesions

    @cached_property
    def probes(self) -> list[Copies]:
        """For each pool, copies in which it alone has changed. They measure sensitivity."""
        assert self.lesion_maker and isinstance(self.inputs, DiskTensor)
        x, y = self.x, self.targets.values
        return one_pool_lesions(self.lesion_maker, x, y, self.usable, self.inputs.store)

    def _random_lesions(self, count: int) -> Copies:
        assert self.lesion_maker and isinstance(self.inputs, DiskTensor)
        x, y = self.x, self.targets.values
        return random_lesions(self.lesion_maker, x, y, self.usable, count, self.inputs.store)


def trained_on(card: ModelCard, subjects: Sequence[Subject]) -> ModelCard:
    """Record the training subjects on a card, without their names, since models are shared."""
    hashes = sorted({one for subject in subjects for one in subject.fingerprints})
    return replace(
        card,
        n_training_subjects=len(subjects),
        training_fingerprints=tuple(hashes),
        simulated=card.simulated or any(subject.header.simulated for subject in subjects),
    )
