"""From the `model` settings to a selection of inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cestlearn.core import progress
from cestlearn.core.errors import InputError, listed
from cestlearn.core.protocol import B1_MAPS
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.parts import pooled
from cestlearn.experiments.sensitivity import sensitivity_of
from cestlearn.experiments.study import target_weights
from cestlearn.io.writers import Cell
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.budgets import (
    best_within_seconds,
    size_at_share,
    size_within_error,
    size_within_inputs,
)
from cestlearn.selection.constraints import Constraints, constrained_goal, single_level_goals
from cestlearn.selection.goal import Goal
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.settings.learners import InputChoice, RowLasso, Selection, Trainer

PAPER_SHARE_OF_INPUTS = 39 / 110


class Selected(NamedTuple):
    projection: LinearProjection
    path: SelectionPath
    """The models of the other sizes."""
    history: Sequence[dict[str, float]] = ()
    """Of rowLASSO's proximal steps."""


def goal_of(model: InputChoice, card: ModelCard, moments: Moments) -> Goal:
    by_time = any(budget.startswith("max_") for budget in model.budgets)
    rules = Constraints(model.keep, model.leave_out, model.same_offsets, model.b1_ut, by_time)
    weights = target_weights(model, card.target_names)
    return constrained_goal(card.protocol, moments.varies.tolist(), weights, rules).on(moments)


def select(model: Selection, card: ModelCard, fold: Fold, trainer: Trainer, logs: Path) -> Selected:
    """Select the inputs that meet the settings' budget, and refit them."""
    moments = pooled(fold.parts, model.pathology)
    goal = goal_of(model, card, fold.moments)
    path = SelectionPath(moments, goal, model.name)
    if not isinstance(model, RowLasso):
        path, size = _within_budget(model, card, fold, path)
        return Selected(path[size], path)

    from cestlearn.training import rowlasso  # Lightning takes seconds to import.

    limits = (model.tolerance, trainer.max_steps, trainer.accelerator)
    steps = rowlasso.Steps(*limits, trainer.logger, logs)
    if model.relative_lambda:
        found = rowlasso.fit_rowlasso(moments, goal, model.relative_lambda, steps)
        return Selected(found, path, steps.history)
    path, size = _within_budget(model, card, fold, path)
    if projection := rowlasso.fit_rowlasso_of_size(path, size, steps):
        return Selected(projection, path, steps.history)
    progress.say(
        f"  The inputs are nearly collinear, and {rowlasso.PATIENCE:,} proximal steps did not "
        "settle. The exact solution path selects them instead."
    )
    return Selected(path[size], path)


def _within_budget(
    model: Selection, card: ModelCard, fold: Fold, path: SelectionPath
) -> tuple[SelectionPath, int]:
    if model.max_seconds:
        return _within_seconds(path, card, model.max_seconds)
    driving = [card.target_names[target] for target in path.goal.targets]

    def blind_spots(projection: LinearProjection) -> list[str]:
        blind = sensitivity_of(projection, fold.parts).blind if model.pathology else []
        return [pool for pool in blind if f"{pool}_amplitude" in driving]

    if not (limit := model.max_error or model.max_error_ratio):
        size = size_of(model, path.goal, path.moments.n_inputs)
        if not model.budgets and blind_spots(path[size]):
            # The user has asked for no length, so the scan grows until it sees what it can.
            hopeless = set(blind_spots(path[max(path)]))
            size = next(n for n in path if n >= size and hopeless >= set(blind_spots(path[n])))
        return path, size
    inner = [(pooled(a, model.pathology), pooled(b, model.pathology)) for a, b in fold.inner]
    size, error = size_within_error(path, inner, limit, model.max_error is None, blind_spots)
    progress.say(f"  size {size} has a standardised error of {error:.3f} in the inner folds")
    return path, size


def budget_advice(path: SelectionPath, pools: Sequence[str], fold: Fold, card: ModelCard) -> str:
    """Name the smallest budget whose model is blind to none of `pools`."""
    advice = f"No budget shows {listed(pools)}, among the inputs that the constraints allow."
    for size in path:
        if set(pools).isdisjoint(sensitivity_of(path[size], fold.parts).blind):
            time = card.scan_time(path[size].inputs)
            advice = f"The smallest budget that shows {listed(pools)} is model.n_inputs={size}"
            advice += " for each target" if path.method == "lasso" else ""
            advice += f", a scan of {time.seconds:.0f} s." if time and time.seconds else "."
            break
    driving = [card.target_names[target] for target in path.goal.targets]
    if idle := [pool for pool in pools if f"{pool}_amplitude" not in driving]:
        advice += f" Fewer inputs may do if you add {listed(idle)} to model.selection_targets."
    return advice


def size_of(model: InputChoice, goal: Goal, n_all: int) -> int:
    """Under a budget of inputs, or under none."""
    if model.n_inputs:
        return requested_size(goal, model.n_inputs, n_all, "model.n_inputs is")
    if model.input_ratio:
        return size_within_inputs(goal, max(1, round(n_all / model.input_ratio)))
    return size_at_share(goal, PAPER_SHARE_OF_INPUTS, n_all)


def requested_size(goal: Goal, n_inputs: int, n_all: int, setting: str) -> int:
    if n_inputs > n_all:
        raise InputError(
            f"{setting} {n_inputs}, but the protocol has only {n_all} inputs. Ask for fewer."
        )
    return size_within_inputs(goal, n_inputs)


def savings(card: ModelCard, inputs: list[int]) -> dict[str, Cell]:
    """The paper's ratio of inputs, and the true one of scan time."""
    time = card.scan_time(inputs)
    return {
        "n_inputs": len(inputs),
        "input_ratio": len(card.protocol.inputs) / len(inputs),
        "n_frames": time.n_frames if time else None,
        "seconds": time.seconds if time else None,
        "time_ratio": card.time_ratio(inputs),
    }


def _within_seconds(
    path: SelectionPath, card: ModelCard, max_seconds: float
) -> tuple[SelectionPath, int]:
    """One B1 level alone competes too, because a second one costs its own M0 frames."""
    schedule = card.schedule
    assert schedule is not None and schedule.frame_s is not None

    def seconds_of(columns: list[int]) -> float:
        return schedule.time(card.protocol.at(columns)).seconds or 0

    goals = single_level_goals(card.protocol, path.goal)
    paths = [path, *(SelectionPath(path.moments, goal, path.method) for goal in goals)]
    max_inputs = max_seconds / schedule.frame_s + len(B1_MAPS)
    return best_within_seconds(paths, seconds_of, max_seconds, max_inputs)
