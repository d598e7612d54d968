"""The least-squares projection on a set of inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cestlearn.models.linear import LinearProjection
from cestlearn.selection.moments import Moments

_SMALLEST_EIGENVALUE = 1e-12
"""Relative to the largest. Directions below it are the float32 rounding of collinear inputs."""


def pseudo_inverse(gram: Tensor) -> Tensor:
    """Invert a Gram matrix, leaving out the directions that hold only rounding."""
    return torch.linalg.pinv(gram, rtol=_SMALLEST_EIGENVALUE, hermitian=True)


def fit_least_squares(moments: Moments, inputs: Sequence[int] | None = None) -> LinearProjection:
    """Fit all targets by minimum-norm least squares, from `inputs` or else from every input."""
    columns = list(range(moments.n_inputs) if inputs is None else inputs)
    return _projection(moments, columns, _solve(moments, columns))


def fit_separately(
    moments: Moments, supports: dict[int, list[int]], inputs: Sequence[int] = ()
) -> LinearProjection:
    """Fit each target in `supports` from its own inputs, and the rest from those and `inputs`."""
    columns = sorted(set(inputs).union(*supports.values()))
    weight = _solve(moments, columns)
    for target, own in supports.items():
        weight[target] = 0
        weight[target, [columns.index(column) for column in own]] = _solve(moments, own)[target]
    return _projection(moments, columns, weight)


def refit(model: LinearProjection, moments: Moments) -> LinearProjection:
    """Fit `model` again on other voxels, each target from the inputs that it already has."""
    supports = {
        target: [column for column, used in zip(model.inputs, row, strict=True) if used]
        for target, row in enumerate(model.dependence.tolist())
        if any(row) and not all(row)
    }
    return fit_separately(moments, supports, model.inputs)


def _solve(moments: Moments, columns: list[int]) -> Tensor:
    return moments.cross[:, columns] @ pseudo_inverse(moments.gram[columns][:, columns])


def _projection(moments: Moments, columns: list[int], weight: Tensor) -> LinearProjection:
    model = LinearProjection(columns, n_targets=len(weight))
    model.layer.weight.detach().copy_(weight)
    model.input_mean.copy_(moments.mean[columns])
    model.input_scale.copy_(moments.scale[columns])
    model.target_mean.copy_(moments.target_mean)
    model.target_scale.copy_(moments.target_scale)
    return model
