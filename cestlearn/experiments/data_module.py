"""A study as a LightningDataModule, for training under the user's own Trainer."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from cestlearn.core.errors import InputError, suggest
from cestlearn.evaluation.splits import Split
from cestlearn.experiments.api import in_python_words, train_settings
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.learning import assess_model
from cestlearn.experiments.parts import InnerFold, Part, inner_folds, pooled
from cestlearn.experiments.study import Study, study_of
from cestlearn.experiments.training_set import TrainingSet
from cestlearn.models.base import Model
from cestlearn.models.cautions import check_sensitivity
from cestlearn.settings.learners import DeepCest, Neural, RowLasso
from cestlearn.settings.training import BATCH_SIZE
from cestlearn.training.data import OrderedBatches, Pairs, VoxelDataModule

_OPTIONS = ("data", "targets", "seed", "cache", "pathology", "noise", "b0_shifts", "b0_sd_ppm")


class StudyDataModule(VoxelDataModule):
    """Serves a study's uncorrected inputs and fitted targets, with virtual lesions, in batches.

    Some training subjects validate, or some blocks of the only one. Test subjects are served to
    `Trainer.test` alone. The subjects are read and fitted once, in the first `setup`.

    Args:
        table: A subjects table. Without one, `data` describes matrices or a simulated cohort.
        batch_size: The voxels in one step.
        options: `data`, `targets`, `seed` and `cache`, and a network's `pathology`, `noise`,
            `b0_shifts` and `b0_sd_ppm`, all as for `train`. The default `pathology` is that of
            rowLASSO for a `RowLassoModule`, and that of a network for any other module.
    """

    def __init__(
        self, table: str | Path | None = None, *, batch_size: int = BATCH_SIZE, **options: Any
    ):
        super().__init__(batch_size=batch_size)
        for name in options.keys() - _OPTIONS:
            raise InputError(f"there is no argument `{name}`. {suggest(name, _OPTIONS)}")
        self._settings = train_settings(table, DeepCest, options | {"out": Path()})
        self.pathology: float | None = None
        """The weight of the virtual lesions in the batches that are set up."""

    @cached_property
    def study(self) -> Study:
        """The subjects with their inputs and targets, and the card of their models."""
        with in_python_words():
            study = study_of(self._settings)
        return replace(study, card=replace(study.card, name="custom"))

    def setup(self, stage: str | None = None) -> None:
        """Read and fit the subjects, and make the examples for the module that is to train."""
        learner = self._settings.model
        assert isinstance(learner, Neural)
        module = self.trainer.lightning_module if self.trainer else None
        if (
            getattr(module, "needs_only_moments", False)
            and "pathology" not in learner.model_fields_set
        ):
            learner = learner.model_copy(update={"pathology": RowLasso().pathology})
        if learner.pathology == self.pathology:
            return
        (training, held_out), self.card = self._split, self.study.card
        columns = list(range(len(self.card.protocol.inputs)))
        examples = TrainingSet(training, learner, self.card, self.study.folder).examples
        self.examples = examples(training, columns, self._settings.seed, held_out)
        self.moments, self.pathology = pooled(training, learner.pathology), learner.pathology

    def test_dataloader(self) -> Iterable[Pairs]:
        """Return the measured voxels of the subjects whose role is test, in order."""
        pairs = [subject.pairs() for subject in self.study.with_role("test")]
        if not pairs:
            raise InputError("the study has no subject with the role 'test'. Give one that role.")
        return OrderedBatches(*(torch.cat(side).float() for side in zip(*pairs, strict=True)))

    def calibrate(self, model: Model) -> Model:
        """Give a model that was trained here its sensitivity and its uncertainty, and return it."""
        # Any other model may have been trained on the subjects that validate here.
        card = model.card or self.study.card
        seen = card.continued_on(self.study.card).training_fingerprints
        trained_here = (card.name, card.training_fingerprints) == (self.study.card.name, seen)
        if self.pathology is None or not trained_here:
            raise InputError("the model must be trained on this data module first.")
        training, held_out = self._split
        fold = Fold(None, training, self._settings.split.spatial_folds, [], Split.TEST)
        model.card = card
        assess_model(model.cpu().eval(), model.card, fold, self.pathology, [(model, held_out)], {})
        check_sensitivity(model)
        return model

    @cached_property
    def _split(self) -> InnerFold:
        parts = [Part(subject) for subject in self.study.with_role("train")]
        return inner_folds(parts, self._settings.split.spatial_folds)[-1]
