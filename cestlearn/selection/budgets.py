"""Which size of a path a budget allows."""

from collections.abc import Callable, Sequence

import torch

from cestlearn.core.errors import InputError, listed
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.goal import Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath


def size_within_inputs(goal: Goal, n_inputs: int) -> int:
    """Return the goal's largest size with at most `n_inputs` inputs."""
    if n_inputs < goal.sizes[0]:
        raise InputError(
            f"a budget of {n_inputs} inputs is too small, as the constraints need {goal.sizes[0]}. "
            "Raise it, or keep fewer inputs."
        )
    return max(size for size in goal.sizes if size <= n_inputs)


def size_at_share(goal: Goal, share: float, n_all: int) -> int:
    """Return the size for a `share` of all inputs, or the smallest that the constraints allow."""
    return size_within_inputs(goal, max(goal.sizes[0], round(share * n_all)))


def best_within_seconds(
    paths: Sequence[SelectionPath],
    seconds_of: Callable[[list[int]], float],
    max_seconds: float,
    max_inputs: float,
) -> tuple[SelectionPath, int]:
    """Find each path's largest size that fits, and return the one with the lowest training error.

    Time need not grow with size, as a B1 level may drop out, so each size is tried from
    `max_inputs` down.
    """
    fitting = []
    for path in paths:
        sizes = (n for n in reversed(path.goal.sizes) if n <= max_inputs)
        if size := next((n for n in sizes if seconds_of(path[n].inputs) <= max_seconds), None):
            fitting.append((path, size))
    if not fitting:
        shortest = min(seconds_of(path[min(path)].inputs) for path in paths)
        raise InputError(
            f"a budget of {max_seconds:g} s is too small: the shortest scan takes {shortest:.1f} "
            "s, with the frames that normalise it."
        )
    return min(fitting, key=lambda pair: pair[0].error(pair[1]))


def size_within_error(
    path: SelectionPath,
    folds: Sequence[tuple[Moments, Moments]],
    limit: float,
    relative: bool,
    blind_spots: Callable[[LinearProjection], list[str]],
) -> tuple[int, float]:
    """Find the smallest size without blind spots whose standardised error is within `limit`.

    Returns it with that error. Each fold is a training set, which selects afresh, and its held-out
    voxels. A `relative` limit is a multiple of the error with all inputs.
    """

    def held_out_error(models: Sequence[LinearProjection]) -> float:
        squared = [held.squared_errors(m) for m, (_, held) in zip(models, folds, strict=True)]
        return float(path.goal.standardised_error(torch.stack(squared).mean(dim=0), path.moments))

    unit = held_out_error([fit_least_squares(train) for train, _ in folds]) if relative else 1
    paths = [SelectionPath(train, path.goal, path.method) for train, _ in folds]
    errors, blind = [], []
    for size in path:
        errors.append(held_out_error([inner[size] for inner in paths]))
        if errors[-1] <= limit * unit and not (blind := blind_spots(path[size])):
            return size, errors[-1]
    if blind:
        raise InputError(
            f"every selection within the limit of {limit:g} is blind to a change in "
            f"{listed(blind)}. Raise model.pathology, loosen the constraints, or take "
            f"{listed(blind)} out of model.selection_targets."
        )
    against = f", against {unit:.3g} with all inputs" if relative else ""
    raise InputError(
        f"no selection is within the limit of {limit:g}: the lowest standardised error in the "
        f"inner folds is {min(errors):.3g}{against}. Raise the limit."
    )
