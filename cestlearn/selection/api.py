"""The public function of input selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from cestlearn.core.checks import MAX_COLUMNS
from cestlearn.core.errors import InputError
from cestlearn.core.tensors import Array
from cestlearn.selection.goal import Goal
from cestlearn.selection.moments import Moments, as_matrices
from cestlearn.selection.path import SelectionPath


def selection_path(
    x: Array,
    y: Array,
    method: str = "rowlasso",
    *,
    targets: Sequence[int] | None = None,
    weights: Sequence[float] | None = None,
    keep: Sequence[int] = (),
    leave_out: Sequence[int] = (),
    groups: Sequence[Sequence[int]] | None = None,
) -> SelectionPath:
    """Find, for every number of inputs, those that best predict `y`, and refit a model on them.

    Args:
        x: (n_voxels, n_inputs). Voxels with NaN or infinity in `x` or `y` are left out.
        y: (n_voxels, n_targets), or (n_voxels,) for one target.
        method: "rowlasso", "exchange" (lower errors), or "lasso" (a support for each target).
        targets: The columns of `y` that drive the selection, by default all. Models predict all.
        weights: For each of `targets`, the weight of its standardised squared error.
        keep, leave_out: Columns of `x` that every model has, and that none has.
        groups: Lists of one length, of columns that are retained or dropped together.
    """
    matrices = as_matrices(*(a if isinstance(a, Tensor) else np.asarray(a) for a in (x, y)))
    if not all(0 < matrix.shape[1] <= MAX_COLUMNS for matrix in matrices):
        raise InputError(f"x and y need 1 to {MAX_COLUMNS:,} columns. Put the voxels in the rows.")
    moments = Moments.of(*matrices)
    by_target = _target_weights(targets, weights, len(moments.target_mean))
    goal = Goal(by_target, *_choices(keep, leave_out, groups, moments.n_inputs))
    return SelectionPath(moments, goal, method)


def _target_weights(targets: Any, weights: Any, n_targets: int) -> tuple[float, ...]:
    """Return the weight of every target, which is 0 unless it drives the selection."""
    driving = _columns(range(n_targets) if targets is None else targets, n_targets, "targets")
    given = np.ones(len(driving)) if weights is None else np.ravel(np.asarray(weights))
    one_each = len(given) == len(set(driving)) == len(driving) and given.dtype.kind in "biuf"
    if not one_each or not ((given >= 0).all() and 0 < given.sum() < np.inf):
        raise InputError(
            f"list each of the {len(driving)} targets once, and any weights in the same order: "
            "none below 0, and one above."
        )
    by_target = np.zeros(n_targets)
    by_target[driving] = given
    return tuple(by_target.tolist())


def _choices(
    keep: Any, leave_out: Any, groups: Any, n_inputs: int
) -> tuple[tuple[tuple[int, ...], ...], tuple[int, ...]]:
    """Return the groups of columns to choose from, and the columns that every model keeps."""
    kept = set(_columns(keep, n_inputs, "keep"))
    unwanted = set(_columns(leave_out, n_inputs, "leave_out"))
    listed = np.arange(n_inputs)[:, None] if groups is None else groups
    tied = [tuple(_columns(group, n_inputs, "groups")) for group in listed]
    members = [column for group in tied for column in group]
    if len({len(group) for group in tied}) > 1 or len(set(members)) < len(members):
        raise InputError("the groups must have one length, and no column in common.")
    if loose := set(range(n_inputs)) - kept - unwanted - set(members):
        raise InputError(
            f"column {min(loose)} is in no group. Add it to a group, to `keep` or to `leave_out`."
        )
    kept, unwanted = (s.union(*(g for g in tied if s & set(g))) for s in (kept, unwanted))
    if both := kept & unwanted:
        raise InputError(f"column {min(both)} would be both kept and left out. Choose one.")
    free = tuple(group for group in tied if group and group[0] not in kept | unwanted)
    return free, tuple(sorted(kept))


def _columns(given: Any, count: int, name: str) -> list[int]:
    columns = np.ravel(sorted(given) if isinstance(given, set) else np.asarray(given))
    if columns.dtype.kind not in "iuf" or not np.isin(columns, range(-count, count)).all():
        raise InputError(f"{name} must list column numbers: whole numbers from 0 to {count - 1}.")
    return list((columns.astype(int) % count).tolist())
