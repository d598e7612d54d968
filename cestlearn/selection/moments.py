"""The moments that linear models need. They add over subjects, so one pass serves every fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.tensors import as_float_tensor
from cestlearn.core.threads import one_thread, run_tasks
from cestlearn.models.linear import LinearProjection

Rows = Tensor | NDArray[Any]
_ROWS_PER_BATCH, _MAX_THREADS = 2048, 8
_CONSTANT = 1e-6
"""A column that varies less than this share of its size holds only float32 rounding."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and the centred cross-products of the columns [inputs, targets], in float64."""

    n_inputs: int
    count: int
    mean: Tensor
    products: Tensor
    target_unit: Tensor | None = None
    """What standardises the targets, if not their own standard deviations."""

    @classmethod
    def of(cls, x: Rows, y: Rows) -> Self:
        """Sum the finite rows of inputs (n_voxels, n_inputs) and targets (n_voxels, n_targets).

        They may be on any device, and are never copied whole. The moments are on the CPU.
        """
        starts = range(0, len(x), _ROWS_PER_BATCH)
        n_shares = min(torch.get_num_threads(), len(starts), _MAX_THREADS)
        shares = [starts[first::n_shares] for first in range(n_shares)]
        # Threads with batches of their own never wait for each other, as those of BLAS would.
        with _thread_pools().limit(limits=1, user_api="blas"):
            summed = run_tasks(lambda share: cls._of_batches(x, y, share), shares)
        if not (parts := [part for part in summed if part]):
            raise InputError(
                "no voxel has values for all inputs and targets. Use a larger mask, and look for "
                "a column that is NaN throughout."
            )
        return cls.pooled(parts)

    @classmethod
    def _of_batches(cls, x: Rows, y: Rows, starts: range) -> Self | None:
        """Sum some batches in NumPy, which halves the work as the product is symmetric."""
        n_inputs, n_columns = x.shape[1], x.shape[1] + y.shape[1]
        # One buffer: a fresh one for each batch fragments the heap to the size of the input.
        buffer = np.empty((_ROWS_PER_BATCH, n_columns))
        origin, count = None, 0
        total, products = np.zeros(n_columns), np.zeros((n_columns, n_columns))
        for start in starts:
            rows = buffer[: len(x) - start]
            for columns, values in ((rows[:, :n_inputs], x), (rows[:, n_inputs:], y)):
                columns[:] = as_float_tensor(values[start : start + len(rows)]).numpy(force=True)
            if not (finite := np.isfinite(rows)).all():
                rows = rows[finite.all(axis=1)]
            if len(rows):
                # Near the mean, so that a large offset does not cancel the digits that vary.
                origin = rows.mean(axis=0) if origin is None else origin
                rows -= origin
                count += len(rows)
                total += np.ones(len(rows)) @ rows
                products += rows.T @ rows
        if origin is None:
            return None
        mean, products = origin + total / count, products - np.outer(total, total / count)
        return cls(n_inputs, count, torch.from_numpy(mean), torch.from_numpy(products))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Return the moments of all the parts' voxels together."""
        means = torch.stack([part.mean for part in parts])
        counts = means.new_tensor([part.count for part in parts])
        mean = counts @ means / counts.sum()
        between = (means - mean).T @ (counts[:, None] * (means - mean))
        within = torch.stack([part.products for part in parts]).sum(dim=0)
        return cls(parts[0].n_inputs, int(counts.sum()), mean, within + between)

    def weighing(self, count: int) -> Self:
        """Return the same distribution, with the weight of `count` voxels when it is pooled."""
        return replace(self, count=count, products=self.products * (count / self.count))

    def squared_errors(self, model: LinearProjection) -> Tensor:
        """Return the model's mean squared error (n_targets,) on these voxels."""
        coefficients = self.mean.new_zeros(self.cross.shape)
        coefficients[:, model.inputs] = model.coefficients
        return self.squared_errors_of(coefficients, model.intercept)

    @one_thread()
    def squared_errors_of(self, coefficients: Tensor, intercept: Tensor) -> Tensor:
        """Return the mean squared errors of `coefficients` (..., n_targets, n_inputs)."""
        n, covariance = self.n_inputs, self.products / self.count
        terms = (coefficients @ covariance[:n, :n] - 2 * covariance[n:, :n]) * coefficients
        bias = coefficients @ self.mean[:n] + intercept - self.target_mean
        return (terms.sum(dim=-1) + covariance.diagonal()[n:]).clamp_min(0) + bias**2

    @property
    def target_mean(self) -> Tensor:
        """The mean of each target."""
        return self.mean[self.n_inputs :]

    @property
    def target_scale(self) -> Tensor:
        """The `scale` of each target."""
        return self.scale[self.n_inputs :]

    @property
    def varies(self) -> Tensor:
        """Whether each column, of the inputs and then the targets, varies by more than rounding."""
        return self._deviation > _CONSTANT * self.mean.abs()

    @cached_property
    def scale(self) -> Tensor:
        """Each column's standard deviation, or 1 if it is constant, or the `target_unit`."""
        scale = torch.where(self.varies, self._deviation, 1)
        if self.target_unit is not None:
            scale[self.n_inputs :] = self.target_unit
        return scale

    @property
    def gram(self) -> Tensor:
        """X'X / n of the standardised inputs. Constant columns are zero."""
        return self._correlation[: self.n_inputs, : self.n_inputs]

    @property
    def cross(self) -> Tensor:
        """Y'X / n of the standardised data: (n_targets, n_inputs), like a layer's weight."""
        return self._correlation[self.n_inputs :, : self.n_inputs]

    @property
    def target_variance(self) -> Tensor:
        """The variance of each standardised target, which is 1 unless there is a `target_unit`."""
        return self._correlation.diagonal()[self.n_inputs :]

    @property
    def _deviation(self) -> Tensor:
        return (self.products.diagonal().clamp_min(0) / self.count).sqrt()

    @cached_property
    def _correlation(self) -> Tensor:
        weight = self.varies / self.scale
        return self.products / self.count * weight * weight[:, None]


def as_matrices(x: Any, y: Any) -> tuple[Any, Any]:
    """Return inputs and targets with one row for each voxel. One target may come as a vector."""
    y = y[:, None] if y.ndim == 1 else y
    if not (x.ndim == y.ndim == 2 and len(x) == len(y)):
        raise InputError(
            f"x has shape {tuple(x.shape)} and y {tuple(y.shape)}. Give matrices with one row for "
            "each voxel, as in image[mask]."
        )
    return x, y


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # `fit_spectra` must load without it.

    return ThreadpoolController()
