"""Which size of a path a budget allows."""

from collections.abc import Callable, Sequence

import torch

from cestlearn.core.errors import InputError
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.goal import Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath


def size_within_inputs(goal: Goal, n_inputs: int) -> int:
    if n_inputs < goal.sizes[0]:
        raise InputError(
            f"a budget of {n_inputs} inputs is too small, as the constraints need {goal.sizes[0]}. "
            "Raise it, or keep fewer inputs."
        )
    return max(size for size in goal.sizes if size <= n_inputs)


def size_within_seconds(
    path: SelectionPath, seconds_of: Callable[[list[int]], float], max_seconds: float
) -> int:
    """The largest size that fits. Time need not grow with size: a B1 level may drop out."""
    groups = sorted(path.goal.groups, key=lambda group: seconds_of(list(group)))
    cheapest = [*path.goal.keep, *(column for group in groups for column in group)]
    # Sizes that are hopeless even with generous slack need not be computed.
    hopeful = [n for n in path if seconds_of(cheapest[:n]) <= 2 * max_seconds]
    for size in reversed(hopeful):
        if seconds_of(path[size].inputs) <= max_seconds:
            return size
    shortest = seconds_of(path[min(path)].inputs)
    raise InputError(
        f"a budget of {max_seconds:g} s is too small: the shortest scan takes {shortest:.1f} s, "
        "with the frames that normalise it."
    )


def size_within_error(
    path: SelectionPath, folds: Sequence[tuple[Moments, Moments]], limit: float, relative: bool
) -> int:
    """The smallest size whose standardised error, selected afresh in `folds`, is within `limit`.

    Each fold is a training set and its held-out voxels. A `relative` limit is a multiple of the
    error with all inputs.
    """

    def held_out_error(models: Sequence[LinearProjection]) -> float:
        squared = [held.squared_errors(m) for m, (_, held) in zip(models, folds, strict=True)]
        return float(path.goal.standardised_error(torch.stack(squared).mean(dim=0), path.moments))

    unit = held_out_error([fit_least_squares(train) for train, _ in folds]) if relative else 1
    paths = [SelectionPath(train, path.goal, path.method) for train, _ in folds]
    errors = []
    for size in path:
        errors.append(held_out_error([inner[size] for inner in paths]))
        if errors[-1] <= limit * unit:
            return size
    lowest = f"{min(errors):.3g}" + f", against {unit:.3g} with all inputs" * relative
    raise InputError(
        f"no selection is within the limit of {limit:g}: the lowest standardised error in the "
        f"inner folds is {lowest}. Raise the limit."
    )
