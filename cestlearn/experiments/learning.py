"""Train any learner on one fold, and measure its sensitivity and its uncertainty."""

import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError, listed, require_extra
from cestlearn.experiments.cohort import trained_on
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.learners.task import HeldOutModels, Trained, TrainingTask
from cestlearn.experiments.parts import Part, sample, sample_lesions
from cestlearn.experiments.scoring import Models
from cestlearn.experiments.selecting import budget_advice
from cestlearn.experiments.sensitivity import sensitivity_of
from cestlearn.experiments.study import Study
from cestlearn.io.model_files import save_model
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.cautions import check_sensitivity
from cestlearn.models.linear import LinearProjection
from cestlearn.models.network import Network
from cestlearn.models.trust import Domain
from cestlearn.pipeline.conventional import available_device
from cestlearn.settings.experiments import Trainer
from cestlearn.settings.learners import Learner
from cestlearn.training.calibration import calibrate, fit_domain

_DOMAIN_VOXELS = 12_000
_CALIBRATION_VOXELS = 12_000


def check_trainer(trainer: Trainer, learners: Mapping[str, Learner]) -> None:
    """Refuse a device or a logger that this machine lacks, before any targets are fitted."""
    available_device("cpu" if trainer.accelerator == "cpu" else f"cuda:{trainer.devices - 1}")
    if trainer.logger == "tensorboard" and any(one.writes_logs for one in learners.values()):
        require_extra("tensorboard", "trainer.logger=tensorboard", "tensorboard")


def train_models(
    study: Study,
    fold: Fold,
    learners: Mapping[str, Learner],
    trainer: Trainer,
    earlier: Sequence[tuple[Fold, Models]] = (),
) -> dict[str, Trained]:
    """Train and calibrate each model. The networks of `earlier` folds calibrate the final one's."""
    trained: dict[str, Trained] = {}
    domains: dict[tuple[int, ...], Domain] = {}
    for label, learner in learners.items():
        task = TrainingTask(study, fold, label, learner.pathology, trainer)
        trained[label] = _train(learner, task)
        held_out = trained[label].held_out
        if learner.is_network and fold.name is None and earlier:
            # They cover every subject, where the network's validation has only some.
            held_out = [(m[label], [Part(s, f.voxels) for s in f.scored]) for f, m in earlier]
        elif held_out is None:
            held_out = _in_inner_folds(learner, task)
        assess_model(trained[label].model, study.card, fold, learner.pathology, held_out, domains)
    return trained


def assess_model(
    model: Model,
    card: ModelCard,
    fold: Fold,
    pathology: float,
    held_out: HeldOutModels,
    domains: dict[tuple[int, ...], Domain],
) -> None:
    """Give a model its sensitivity and its trust. Models with the same inputs share `domains`."""
    if card.pools:
        model.sensitivity = sensitivity_of(model, fold.parts)
        # Without virtual lesions the user has asked for the plain method, blind as it may be.
        if pathology and len(model.inputs) < len(card.protocol.inputs):
            blind = tuple(model.sensitivity.blind)
            model.sensitivity = replace(model.sensitivity, left_out=blind)
    if not held_out:
        return
    inputs, each = tuple(model.inputs), _CALIBRATION_VOXELS // len(held_out)
    domains[inputs] = domains.get(inputs) or _domain(model, fold)
    voxels = [(other, sample(parts, each)) for other, parts in held_out]
    lesions, amplitudes = [], []
    if pathology and (maker := fold.parts[0].subject.lesion_maker):
        lesions = [(other, sample_lesions(parts, each // 3)) for other, parts in held_out]
        amplitudes = maker.amplitude_columns
    model.trust = calibrate(model, domains[inputs], voxels, lesions, amplitudes)


def check_blindness(trained: Trained, fold: Fold, card: ModelCard) -> None:
    """Caution about the pools that a model is blind to, with the budget that would show them."""
    check_sensitivity(trained.model)
    if (sensitivity := trained.model.sensitivity) and (pools := sensitivity.left_out):
        advice = f"To see {listed(pools)}, retain more inputs or train for longer."
        caution(budget_advice(trained.path, pools, fold, card) if trained.path else advice)


def save_trained(path: Path, trained: Trained, label: str, fold: Fold, card: ModelCard) -> None:
    """Write a model's file, and beside it the logs of its training."""
    card = trained_on(card, [part.subject for part in fold.parts])
    save_model(path, trained.model, replace(card, name=label))
    for stage, logs in trained.logs.items():
        if logs.is_dir():
            shutil.copytree(logs, path.parent / "logs" / label / stage)


def _train(learner: Learner, task: TrainingTask) -> Trained:
    started = time.perf_counter()
    result = learner.train(task)
    if isinstance(result, LinearProjection | Network):
        return Trained(result, time.perf_counter() - started)
    if not isinstance(result, Trained):
        raise InputError(
            f"the learner {learner.name} has returned a {type(result).__name__}, which no model "
            "file can hold. Return `task.linear_model(...)` or a `Network`."
        )
    return result


def _in_inner_folds(learner: Learner, task: TrainingTask) -> HeldOutModels:
    inner = []
    with suppress(InputError):  # A mask too small for inner folds leaves the model uncalibrated.
        inner = task.fold.inner
    return [
        (_train(learner, replace(task, fold=replace(task.fold, parts=known))).model, held)
        for known, held in inner
    ]


def _domain(model: Model, fold: Fold) -> Domain:
    def inputs(parts: Sequence[Part], limit: int) -> Tensor:
        return model.standardise(sample(parts, limit)[0][:, model.inputs])

    each = _CALIBRATION_VOXELS // len(fold.inner)
    splits = ((inputs(known, _DOMAIN_VOXELS), inputs(held, each)) for known, held in fold.inner)
    return fit_domain(inputs(fold.parts, _DOMAIN_VOXELS), splits)
