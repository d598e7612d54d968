"""The public function of input selection."""

from collections.abc import Sequence

from cestlearn.core.tensors import Array
from cestlearn.selection.arguments import goal_from_columns, moments_of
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
    """For every number of inputs, those that best predict `y`, and the model refitted on them.

    Args:
        x: (n_voxels, n_inputs). Voxels with NaN or infinity in `x` or `y` are left out.
        y: (n_voxels, n_targets), or (n_voxels,) for one target.
        method: "rowlasso", "exchange" (lower errors), or "lasso" (a support for each target).
        targets: The columns of `y` that drive the selection, by default all. Models predict all.
        weights: For each of `targets`, the weight of its standardised squared error.
        keep, leave_out: Columns of `x` that every model has, and that none has.
        groups: Lists of one length, of columns that are retained or dropped together.
    """
    moments = moments_of(x, y)
    goal = goal_from_columns(moments, targets, weights, keep, leave_out, groups)
    return SelectionPath(moments, goal, method)
