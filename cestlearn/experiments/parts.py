"""Parts of training subjects, and the folds among them that never see a scored voxel."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.core.errors import about
from cestlearn.core.scan import Grid
from cestlearn.evaluation.splits import spatial_folds
from cestlearn.experiments.cohort import Subject
from cestlearn.selection.moments import Moments

MAX_INNER_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Part:
    """A subject, or those of its `voxels` that a fold has."""

    subject: Subject
    voxels: Tensor | bool = True

    @property
    def rows(self) -> Tensor:
        """The numbers of the usable voxels."""
        return (self.subject.usable & self.voxels).nonzero()[:, 0]

    @cached_property
    def shuffled_rows(self) -> Tensor:
        """The same numbers in a random but repeatable order."""
        rows = self.rows
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))].int()

    @property
    def moments(self) -> Moments:
        """The means and cross products of the usable voxels."""
        return self._timed_moments[0]

    @property
    def seconds(self) -> float:
        """The time that the moments took."""
        return self._timed_moments[1]

    @cached_property
    def _timed_moments(self) -> tuple[Moments, float]:
        started = time.perf_counter()
        return Moments.of(*self.subject.pairs(self.voxels)), time.perf_counter() - started

    @cached_property
    def lesion_moments(self) -> Moments | None:
        """The moments of these voxels' virtual lesions, if they have any."""
        if self.subject.lesion_maker is None:
            return None
        _, x, y = self.subject.lesions.of(self.voxels)
        return Moments.of(x, y) if len(x) else None

    @cached_property
    def n_probed(self) -> int:
        """The number of voxels on which sensitivity is measured."""
        return len(self.subject.probes[0].of(self.voxels)[0])

    @cached_property
    def probe_changes(self) -> tuple[Tensor, Tensor]:
        """For each pool, the summed change of the inputs and of the targets in its probes."""
        x, y = self.subject.x, self.subject.targets.values
        sums = [
            ((new_x - x[source]).double().sum(dim=0), (new_y - y[source]).double().sum(dim=0))
            for source, new_x, new_y in (probe.of(self.voxels) for probe in self.subject.probes)
        ]
        return torch.stack([of_x for of_x, _ in sums]), torch.stack([of_y for _, of_y in sums])


class InnerFold(NamedTuple):
    """A split of the training voxels."""

    training: Sequence[Part]
    held_out: Sequence[Part]


def inner_folds(parts: Sequence[Part], n_blocks: int) -> list[InnerFold]:
    """Split the training voxels by subject, or those of a single subject by blocks."""
    if len(parts) > 1:
        n_folds = min(len(parts), MAX_INNER_FOLDS)
        shares = [parts[start::n_folds] for start in range(n_folds)]
        return [InnerFold([p for p in parts if p not in held], held) for held in shares]
    subject = parts[0].subject
    usable = subject.usable
    with about(f"{subject.name}, in the inner folds"):
        blocks = spatial_folds(Grid(subject.grid.to_volume(usable, fill=False)), n_blocks)
    return [
        InnerFold(*([Part(subject, usable.masked_scatter(usable, side))] for side in block))
        for block in blocks
    ]


def pooled(parts: Sequence[Part], pathology: float = 0) -> Moments:
    """Pool the parts' moments with those of their virtual lesions, which weigh `pathology` to 1.

    The targets keep the scale of the measured voxels. Otherwise a weak pool, which the lesions
    spread most, would count for less in a selection.
    """
    measured = Moments.pooled([part.moments for part in parts])
    lesions = [
        part.lesion_moments.weighing(max(1, round(pathology * part.moments.count)))
        for part in parts
        if pathology and part.lesion_moments
    ]
    if not lesions:
        return measured
    return replace(Moments.pooled([measured, *lesions]), target_unit=measured.target_scale)


def sample(parts: Sequence[Part], limit: int) -> tuple[Tensor, Tensor]:
    """Return the inputs and targets of at most about `limit` voxels, in a repeatable order."""
    generator = torch.Generator().manual_seed(0)
    total = sum(len(part.shuffled_rows) for part in parts)
    xs, ys = [], []
    for part in parts:
        rows = part.shuffled_rows[: 1 + limit * len(part.shuffled_rows) // total]
        xs.append(part.subject.x[rows])
        ys.append(part.subject.targets.values[rows])
    order = torch.randperm(sum(map(len, xs)), generator=generator)
    return torch.cat(xs)[order], torch.cat(ys)[order]


def sample_lesions(parts: Sequence[Part], limit: int) -> tuple[Tensor, Tensor]:
    """Return the inputs and targets of about `limit` virtual lesions at most."""
    each = 1 + limit // len(parts)
    copies = [[t[:each].clone() for t in part.subject.lesions.of(part.voxels)] for part in parts]
    return torch.cat([x for _, x, _ in copies]), torch.cat([y for _, _, y in copies])
