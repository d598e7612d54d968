"""Linear projection: one layer from uncorrected spectra to parameter maps."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cestlearn.core.errors import InputError
from cestlearn.core.tensors import as_float_tensor
from cestlearn.models.card import ModelCard


class LinearProjection(nn.Module):
    """y = target_mean + target_scale * layer((x - input_mean) / input_scale), in float64.

    `inputs` lists the columns of the full input matrix that `x` must hold.
    """

    input_mean: Tensor
    input_scale: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(self, inputs: Sequence[int], n_targets: int, card: ModelCard | None = None):
        super().__init__()
        self.inputs = list(inputs)
        self.card = card
        # Built without a random start, which would use up the caller's random numbers.
        self.layer = nn.Linear(len(inputs), n_targets, bias=False, device="meta")
        self.layer.weight = nn.Parameter(torch.zeros(n_targets, len(inputs), dtype=torch.float64))
        for side, size in (("input", len(inputs)), ("target", n_targets)):
            self.register_buffer(f"{side}_mean", torch.zeros(size, dtype=torch.float64))
            self.register_buffer(f"{side}_scale", torch.ones(size, dtype=torch.float64))

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.input_mean) / self.input_scale

    def forward(self, x: Tensor) -> Tensor:
        """From (..., n_inputs) to (..., n_targets), both in their own units."""
        return self.target_mean + self.target_scale * self.layer(self.standardise(x))

    @torch.no_grad()
    def predict(self, x: ArrayLike | Tensor) -> Tensor:
        """Like calling the model, but for any array, without gradients and in `x`'s precision."""
        x = as_float_tensor(x)
        if x.shape[-1:] != (len(self.inputs),):
            raise InputError(
                f"x has shape {tuple(x.shape)}, but the model takes {len(self.inputs)} inputs. "
                "Pass x[..., model.inputs]."
            )
        return self(x.to(self.input_mean.device)).to(x)

    @property
    def coefficients(self) -> Tensor:
        """(n_targets, n_inputs): the change in each target per unit of each input."""
        return self.target_scale[:, None] * self.layer.weight.detach() / self.input_scale

    @property
    def intercept(self) -> Tensor:
        """(n_targets,), such that y = x @ coefficients.T + intercept."""
        return self.target_mean - self.coefficients @ self.input_mean
