"""The two relative errors, which training, selection and every report share."""

import math
from typing import TypeVar

import torch
from torch import Tensor

STANDARDISED = "standardised"
"""The name under which the standardised error stands among the targets of a table."""

Errors = TypeVar("Errors", float, Tensor)


def nrmse(rmse: Errors, reference_mean: float) -> Errors:
    """Divide an RMSE by the magnitude of the reference's mean. It is NaN if that mean is 0."""
    return rmse / (abs(reference_mean) or math.nan)


def standardised_error(
    squared_errors: Tensor, scale: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """Return the weighted RMS over targets of their RMSEs, each in its standard deviation.

    `squared_errors` (..., n_targets) are mean squared errors, and the result is (...). `scale`
    (n_targets,) holds the standard deviations in training, unless the errors are standardised
    already. A target whose weight is 0 does not count, whatever its error and scale. Gradients
    pass.
    """
    weights = torch.ones(squared_errors.shape[-1]) if weights is None else weights
    counted = weights.to(squared_errors.device) > 0
    relative = squared_errors.where(counted, 0)
    if scale is not None:
        relative = relative / scale.where(counted, 1) ** 2
    weights = weights.to(relative)
    return (relative @ (weights / weights.sum())).sqrt()
