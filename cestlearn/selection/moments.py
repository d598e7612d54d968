"""The moments that linear models need. They add over subjects, so one pass serves every fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.tensors import as_float_tensor
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.threads import one_thread

_ROWS_PER_BATCH = 4096
_CONSTANT = 1e-6
"""A column that varies less than this share of its size holds only float32 rounding."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and the centred cross-products of the columns [inputs, targets], in float64."""

    n_inputs: int
    count: int
    mean: Tensor
    products: Tensor

    @classmethod
    def of(cls, x: Tensor | NDArray[Any], y: Tensor | NDArray[Any]) -> Self:
        """From the finite rows of inputs (n_voxels, n_inputs) and targets (n_voxels, n_targets).

        They may be on any device, and are never copied whole. The moments are on the CPU.
        """
        parts: list[Self] = []
        n_inputs = x.shape[1]
        # One buffer: a fresh one for each batch fragments the heap to the size of the input.
        buffer = torch.empty(_ROWS_PER_BATCH, n_inputs + y.shape[1], dtype=torch.float64)
        for start in range(0, len(x), _ROWS_PER_BATCH):
            rows = buffer[: len(x) - start]
            for columns, values in ((rows[:, :n_inputs], x), (rows[:, n_inputs:], y)):
                columns.copy_(as_float_tensor(values[start : start + len(rows)]).detach())
            if not (mean := rows.mean(dim=0)).isfinite().all():
                rows = rows[rows.isfinite().all(dim=1)]
                mean = rows.mean(dim=0)
            if len(rows):
                rows -= mean
                parts = [cls.pooled([*parts, cls(n_inputs, len(rows), mean, rows.T @ rows)])]
        if not parts:
            raise InputError(
                "no voxel has values for all inputs and targets. Use a larger mask, and look for "
                "a column that is NaN throughout."
            )
        return parts[0]

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """The moments of all the parts' voxels together."""
        means = torch.stack([part.mean for part in parts])
        counts = means.new_tensor([part.count for part in parts])
        mean = counts @ means / counts.sum()
        between = (means - mean).T @ (counts[:, None] * (means - mean))
        within = torch.stack([part.products for part in parts]).sum(dim=0)
        return cls(parts[0].n_inputs, int(counts.sum()), mean, within + between)

    def squared_errors(self, model: LinearProjection) -> Tensor:
        """The model's mean squared error on these voxels, for each target."""
        coefficients = self.mean.new_zeros(self.cross.shape)
        coefficients[:, model.inputs] = model.coefficients
        return self.squared_errors_of(coefficients, model.intercept)

    @one_thread()
    def squared_errors_of(self, coefficients: Tensor, intercept: Tensor) -> Tensor:
        """For `coefficients` (..., n_targets, n_inputs) and `intercept` (..., n_targets)."""
        n, covariance = self.n_inputs, self.products / self.count
        spread = ((coefficients @ covariance[:n, :n] - 2 * covariance[n:, :n]) * coefficients).sum(
            -1
        )
        bias = coefficients @ self.mean[:n] + intercept - self.target_mean
        return (spread + covariance.diagonal()[n:]).clamp_min(0) + bias**2

    @property
    def target_mean(self) -> Tensor:
        return self.mean[self.n_inputs :]

    @property
    def target_scale(self) -> Tensor:
        return self.scale[self.n_inputs :]

    @property
    def varies(self) -> Tensor:
        return self._deviation > _CONSTANT * self.mean.abs()

    @cached_property
    def scale(self) -> Tensor:
        """Each column's standard deviation, or 1 if it is constant."""
        return torch.where(self.varies, self._deviation, 1)

    @property
    def gram(self) -> Tensor:
        """X'X / n of the standardised inputs. Constant columns are zero."""
        return self._correlation[: self.n_inputs, : self.n_inputs]

    @property
    def cross(self) -> Tensor:
        """Y'X / n of the standardised data: (n_targets, n_inputs), like a layer's weight."""
        return self._correlation[self.n_inputs :, : self.n_inputs]

    @property
    def _deviation(self) -> Tensor:
        return (self.products.diagonal() / self.count).sqrt()

    @cached_property
    def _correlation(self) -> Tensor:
        weight = self.varies / self.scale
        return self.products / self.count * weight * weight[:, None]
