"""Which voxels each model trains on, and which it is scored on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.cautions import (
    caution,
    collect_cautions,
)
from cestlearn.core.errors import InputError, about, listed
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.status import Status, flag
from cestlearn.evaluation.metrics import Comparison
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import Split, spatial_folds
from cestlearn.experiments.cohort import Subject
from cestlearn.experiments.parts import InnerFold, Part, inner_folds, pooled
from cestlearn.experiments.scoring import Models, compare
from cestlearn.experiments.sensitivity import responses
from cestlearn.experiments.study import Study
from cestlearn.experiments.targets import fit_targets
from cestlearn.models.base import Model
from cestlearn.selection.moments import Moments
from cestlearn.settings.experiments import Splitting

_MIN_VOXELS_PER_INPUT = 10


@dataclass(frozen=True, eq=False)
class Fold:
    """The voxels that one model trains on, and the subjects that it is scored on."""

    name: str | None
    """What is held out, or None for the final model."""
    parts: Sequence[Part]
    """One for each training subject."""
    n_blocks: int
    scored: Sequence[Subject]
    split: Split
    voxels: Tensor | bool = True
    """The part of the scored subjects that is held out."""

    @cached_property
    def moments(self) -> Moments:
        """The pooled moments of the measured voxels, without virtual lesions."""
        return pooled(self.parts)

    @property
    def seconds(self) -> float:
        """The time that the moments took. Folds share them, but a lone model would need them."""
        return sum(part.seconds for part in self.parts)

    @cached_property
    def inner(self) -> list[InnerFold]:
        """The folds among the training voxels, for calibration and for budgets of error."""
        return inner_folds(self.parts, self.n_blocks)

    def folder(self, root: Path) -> Path:
        """Return this fold's folder within a run's."""
        return root if self.name is None else root / "folds" / self.name

    @property
    def description(self) -> str:
        """The training data in words, for the log."""
        return "on all training subjects" if self.name is None else f"without {self.name}"


def make_folds(study: Study, split: Splitting) -> list[Fold]:
    """Return the folds of the cross-validation, then the final one, which scores test subjects."""
    training, n_blocks = study.with_role("train"), split.spatial_folds
    parts, folds = [Part(subject) for subject in training], []
    if split.name != "none" and len(training) > 1:
        for subject in training:
            others = [part for part in parts if part.subject is not subject]
            folds.append(Fold(subject.name, others, n_blocks, [subject], Split.LEFT_OUT))
    elif split.name != "none":
        with about(training[0].name):
            blocks = spatial_folds(training[0].grid, n_blocks)
        for number, (voxels, held_out) in enumerate(blocks, 1):
            rest = [Part(_within(training[0], voxels, study))]
            folds.append(Fold(f"block_{number}", rest, n_blocks, training, Split.BLOCKED, held_out))
    return [*folds, Fold(None, parts, n_blocks, study.with_role("test"), Split.TEST)]


def scored_folds(study: Study, split: Splitting) -> list[Fold]:
    """Return the folds of an analysis, which has nothing to show without held-out voxels."""
    if split.name == "none" and not study.with_role("test"):
        raise InputError("with split=none, an analysis needs a test subject. Drop split=none.")
    return make_folds(study, split)


def check_folds(folds: Sequence[Fold]) -> None:
    """Caution about a hold-out within one subject, and about too few voxels."""
    if folds[0].split == Split.BLOCKED:
        caution(
            "There is only one training subject, so the errors are measured on slabs of it that "
            "are held out in turn. Expect larger errors on other subjects."
        )
    if any(fold.moments.count < _MIN_VOXELS_PER_INPUT * fold.moments.n_inputs for fold in folds):
        caution(
            f"Some training sets have fewer than {_MIN_VOXELS_PER_INPUT} voxels per input, so "
            "the models may fit noise. Add subjects, or retain fewer inputs."
        )


def check_blind_folds(trained: Sequence[tuple[Fold, Models]], label: str) -> None:
    """Caution about pools whose maps a fold leaves out, although the final model has them."""
    left_out = [(f, s.left_out if (s := m[label].sensitivity) else ()) for f, m in trained]
    for fold, pools in left_out:
        if further := [pool for pool in pools if pool not in left_out[-1][1]]:
            caution(
                f"The model {fold.description} is blind to {listed(further)}, so that fold leaves "
                "those maps out. The budget is close to the smallest that shows every pool."
            )


def held_out_comparisons(trained: Sequence[tuple[Fold, Models]]) -> list[Comparison]:
    """Predict each scored subject. With blocks, each voxel comes from the fold that held it out.

    What the last fold's models leave out is left out of every subject's maps.
    """
    merged: dict[str, Comparison] = {}
    for fold, models in trained:
        for subject in fold.scored:
            comparison = compare(subject, fold.split, models, fold.moments.target_scale)
            first = merged.setdefault(subject.name, comparison)
            if first is not comparison:
                pairs = list(zip(first.predictions, comparison.predictions, strict=True))
                for whole, part in pairs:
                    whole.maps.values[fold.voxels] = part.maps.values[fold.voxels]
                    if whole.trust:
                        values = part.trust.values[fold.voxels] if part.trust else torch.nan
                        whole.trust.values[fold.voxels] = values
                largest = [
                    replace(a, n_inputs=max(a.n_inputs, b.n_inputs)).leaving_out(b.left_out)
                    for a, b in pairs
                ]
                merged[subject.name] = replace(first, predictions=tuple(largest))
    names = trained[-1][0].parts[0].subject.targets.names
    final = {label: model.left_out_among(names) for label, model in trained[-1][1].items()}
    return [
        replace(c, predictions=tuple(p.leaving_out(final[p.model]) for p in c.predictions))
        for c in merged.values()
    ]


def held_out_responses(trained: Iterable[tuple[Fold, Models]]) -> list[Response]:
    """Measure each model's sensitivity matrix on each scored subject's held-out voxels."""
    groups: dict[tuple[str, Split, str], list[tuple[Model, Part]]] = {}
    for fold, models in trained:
        for part in (Part(subject, fold.voxels) for subject in fold.scored):
            for label, model in models.items():
                groups.setdefault((label, fold.split, part.subject.name), []).append((model, part))
    return [row for key, probed in groups.items() for row in responses(*key[:2], probed)]


def _within(subject: Subject, voxels: Tensor, study: Study) -> Subject:
    """Return the subject as if its mask held only `voxels`."""

    def masked(status: Tensor) -> Tensor:
        return flag(status, ~voxels, Status.OUTSIDE_MASK)

    targets, kept = subject.targets, subject.scan
    if subject.scan and study.card.pools:
        # Fitted afresh, because PCA over the whole mask has seen the other voxels.
        scan, levels = subject.scan
        levels = [replace(level, status=masked(level.status)) for level in levels]
        with collect_cautions(silent=True):
            targets = fit_targets(scan, levels, study.targets, study.card.pools).maps
        kept = (scan, levels)
    maps = ParameterMaps(targets.names, targets.values, masked(targets.status))
    return replace(subject, references={"fit": maps.select(subject.targets.names)}, scan=kept)
