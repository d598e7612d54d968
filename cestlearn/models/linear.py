"""Linear projection: one layer from uncorrected spectra to parameter maps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cestlearn.models.base import Model


class LinearProjection(Model):
    """A linear model, whose `layer.weight` (n_targets, n_inputs) acts on standardised inputs.

    A new one has weights of zero, means of 0 and scales of 1. It computes in float64, because
    large coefficients of opposite sign cancel.
    """

    is_linear = True

    def __init__(self, inputs: Sequence[int], n_targets: int):
        super().__init__(inputs, n_targets, torch.float64)
        # Built without a random start, which would use up the caller's random numbers.
        self.layer = nn.Linear(1, n_targets, bias=False, device="meta")
        self.layer.in_features = len(inputs)  # Set afterwards, as torch would warn of a size of 0.
        self.layer.weight = nn.Parameter(torch.zeros(n_targets, len(inputs), dtype=torch.float64))

    def estimate(self, standardised: Tensor) -> tuple[Tensor, None]:
        """Return the standardised targets. The model has no standard deviation of its own."""
        return self.layer(standardised), None

    @property
    def dependence(self) -> Tensor:
        """Whether each weight (n_targets, n_inputs) differs from zero."""
        return self.layer.weight != 0

    @property
    def coefficients(self) -> Tensor:
        """The change in each target per unit of each input, as (n_targets, n_inputs)."""
        return self.target_scale[:, None] * self.layer.weight.detach() / self.input_scale

    @property
    def intercept(self) -> Tensor:
        """The constant term (n_targets,), such that y = x @ coefficients.T + intercept."""
        return self.target_mean - self.coefficients @ self.input_mean
