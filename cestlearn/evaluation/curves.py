"""Held-out error against the number of inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cestlearn.core.scan import is_position
from cestlearn.evaluation.splits import Split

STANDARDISED = "standardised"


@dataclass(frozen=True, eq=False)
class Curve:
    """One method's errors on one subject."""

    method: str
    subject: str
    split: Split
    sizes: Sequence[int]
    names: tuple[str, ...]
    """The targets, then `STANDARDISED`."""
    squared_errors: Tensor
    """(n_draws, n_sizes, n_names). Only random subsets have several draws."""
    mean: Tensor
    """Of each reference. It is 1 for `STANDARDISED`."""
    n_voxels: int

    def joined(self, other: Self) -> Self:
        """With another held-out block of the same subject."""
        count = self.n_voxels + other.n_voxels
        squared = self.squared_errors.lerp(other.squared_errors, other.n_voxels / count)
        mean = self.mean.lerp(other.mean, other.n_voxels / count)
        return replace(self, squared_errors=squared, mean=mean, n_voxels=count)

    def rmse(self, name: str) -> Tensor:
        return self.squared_errors[..., self.names.index(name)].sqrt()

    def error(self, name: str) -> Tensor:
        """The paper's measure: RMSE in ppm for positions, and NRMSE for the rest."""
        mean = abs(float(self.mean[self.names.index(name)]))
        return self.rmse(name) / (1 if is_position(name) else mean or torch.nan)


def mean_error(curves: Sequence[Curve], name: str) -> Tensor:
    """(n_draws, n_sizes), with each subject weighing the same."""
    return torch.stack([curve.error(name) for curve in curves]).mean(dim=0)


def by_split(curves: Sequence[Curve]) -> dict[Split, dict[str, list[Curve]]]:
    """For each split and method, the curves of its subjects."""
    grouped: dict[Split, dict[str, list[Curve]]] = {}
    for curve in curves:
        grouped.setdefault(curve.split, {}).setdefault(curve.method, []).append(curve)
    return grouped
