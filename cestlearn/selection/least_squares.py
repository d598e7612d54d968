"""The least-squares projection on a set of inputs."""

from collections.abc import Sequence

import torch

from cestlearn.models.linear import LinearProjection
from cestlearn.selection.moments import Moments

_SMALLEST_EIGENVALUE = 1e-12
"""Relative to the largest. Directions below it are the float32 rounding of collinear inputs."""


def fit_least_squares(moments: Moments, inputs: Sequence[int] | None = None) -> LinearProjection:
    """The minimum-norm solution for all targets, from `inputs` or else from every input."""
    columns = list(range(moments.n_inputs) if inputs is None else inputs)
    gram = moments.gram[columns][:, columns]
    inverse = torch.linalg.pinv(gram, rtol=_SMALLEST_EIGENVALUE, hermitian=True)
    model = LinearProjection(columns, n_targets=len(moments.cross))
    model.load_state_dict(
        {
            "layer.weight": moments.cross[:, columns] @ inverse,
            "input_mean": moments.mean[columns],
            "input_scale": moments.scale[columns],
            "target_mean": moments.mean[moments.n_inputs :],
            "target_scale": moments.scale[moments.n_inputs :],
        }
    )
    return model
