"""From the `model` settings to a selection of inputs."""

from collections.abc import Callable, Sequence

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.protocol import B1_MAPS
from cestlearn.core.scan import headline_names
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
from cestlearn.workflows import progress
from cestlearn.workflows.model_settings import InputChoice, RowLasso, Selection, Trainer

PAPER_SHARE_OF_INPUTS = 39 / 110


def target_weights(model: InputChoice, names: tuple[str, ...]) -> tuple[float, ...]:
    """One for each of `names`, and 0 for those that do not drive the selection."""

    def full_name(name: str, key: str) -> str:
        """Tables call an amplitude by its pool."""
        if found := [known for known in (name, f"{name}_amplitude") if known in names]:
            return found[0]
        raise InputError(f"model.{key}: '{name}' is no target. {suggest(name, names)}")

    given = names if model.selection_targets == ("all",) else model.selection_targets
    chosen = [full_name(name, "selection_targets") for name in given or headline_names(names)]
    weights = {full_name(n, "target_weights"): w for n, w in (model.target_weights or {}).items()}
    if idle := [name for name in weights if name not in chosen]:
        raise InputError(
            f"model.target_weights: {idle[0]} does not drive the selection. Add it to "
            "model.selection_targets."
        )
    if not any(weights.get(name, 1) for name in chosen):
        raise InputError("model.target_weights: every weight is 0. Raise one.")
    return tuple(weights.get(name, 1.0) * (name in chosen) for name in names)


def goal_of(model: InputChoice, card: ModelCard, moments: Moments) -> Goal:
    by_time = any(budget.startswith("max_") for budget in model.budgets)
    rules = Constraints(model.keep, model.leave_out, model.same_offsets, model.b1_ut, by_time)
    weights = target_weights(model, card.target_names)
    return constrained_goal(card.protocol, moments.varies.tolist(), weights, rules).on(moments)


def select(
    model: Selection,
    trainer: Trainer,
    card: ModelCard,
    moments: Moments,
    inner_folds: Callable[[], Sequence[tuple[Moments, Moments]]],
) -> LinearProjection:
    """The refitted model that meets the settings' budget."""
    goal = goal_of(model, card, moments)
    if isinstance(model, RowLasso) and model.relative_lambda:
        from cestlearn.training.rowlasso import fit_rowlasso  # Lightning takes seconds to import.

        limits = (model.tolerance, trainer.max_steps, trainer.accelerator)
        return fit_rowlasso(moments, goal, model.relative_lambda, *limits)

    path = SelectionPath(moments, goal, model.name)
    if model.max_seconds:
        return _within_seconds(path, card, model.max_seconds)
    if limit := model.max_error or model.max_error_ratio:
        size, error = size_within_error(path, inner_folds(), limit, model.max_error is None)
        progress.say(f"  size {size} has a standardised error of {error:.3f} in the inner folds")
        return path[size]
    return path[size_of(model, goal, moments.n_inputs)]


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


def _within_seconds(path: SelectionPath, card: ModelCard, max_seconds: float) -> LinearProjection:
    """One B1 level alone competes too, because a second one costs its own M0 frames."""
    schedule = card.schedule
    assert schedule is not None and schedule.frame_s is not None

    def seconds_of(columns: list[int]) -> float:
        return schedule.time(card.protocol.at(columns)).seconds or 0

    goals = single_level_goals(card.protocol, path.goal)
    paths = [path, *(SelectionPath(path.moments, goal, path.method) for goal in goals)]
    max_inputs = max_seconds / schedule.frame_s + len(B1_MAPS)
    return best_within_seconds(paths, seconds_of, max_seconds, max_inputs)
