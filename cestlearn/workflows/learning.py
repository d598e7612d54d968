"""Train any model on one fold, and calibrate it."""

import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor

from cestlearn.core.errors import InputError, require_extra
from cestlearn.io.model_files import save_model
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.models.trust import Domain
from cestlearn.selection.least_squares import fit_least_squares, refit
from cestlearn.training.calibration import calibrate, fit_domain
from cestlearn.workflows.conventional import available_device
from cestlearn.workflows.folds import Fold
from cestlearn.workflows.model_settings import AnyModel, Neural, Selection
from cestlearn.workflows.parts import Part, pooled, sample
from cestlearn.workflows.scoring import Models
from cestlearn.workflows.selecting import select
from cestlearn.workflows.settings import Train

StandIns = list[tuple[Model, Sequence[Part]]]
"""Models that were trained like another, each with voxels that it has not seen."""
_DOMAIN_VOXELS = 12_000
_CALIBRATION_VOXELS = 12_000


@dataclass(frozen=True, eq=False)
class Trained:
    model: Model
    seconds: float
    """Of selection and training, without the fit of the targets and without calibration."""
    history: list[dict[str, float]] = field(default_factory=list)
    """A network's epochs up to its early stop."""
    logs: dict[str, Path] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        epochs = f", {len(self.history)} epochs in {self.seconds:.0f} s"
        return f"{len(self.model.inputs)} inputs" + epochs * bool(self.history)


def check_trainer(settings: Train) -> None:
    """Before the targets are fitted."""
    trainer = settings.trainer
    available_device("cpu" if trainer.accelerator == "cpu" else f"cuda:{trainer.devices - 1}")
    if settings.trains_networks and trainer.logger == "tensorboard":
        require_extra("tensorboard", "trainer.logger=tensorboard", "tensorboard")


def train_models(
    fold: Fold,
    models: Mapping[str, AnyModel],
    settings: Train,
    card: ModelCard,
    earlier: Sequence[tuple[Fold, Models]] = (),
) -> dict[str, Trained]:
    """The networks of the `earlier` folds calibrate the final one's."""
    trained: dict[str, Trained] = {}
    domains: dict[tuple[int, ...], Domain] = {}
    for label, chosen in models.items():
        stand_ins: StandIns
        if isinstance(chosen, Neural):
            from cestlearn.workflows.networks import train_network  # Lightning takes seconds.

            done = train_network(fold, chosen, label, settings, card)
            trained[label] = Trained(done.network, done.seconds, done.history, done.logs)
            stand_ins = [(done.stopped_early, done.validation.held_out)]
            if fold.name is None and earlier:  # Every subject, where validation has only some.
                stand_ins = [(m[label], [Part(s, f.voxels) for s in f.scored]) for f, m in earlier]
        else:
            moments, started = fold.moments, time.perf_counter()
            projection = (
                select(chosen, settings.trainer, card, moments, fold.inner_moments)
                if isinstance(chosen, Selection)
                else fit_least_squares(moments)
            )
            trained[label] = Trained(projection, fold.seconds + time.perf_counter() - started)
            stand_ins = _refits(projection, fold)
        if stand_ins:
            model = trained[label].model
            inputs = tuple(model.inputs)  # All models standardise alike, so they can share.
            domains[inputs] = domains.get(inputs) or _domain(model, fold)
            each = _CALIBRATION_VOXELS // len(stand_ins)
            held_out = ((other, sample(parts, each)) for other, parts in stand_ins)
            model.trust = calibrate(model, domains[inputs], held_out)
    return trained


def save_trained(path: Path, trained: Trained, label: str, fold: Fold, card: ModelCard) -> None:
    """The model, and beside it the logs of its training."""
    seen = {part.subject.name: part.subject.fingerprint for part in fold.parts}
    save_model(path, trained.model, replace(card, name=label, training_subjects=seen))
    for stage, logs in trained.logs.items():
        if logs.is_dir():
            shutil.copytree(logs, path.parent / "logs" / label / stage)


def _refits(model: LinearProjection, fold: Fold) -> StandIns:
    with suppress(InputError):  # A mask too small for inner folds leaves the model uncalibrated.
        return [(refit(model, pooled(training)), held_out) for training, held_out in fold.inner]
    return []


def _domain(model: Model, fold: Fold) -> Domain:
    def inputs(parts: Sequence[Part], limit: int) -> Tensor:
        return model.standardise(sample(parts, limit)[0][:, model.inputs])

    each = _CALIBRATION_VOXELS // len(fold.inner)
    splits = ((inputs(known, _DOMAIN_VOXELS), inputs(held, each)) for known, held in fold.inner)
    return fit_domain(inputs(fold.parts, _DOMAIN_VOXELS), splits)
