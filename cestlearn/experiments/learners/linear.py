"""Train the linear learners: least squares on every input, or on a selection of them."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace

from cestlearn.core import progress
from cestlearn.core.errors import InputError
from cestlearn.experiments.learners.task import Trained, TrainingTask
from cestlearn.experiments.parts import pooled
from cestlearn.experiments.selecting import goal_of, target_weights, within_budget
from cestlearn.io.output_folders import UNFINISHED
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.least_squares import fit_least_squares, refit
from cestlearn.selection.path import SelectionPath
from cestlearn.settings.learners import InputChoice, Linear, RowLasso, Selection
from cestlearn.training.plan import LOGS


def check_choice(learner: InputChoice, card: ModelCard) -> None:
    """Refuse unknown targets, and a budget of time without the time of a frame."""
    target_weights(learner, card.target_names)
    if learner.max_seconds and not (card.schedule and card.schedule.frame_s):
        raise InputError("model.max_seconds needs the time of one frame. Set data.frame_s.")


def train_least_squares(learner: Linear, task: TrainingTask) -> Trained:
    """Fit every input."""
    moments, started = task.moments, time.perf_counter()
    return _finished(fit_least_squares(moments), task, started)


def train_selection(learner: Selection, task: TrainingTask) -> Trained:
    """Take the inputs that meet the budget from the selection's path."""
    _, started = task.moments, time.perf_counter()
    path, size = within_budget(learner, task.card, task.fold)
    return _finished(path[size], task, started, path)


def train_rowlasso(learner: RowLasso, task: TrainingTask) -> Trained:
    """Select by proximal steps in Lightning, and refit the retained inputs."""
    from cestlearn.training import rowlasso  # Lightning takes seconds to import.

    trainer, folder = task.trainer, task.fold.folder(task.study.folder / UNFINISHED) / task.label
    shutil.rmtree(folder, ignore_errors=True)  # The log of an interrupted run.
    limits = (learner.tolerance, trainer.max_steps, trainer.accelerator)
    steps = rowlasso.Steps(*limits, trainer.logger, folder)
    moments, started = task.moments, time.perf_counter()
    if learner.relative_lambda:
        goal = goal_of(learner, task.card, task.fold.moments)
        path = SelectionPath(moments, goal, learner.name)
        model = rowlasso.fit_rowlasso(moments, goal, learner.relative_lambda, steps)
    else:
        path, size = within_budget(learner, task.card, task.fold)
        if (found := rowlasso.fit_rowlasso_of_size(path, size, steps)) is None:
            progress.say(
                f"  The inputs are nearly collinear, and {rowlasso.PATIENCE:,} proximal steps did "
                "not settle. The exact solution path selects them instead."
            )
            return _finished(path[size], task, started, path)
        model = found
    done = _finished(model, task, started, path)
    if not steps.history:
        return done
    last = steps.history[-1]
    effort = f" after {last['step']:.0f} proximal steps, loss {last['loss']:.4f}"
    return replace(done, history=steps.history, logs={"training": folder / LOGS}, effort=effort)


def _finished(
    model: LinearProjection, task: TrainingTask, started: float, path: SelectionPath | None = None
) -> Trained:
    """Add the refits of the same inputs in the inner folds, which calibrate the model."""
    done = Trained(model, task.fold.seconds + time.perf_counter() - started, [], path=path)
    with suppress(InputError):  # A mask too small for inner folds leaves the model uncalibrated.
        inner = task.fold.inner
        return replace(
            done,
            held_out=[(refit(model, pooled(known, task.pathology)), held) for known, held in inner],
        )
    return done
