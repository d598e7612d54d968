"""Train one network on one fold: choose its inputs, stop early, then refit on every subject."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cestlearn import __version__
from cestlearn.core import progress
from cestlearn.core.tensors import content_hash
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.parts import InnerFold, pooled
from cestlearn.experiments.selecting import goal_of, select, size_of
from cestlearn.experiments.training_set import TrainingSet
from cestlearn.io.output_folders import UNFINISHED
from cestlearn.io.user_modules import load_module_class, module_file
from cestlearn.models.card import ModelCard
from cestlearn.models.network import Blueprint, Network, check_voxelwise
from cestlearn.selection.goal import Goal
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import Custom, Dense, InputChoice, Neural, Selection, Trainer
from cestlearn.settings.training import HIDDEN
from cestlearn.training import runner, starts
from cestlearn.training.data import Examples, VoxelDataModule
from cestlearn.training.network_module import NetworkModule
from cestlearn.training.objectives import Objective, Reconstruction, Selective, Supervised
from cestlearn.training.plan import LOGS, Plan
from cestlearn.training.pruning import Pruning

_REFIT_SHARE = 0.25
"""The refit's share of the epochs and of the learning rate."""


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """A fold's network, with what its calibration and its report need."""

    network: Network
    stopped_early: Network
    """The network as it was before it saw the validation voxels."""
    validation: InnerFold
    seconds: float
    history: list[dict[str, float]]
    logs: dict[str, Path]
    """The folder of each stage's log."""


class _Stages:
    """Runs the stages of one training, each from its checkpoint if it has one."""

    def __init__(self, folder: Path, label: str, trainer: Trainer):
        self._folder, self._label, self._trainer = folder, label, trainer
        self.seconds = 0.0
        self.logs: dict[str, Path] = {}

    def run(
        self,
        stage: str,
        network: Network,
        objective: Objective,
        examples: Examples,
        callbacks: Sequence[Pruning] = (),
        epochs: int | None = None,
        learning_rate: float | None = None,
    ) -> runner.Outcome:
        """Train `network` in place. The epochs and the learning rate default to the trainer's."""
        trainer = self._trainer
        epochs, learning_rate = epochs or trainer.max_epochs, learning_rate or trainer.learning_rate
        module = NetworkModule(
            network, objective=objective, learning_rate=learning_rate, seed=trainer.seed
        )
        data = VoxelDataModule(batch_size=trainer.batch_size)
        data.examples = examples
        ddp = trainer.devices > 1 or trainer.strategy == "ddp"
        plan = Plan(
            epochs, trainer.patience, trainer.accelerator, trainer.devices, ddp, trainer.logger
        )
        # On another computer, rounding could break a tie between inputs the other way.
        folder = self._folder.with_suffix(f".{content_hash([], network.inputs)[:8]}") / stage

        def announce(n_epochs: int) -> None:
            progress.say(f"  {self._label}: resuming the {stage} after epoch {n_epochs}")

        with progress.bar(f"{self._label}, {stage}", epochs, "epoch") as bar:
            done = runner.run(
                module, data, plan, folder, callbacks, lambda n: bar.update(n - bar.n), announce
            )
        self.seconds += sum(row["seconds"] for row in done.history)
        self.logs[stage] = folder / LOGS
        return done


def train_network(
    fold: Fold, model: Neural, label: str, settings: Train, card: ModelCard
) -> TrainedNetwork:
    """Choose a network's inputs, train it until it stops early, and refit it on the whole fold."""
    trainer, seed = settings.trainer, settings.trainer.seed
    stages = _Stages(settings.out / UNFINISHED / _key(fold, model, settings), label, trainer)
    goal, validation = goal_of(model, card, fold.moments), fold.inner[-1 - seed % len(fold.inner)]
    columns = _choose_inputs(fold, model, goal, settings, card, stages)
    moments = pooled(fold.parts, model.pathology)

    reconstructs = model.loss == "reconstruction"
    training_set = TrainingSet(
        fold.parts, model, card, settings.out, settings.targets if reconstructs else None
    )
    network = _new_network(model, columns, len(card.target_names), seed)
    starts.standardise_inputs(network, moments, model.whiten)
    objective: Objective
    if reconstructs:
        assert card.pools is not None
        offsets_ppm = training_set.offsets_ppm
        typical = training_set.measured(validation.training)[1][:, : len(offsets_ppm)].median(dim=0)
        starts.bound_targets(network, card.pools, offsets_ppm, typical.values)
        objective = Reconstruction(card.pools, offsets_ppm)
    else:
        starts.standardise_targets(network, moments)
        objective = Supervised(model.beta, torch.tensor(goal.weights))
    if network.blueprint.linear_path:
        starts.start_from_projection(network, pooled(validation.training, model.pathology))

    examples = training_set.examples(validation.training, columns, seed, validation.held_out)
    done = stages.run("training", network, objective, examples)
    stopped_early = copy.deepcopy(network)

    # The linear models learn from every training subject, and so must the network.
    stages.run(
        "refit",
        network,
        objective,
        training_set.examples(fold.parts, columns, seed),
        epochs=math.ceil(_REFIT_SHARE * done.best_epoch),
        learning_rate=_REFIT_SHARE * trainer.learning_rate,
    )
    if isinstance(model, Custom):  # Here too, for a run whose checkpoints were all complete.
        check_voxelwise(network.body, len(columns))
    return TrainedNetwork(
        network, stopped_early, validation, stages.seconds, done.history, stages.logs
    )


def _new_network(model: Neural, columns: list[int], n_targets: int, seed: int) -> Network:
    blueprint = Blueprint(
        hidden=model.hidden if isinstance(model, Dense) else (),
        predicts_sd=model.loss == "likelihood",
        linear_path=model.name == "residual",
        bounded=model.loss == "reconstruction",
        seed=seed,
    )
    if not isinstance(model, Custom):
        return Network(columns, n_targets, blueprint)
    blueprint = replace(blueprint, class_name=model.class_name, options=model.options or {})
    return Network(columns, n_targets, blueprint, load_module_class(model.module))


def _choose_inputs(
    fold: Fold, model: Neural, goal: Goal, settings: Train, card: ModelCard, stages: _Stages
) -> list[int]:
    allowed = sorted([*goal.keep, *(column for group in goal.groups for column in group)])
    if model.selection == "kept":
        return sorted(goal.keep)
    if not model.budgets:
        return allowed
    if model.selection != "group_l1":
        started, shared = time.perf_counter(), set(InputChoice.model_fields) - {"name"}
        linear = Selection(name=model.selection, **model.model_dump(include=shared))
        chosen = select(linear, card, fold, settings.trainer, settings.out).projection
        stages.seconds += fold.seconds + time.perf_counter() - started
        return chosen.inputs

    n_groups = (size_of(model, goal, fold.moments.n_inputs) - len(goal.keep)) // goal.sizes.step
    if n_groups in (0, len(goal.groups)):
        return allowed if n_groups else sorted(goal.keep)
    # A plain network selects for any model, because whitening would mix the first layer's columns.
    seed = settings.trainer.seed
    selector = Network(allowed, len(goal.weights), Blueprint(HIDDEN, seed=seed))
    moments = pooled(fold.parts, model.pathology)
    starts.standardise_inputs(selector, moments, whiten=False)
    starts.standardise_targets(selector, moments)
    training_set = TrainingSet(fold.parts, model, card, settings.out)
    examples = training_set.examples(fold.parts, allowed, seed)
    pruning = Pruning([[allowed.index(c) for c in group] for group in goal.groups], n_groups)
    objective = Selective(0, torch.tensor(goal.weights))
    stages.run("selection", selector, objective, examples, [pruning])
    return sorted([*goal.keep, *(allowed[position] for position in pruning.survivors)])


def _key(fold: Fold, model: Neural, settings: Train) -> str:
    """Hash all that decides the result, so that a checkpoint never resumes another training."""
    where = {"accelerator", "devices", "strategy", "logger"}
    described = [
        __version__,
        model.model_dump(mode="json"),
        settings.trainer.model_dump(exclude=where),
        settings.model_dump(mode="json", include={"data", "targets", "split"}),
        module_file(model.module).read_bytes().hex() if isinstance(model, Custom) else None,
    ]
    return content_hash((t for part in fold.parts for t in part.subject.pairs()), described)[:16]
