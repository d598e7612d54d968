"""The moments that linear models need. They add over subjects, so one pass serves every fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cestlearn.core.errors import InputError

_ROWS_PER_BATCH = 16384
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
    def of(cls, x: Tensor, y: Tensor) -> Self:
        """From finite inputs (n_voxels, n_inputs) and targets (n_voxels, n_targets)."""
        if len(x) == 0:
            raise InputError("no voxel is left to train on. Use a larger mask or more subjects.")
        parts = []
        for pair in zip(x.split(_ROWS_PER_BATCH), y.split(_ROWS_PER_BATCH), strict=True):
            rows = torch.cat(pair, dim=1).double()
            mean = rows.mean(dim=0)
            rows -= mean
            parts.append(cls(x.shape[1], len(rows), mean, rows.T @ rows))
        return cls.pooled(parts)

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """The moments of all the parts' voxels together."""
        means = torch.stack([part.mean for part in parts])
        counts = means.new_tensor([part.count for part in parts])
        mean = counts @ means / counts.sum()
        between = (means - mean).T @ (counts[:, None] * (means - mean))
        within = torch.stack([part.products for part in parts]).sum(dim=0)
        return cls(parts[0].n_inputs, int(counts.sum()), mean, within + between)

    @property
    def varies(self) -> Tensor:
        return self._deviation > _CONSTANT * self.mean.abs()

    @property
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

    @property
    def _correlation(self) -> Tensor:
        weight = self.varies / self.scale
        return self.products / self.count * weight * weight[:, None]
