"""From the `model` settings to a selection of inputs."""

from collections.abc import Sequence

from cestlearn.core import progress
from cestlearn.core.errors import InputError, listed, suggest
from cestlearn.core.map_names import headline_names
from cestlearn.core.protocol import B1_MAPS
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.parts import pooled
from cestlearn.experiments.sensitivity import sensitivity_of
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
from cestlearn.settings.learners import InputChoice, Selection

PAPER_SHARE_OF_INPUTS = 39 / 110
"""What Glang et al. retain, and so what a selection without a budget retains."""


def target_weights(model: InputChoice, names: tuple[str, ...]) -> tuple[float, ...]:
    """Return the weight of each of `names`, which is 0 if it does not drive the selection."""

    def full_name(name: str, key: str) -> str:
        """Return a target's name, also where the user has named an amplitude by its pool."""
        if found := [known for known in (name, f"{name}_amplitude") if known in names]:
            return found[0]
        raise InputError(
            f"model.{key}: '{name}' is not one of the model's targets. {suggest(name, names)}"
        )

    given = names if model.selection_targets == ("all",) else model.selection_targets
    chosen = [full_name(name, "selection_targets") for name in given or headline_names(names)]
    weights = {full_name(n, "target_weights"): w for n, w in (model.target_weights or {}).items()}
    if idle := [name for name in weights if name not in chosen]:
        raise InputError(
            f"model.target_weights: {idle[0]} is not a selection target. Add it to "
            "model.selection_targets."
        )
    if not any(weights.get(name, 1) for name in chosen):
        raise InputError("model.target_weights: every weight is 0. Raise one.")
    return tuple(weights.get(name, 1.0) * (name in chosen) for name in names)


def goal_of(model: InputChoice, card: ModelCard, moments: Moments) -> Goal:
    """Turn a learner's targets and constraints into the goal of its selection."""
    by_time = any(budget.startswith("max_") for budget in model.budgets)
    rules = Constraints(model.keep, model.leave_out, model.same_offsets, model.b1_ut, by_time)
    weights = target_weights(model, card.target_names)
    return constrained_goal(card.protocol, moments.varies.tolist(), weights, rules).on(moments)


def within_budget(model: Selection, card: ModelCard, fold: Fold) -> tuple[SelectionPath, int]:
    """Return the selection's path, and the size on it that meets the settings' budget."""
    goal = goal_of(model, card, fold.moments)
    path = SelectionPath(pooled(fold.parts, model.pathology), goal, model.name)
    if model.max_seconds:
        return _within_seconds(path, card, model.max_seconds)
    driving = [card.target_names[target] for target in path.goal.targets]

    def blind_spots(projection: LinearProjection) -> list[str]:
        blind = sensitivity_of(projection, fold.parts).blind if model.pathology else []
        return [pool for pool in blind if {pool, f"{pool}_amplitude"} & set(driving)]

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
    advice = f"No number of inputs lets the model see {listed(pools)}, within your constraints."
    for size in path:
        if set(pools).isdisjoint(sensitivity_of(path[size], fold.parts).blind):
            time = card.scan_time(path[size].inputs)
            advice = f"The smallest budget that shows {listed(pools)} is model.n_inputs={size}"
            advice += " for each target" if path.method == "lasso" else ""
            advice += f", a scan of {time.seconds:.0f} s." if time and time.seconds else "."
            break
    driving = [card.target_names[target] for target in path.goal.targets]
    if idle := [pool for pool in pools if not {pool, f"{pool}_amplitude"} & set(driving)]:
        advice += f" Fewer inputs may do if you add {listed(idle)} to model.selection_targets."
    return advice


def size_of(model: InputChoice, goal: Goal, n_all: int) -> int:
    """Return the number of inputs to retain under a budget of inputs, or under none."""
    if model.n_inputs:
        return requested_size(goal, model.n_inputs, n_all, "model.n_inputs is")
    if model.input_ratio:
        return size_within_inputs(goal, max(1, round(n_all / model.input_ratio)))
    return size_at_share(goal, PAPER_SHARE_OF_INPUTS, n_all)


def requested_size(goal: Goal, n_inputs: int, n_all: int, setting: str) -> int:
    """Return the largest size within `n_inputs`, which `setting` has asked for."""
    if n_inputs > n_all:
        raise InputError(
            f"{setting} {n_inputs}, but the protocol has only {n_all} inputs. Ask for fewer."
        )
    return size_within_inputs(goal, n_inputs)


def savings(card: ModelCard, inputs: list[int]) -> dict[str, Cell]:
    """Return what retaining `inputs` saves, as a ratio of inputs and as one of scan time."""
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
    """Find the best selection within a time. A second B1 level costs its own M0 frames."""
    schedule = card.schedule
    assert schedule is not None and schedule.frame_s is not None

    def seconds_of(columns: list[int]) -> float:
        return schedule.time(card.protocol.at(columns)).seconds or 0

    goals = single_level_goals(card.protocol, path.goal)
    paths = [path, *(SelectionPath(path.moments, goal, path.method) for goal in goals)]
    max_inputs = max_seconds / schedule.frame_s + len(B1_MAPS)
    return best_within_seconds(paths, seconds_of, max_seconds, max_inputs)
