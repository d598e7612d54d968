"""Train any model on one fold, and calibrate it."""

import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor

from cestlearn.core.errors import InputError, listed, require_extra
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.parts import Part, pooled, sample, sample_lesions
from cestlearn.experiments.scoring import Models
from cestlearn.experiments.selecting import budget_advice, select
from cestlearn.experiments.sensitivity import sensitivity_of
from cestlearn.io.model_files import save_model
from cestlearn.io.output_folders import UNFINISHED
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.cautions import sensitivity_cautions
from cestlearn.models.linear import LinearProjection
from cestlearn.models.trust import Domain
from cestlearn.pipeline.conventional import available_device
from cestlearn.selection.least_squares import fit_least_squares, refit
from cestlearn.selection.path import SelectionPath
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import AnyModel, Neural, RowLasso, Selection
from cestlearn.training.calibration import calibrate, fit_domain
from cestlearn.training.plan import LOGS

HeldOutModels = list[tuple[Model, Sequence[Part]]]
"""Models that were trained like another, each with voxels that it has not seen."""
_DOMAIN_VOXELS = 12_000
_CALIBRATION_VOXELS = 12_000


@dataclass(frozen=True, eq=False)
class Trained:
    model: Model
    seconds: float
    """Of selection and training, without the fits of targets and lesions, or calibration."""
    history: Sequence[dict[str, float]] = ()
    """A network's epochs up to its early stop, or rowLASSO's proximal steps."""
    logs: dict[str, Path] = field(default_factory=dict)
    path: SelectionPath | None = None
    """The other sizes of a linear selection."""

    @property
    def summary(self) -> str:
        inputs = f"{len(self.model.inputs)} inputs"
        if not self.history:
            return inputs
        if isinstance(self.model, LinearProjection):
            last = self.history[-1]
            return f"{inputs} after {last['step']:.0f} proximal steps, loss {last['loss']:.4f}"
        return f"{inputs}, {len(self.history)} epochs in {self.seconds:.0f} s"

    def cautions(self, fold: Fold, card: ModelCard) -> list[str]:
        """Name the pools that the model is blind to, and the budget that would show them."""
        cautions, sensitivity = sensitivity_cautions(self.model), self.model.sensitivity
        if sensitivity and (pools := sensitivity.left_out):
            advice = f"To see {listed(pools)}, retain more inputs or train for longer."
            cautions.append(budget_advice(self.path, pools, fold, card) if self.path else advice)
        return cautions


def check_trainer(settings: Train) -> None:
    """Before the targets are fitted."""
    trainer = settings.trainer
    available_device("cpu" if trainer.accelerator == "cpu" else f"cuda:{trainer.devices - 1}")
    logs = any(isinstance(model, Neural | RowLasso) for model in settings.models.values())
    if logs and trainer.logger == "tensorboard":
        require_extra("tensorboard", "trainer.logger=tensorboard", "tensorboard")


def train_models(
    fold: Fold,
    models: Mapping[str, AnyModel],
    settings: Train,
    card: ModelCard,
    earlier: Sequence[tuple[Fold, Models]] = (),
) -> dict[str, Trained]:
    """Train and calibrate each model. The networks of `earlier` folds calibrate the final one's."""
    trained: dict[str, Trained] = {}
    domains: dict[tuple[int, ...], Domain] = {}
    for label, chosen in models.items():
        stand_ins: HeldOutModels
        if isinstance(chosen, Neural):
            from cestlearn.experiments.networks import train_network  # Lightning takes seconds.

            done = train_network(fold, chosen, label, settings, card)
            trained[label] = Trained(done.network, done.seconds, done.history, done.logs)
            stand_ins = [(done.stopped_early, done.validation.held_out)]
            if fold.name is None and earlier:  # Every subject, where validation has only some.
                stand_ins = [(m[label], [Part(s, f.voxels) for s in f.scored]) for f, m in earlier]
        else:
            trained[label] = _train_linear(fold, chosen, label, settings, card)
            stand_ins = _refits(trained[label].model, fold, chosen.pathology)
        model = trained[label].model
        if card.pools:
            model.sensitivity = sensitivity_of(model, fold.parts)
            # Without virtual lesions the user has asked for the plain method, blind as it may be.
            if chosen.pathology and len(model.inputs) < len(card.protocol.inputs):
                blind = tuple(model.sensitivity.blind)
                model.sensitivity = replace(model.sensitivity, left_out=blind)
        if stand_ins:
            inputs = tuple(model.inputs)  # All models standardise alike, so they can share.
            domains[inputs] = domains.get(inputs) or _domain(model, fold)
            each = _CALIBRATION_VOXELS // len(stand_ins)
            held_out = [(other, sample(parts, each)) for other, parts in stand_ins]
            lesions, amplitudes = [], []
            if chosen.pathology and (maker := fold.parts[0].subject.lesion_maker):
                lesions = [(other, sample_lesions(parts, each // 3)) for other, parts in stand_ins]
                amplitudes = maker.amplitude_columns
            model.trust = calibrate(model, domains[inputs], held_out, lesions, amplitudes)
    return trained


def _train_linear(
    fold: Fold, chosen: AnyModel, label: str, settings: Train, card: ModelCard
) -> Trained:
    moments, started = pooled(fold.parts, chosen.pathology), time.perf_counter()
    if not isinstance(chosen, Selection):
        return Trained(fit_least_squares(moments), fold.seconds + time.perf_counter() - started)
    folder = fold.folder(settings.out / UNFINISHED) / label
    shutil.rmtree(folder, ignore_errors=True)  # The log of an interrupted run.
    projection, path, history = select(chosen, card, fold, settings.trainer, folder)
    seconds = fold.seconds + time.perf_counter() - started
    return Trained(projection, seconds, history, {"training": folder / LOGS}, path)


def save_trained(path: Path, trained: Trained, label: str, fold: Fold, card: ModelCard) -> None:
    """The model, and beside it the logs of its training."""
    seen = {part.subject.name: part.subject.fingerprint for part in fold.parts}
    save_model(path, trained.model, replace(card, name=label, training_subjects=seen))
    for stage, logs in trained.logs.items():
        if logs.is_dir():
            shutil.copytree(logs, path.parent / "logs" / label / stage)


def _refits(model: Model, fold: Fold, pathology: float) -> HeldOutModels:
    assert isinstance(model, LinearProjection)
    with suppress(InputError):  # A mask too small for inner folds leaves the model uncalibrated.
        return [(refit(model, pooled(known, pathology)), held) for known, held in fold.inner]
    return []


def _domain(model: Model, fold: Fold) -> Domain:
    def inputs(parts: Sequence[Part], limit: int) -> Tensor:
        return model.standardise(sample(parts, limit)[0][:, model.inputs])

    each = _CALIBRATION_VOXELS // len(fold.inner)
    splits = ((inputs(known, _DOMAIN_VOXELS), inputs(held, each)) for known, held in fold.inner)
    return fit_domain(inputs(fold.parts, _DOMAIN_VOXELS), splits)
