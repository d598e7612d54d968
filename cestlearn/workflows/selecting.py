"""From the `model` settings to a selection of inputs."""

from collections.abc import Callable, Sequence

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.scan import headline_names
from cestlearn.io.writers import Cell
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.budgets import size_within_error, size_within_inputs, size_within_seconds
from cestlearn.selection.constraints import Constraints, constrained_goal
from cestlearn.selection.goal import Goal
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.workflows.settings import RowLasso, Selection, Trainer

PAPER_SHARE_OF_INPUTS = 39 / 110


def target_weights(model: Selection, names: tuple[str, ...]) -> tuple[float, ...]:
    """One for each of `names`, and 0 for those that do not drive the selection."""
    chosen = names if model.selection_targets == ("all",) else model.selection_targets
    chosen, weights = chosen or headline_names(names), model.target_weights or {}
    for key, listed in (("selection_targets", chosen), ("target_weights", weights)):
        for name in listed:
            if name not in names:
                raise InputError(f"model.{key}: '{name}' is no target. {suggest(name, names)}")
    if idle := [name for name in weights if name not in chosen]:
        raise InputError(
            f"model.target_weights: {idle[0]} does not drive the selection. Add it to "
            "model.selection_targets."
        )
    if not any(weights.get(name, 1) for name in chosen):
        raise InputError("model.target_weights: every weight is 0. Raise one.")
    return tuple(weights.get(name, 1.0) * (name in chosen) for name in names)


def goal_of(model: Selection, card: ModelCard, moments: Moments) -> Goal:
    by_time = any((model.max_seconds, model.max_error, model.max_error_ratio))
    rules = Constraints(model.keep, model.leave_out, model.same_offsets, model.b1_ut, by_time)
    weights = target_weights(model, card.target_names)
    return constrained_goal(card.protocol, moments.varies.tolist(), weights, rules)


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
        return path[size_within_seconds(path, lambda i: _seconds(card, i), model.max_seconds)]
    if limit := model.max_error or model.max_error_ratio:
        return path[size_within_error(path, inner_folds(), limit, model.max_error is None)]
    if model.n_inputs and model.n_inputs > moments.n_inputs:
        raise InputError(
            f"model.n_inputs is {model.n_inputs}, but the protocol has only {moments.n_inputs} "
            "inputs. Ask for fewer."
        )
    usual = max(goal.sizes[0], round(PAPER_SHARE_OF_INPUTS * moments.n_inputs))
    return path[size_within_inputs(goal, model.n_inputs or usual)]


def savings(card: ModelCard, inputs: list[int]) -> dict[str, Cell]:
    """The paper's ratio of inputs, and the true one of scan time."""
    time, full = card.scan_time(inputs), card.scan_time()
    return {
        "n_inputs": len(inputs),
        "input_ratio": len(card.protocol.inputs) / len(inputs),
        "n_frames": time.n_frames if time else None,
        "seconds": time.seconds if time else None,
        "time_ratio": time.speed_up(full) if time and full else None,
    }


def _seconds(card: ModelCard, inputs: list[int]) -> float:
    time = card.scan_time(inputs)
    assert time is not None and time.seconds is not None
    return time.seconds
