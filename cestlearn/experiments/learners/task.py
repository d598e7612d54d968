"""What a learner is given to learn from, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.tensors import Array, as_float_tensor
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.parts import Part, pooled
from cestlearn.experiments.study import Study
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.settings.experiments import Trainer

HeldOutModels = list[tuple[Model, Sequence[Part]]]
"""Models that were trained like another, each with voxels that it has not seen."""


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """One model's training on one fold. Its methods give the fold's training voxels alone.

    Do not learn from `study`, which also has the subjects that the model is scored on.
    """

    study: Study
    fold: Fold
    label: str
    pathology: float
    trainer: Trainer

    @property
    def card(self) -> ModelCard:
        """What the inputs and the targets are."""
        return self.study.card

    @cached_property
    def moments(self) -> Moments:
        """The means and cross products of the voxels and of their virtual lesions."""
        return pooled(self.fold.parts, self.pathology)

    def voxels(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return inputs (n, n_inputs), targets (n, n_targets) and weights (n,), all in memory.

        A measured voxel weighs 1. A subject's virtual lesions weigh `pathology` times its voxels.
        """
        blocks = []
        for part in self.fold.parts:
            x, y = part.subject.pairs(part.voxels)
            blocks.append((x, y, torch.ones(len(x))))
            if self.pathology and part.lesion_moments:
                _, new_x, new_y = part.subject.lesions.of(part.voxels)
                weight = self.pathology * len(x) / len(new_x)
                blocks.append((new_x, new_y, torch.full((len(new_x),), weight)))
        x, y, weights = map(torch.cat, zip(*blocks, strict=True))
        return x, y, weights

    def linear_model(
        self, coefficients: Array, intercept: Array, inputs: Sequence[int] | None = None
    ) -> LinearProjection:
        """Return the model y = x[:, inputs] @ coefficients.T + intercept. None is every input."""
        model = fit_least_squares(self.moments, inputs)  # It brings the standardisation.
        slopes, intercept = (as_float_tensor(v).double() for v in (coefficients, intercept))
        if slopes.shape != model.layer.weight.shape or intercept.shape != slopes.shape[:1]:
            raise InputError(
                f"the coefficients have shape {tuple(slopes.shape)} and the intercept "
                f"{tuple(intercept.shape)}. Give {tuple(model.layer.weight.shape)}, with one row "
                "and one intercept for each target."
            )
        with torch.no_grad():
            weight = slopes * model.input_scale / model.target_scale[:, None]
            model.layer.weight.copy_(weight.nan_to_num(0, 0, 0))
            model.target_mean.copy_(intercept + slopes @ model.input_mean)
        return model


@dataclass(frozen=True, eq=False)
class Trained:
    """A model with the record of its training. A learner may also return the bare model."""

    model: Model
    seconds: float
    """The time of selection and training, without the fits of targets and lesions."""
    held_out: HeldOutModels | None = None
    """What calibrates the model. None trains the learner again on each inner fold."""
    history: Sequence[dict[str, float]] = ()
    """A network's epochs up to its early stop, or rowLASSO's proximal steps."""
    logs: dict[str, Path] = field(default_factory=dict)
    path: SelectionPath | None = None
    """The other sizes of a linear selection."""
    effort: str = ""
    """How long it trained, in words for the log."""
