"""Train one network on one fold: choose its inputs, stop early, then refit on every subject."""

import copy
import inspect
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from cestlearn import __version__
from cestlearn.core import progress
from cestlearn.core.errors import InputError
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.tensors import content_hash
from cestlearn.experiments.learners.task import HeldOutModels, Trained, TrainingTask
from cestlearn.experiments.parts import pooled
from cestlearn.experiments.selecting import goal_of, size_of, within_budget
from cestlearn.experiments.training_set import TrainingSet
from cestlearn.io.output_folders import UNFINISHED
from cestlearn.io.user_modules import load_module_class, module_file
from cestlearn.models.card import ModelCard
from cestlearn.models.network import Blueprint, ModuleClass, Network, check_voxelwise
from cestlearn.selection.goal import Goal
from cestlearn.settings.experiments import Trainer
from cestlearn.settings.learners import LEARNERS, InputChoice, Neural, Selection
from cestlearn.settings.training import HIDDEN
from cestlearn.training import runner, starts
from cestlearn.training.data import Examples, VoxelDataModule
from cestlearn.training.network_module import NetworkModule
from cestlearn.training.objectives import Objective, Selective, SpectrumMisfit, Supervised
from cestlearn.training.plan import LOGS, Plan
from cestlearn.training.pruning import Pruning

_REFIT_SHARE = 0.25
"""The refit's share of the epochs and of the learning rate."""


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
    ) -> runner.TrainingRecord:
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


def check_network(model: Neural, card: ModelCard) -> None:
    """Refuse a class that cannot be loaded, and a loss or shifts that the study cannot supply."""
    _own_class(model)
    if model.needs_spectra and card.pools is None:
        raise InputError("the reconstruction loss needs scans. Matrices have no pools.")
    if model.needs_spectra and card.pools:
        is_plain = set(card.target_names) <= {*card.pools.free_names, B0_SHIFT}
        if not is_plain or card.pools.needs or card.pools.stages:
            raise InputError(
                "the reconstruction loss learns only the parameters of a formula that has no "
                "stages and needs no T1 or B1. Choose another loss for these targets."
            )
    if model.b0_shifts and not card.knows_b0:
        raise InputError(
            f"model.b0_shifts needs the inputs' offsets, and {B0_SHIFT} among the targets. Switch "
            "B0 correction on, or set it to 0."
        )


def train_network(model: Neural, task: TrainingTask) -> Trained:
    """Choose a network's inputs, train it until it stops early, and refit it on the whole fold."""
    study, fold, card, seed = task.study, task.fold, task.card, task.trainer.seed
    stages = _Stages(study.folder / UNFINISHED / _key(model, task), task.label, task.trainer)
    goal, validation = goal_of(model, card, fold.moments), fold.inner[-1 - seed % len(fold.inner)]
    columns, moments = _choose_inputs(model, task, goal, stages), task.moments

    corrections = study.targets if model.needs_spectra else None
    training_set = TrainingSet(fold.parts, model, card, study.folder, corrections)
    blueprint = Blueprint(
        predicts_sd=model.loss == "likelihood",
        linear_path=model.linear_path,
        bounded=model.needs_spectra,
        seed=seed,
        **model.body,
    )
    network = Network(columns, len(card.target_names), blueprint, _own_class(model))
    starts.standardise_inputs(network, moments, model.whiten)
    objective: Objective
    if model.needs_spectra:
        assert card.pools is not None
        offsets_ppm = training_set.offsets_ppm
        typical = training_set.measured(validation.training)[1][:, : len(offsets_ppm)].median(dim=0)
        starts.bound_targets(network, card.pools, offsets_ppm, typical.values)
        objective = SpectrumMisfit(card.pools, offsets_ppm)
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
        learning_rate=_REFIT_SHARE * task.trainer.learning_rate,
    )
    if model.own_class:  # Here too, for a run whose checkpoints were all complete.
        check_voxelwise(network.body, len(columns))
    effort = f", {len(done.history)} epochs in {stages.seconds:.0f} s"
    held_out: HeldOutModels = [(stopped_early, validation.held_out)]
    return Trained(network, stages.seconds, held_out, done.history, stages.logs, effort=effort)


def _own_class(model: Neural) -> ModuleClass | None:
    own = model.own_class
    return load_module_class(own) if isinstance(own, str) else own


def _choose_inputs(model: Neural, task: TrainingTask, goal: Goal, stages: _Stages) -> list[int]:
    fold, card = task.fold, task.card
    allowed = sorted([*goal.keep, *(column for group in goal.groups for column in group)])
    if model.selection == "kept":
        return sorted(goal.keep)
    if not model.budgets:
        return allowed
    if model.selection != "group_l1":
        shared = {name: getattr(model, name) for name in InputChoice.model_fields}
        started, linear = time.perf_counter(), LEARNERS[model.selection](**shared)
        assert isinstance(linear, Selection)
        path, size = within_budget(linear, card, fold)
        inputs = path[size].inputs
        stages.seconds += fold.seconds + time.perf_counter() - started
        return inputs

    n_groups = (size_of(model, goal, fold.moments.n_inputs) - len(goal.keep)) // goal.sizes.step
    if n_groups in (0, len(goal.groups)):
        return allowed if n_groups else sorted(goal.keep)
    # A plain network selects for any model, because whitening would mix the first layer's columns.
    seed = task.trainer.seed
    selector = Network(allowed, len(goal.weights), Blueprint(HIDDEN, seed=seed))
    starts.standardise_inputs(selector, task.moments, whiten=False)
    starts.standardise_targets(selector, task.moments)
    training_set = TrainingSet(fold.parts, model, card, task.study.folder)
    examples = training_set.examples(fold.parts, allowed, seed)
    pruning = Pruning([[allowed.index(c) for c in group] for group in goal.groups], n_groups)
    objective = Selective(0, torch.tensor(goal.weights))
    stages.run("selection", selector, objective, examples, [pruning])
    return sorted([*goal.keep, *(allowed[position] for position in pruning.survivors)])


def _code_of(own: Any) -> bytes:
    """Return the code of the user's class. A pickle has only the name of one that is imported."""
    if isinstance(own, str):
        return module_file(own).read_bytes()
    source = ""
    with suppress(OSError, TypeError):  # A notebook's class has no file, and is pickled whole.
        source = inspect.getsource(own)
    return bytes(cloudpickle.dumps(own)) + source.encode()


def _key(model: Neural, task: TrainingTask) -> str:
    """Hash all that decides the result, so that a checkpoint never resumes another training."""
    own = model.own_class
    described = [
        __version__,
        model.model_dump(mode="json"),
        task.trainer.model_dump(exclude={"accelerator", "devices", "strategy", "logger"}),
        task.study.targets.model_dump(mode="json"),
        repr((task.card.protocol, task.card.pools, task.fold.n_blocks)),
        _code_of(own).hex(),
    ]
    voxels = (tensor for part in task.fold.parts for tensor in part.subject.pairs())
    return content_hash(voxels, described)[:16]
