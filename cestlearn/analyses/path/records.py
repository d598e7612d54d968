"""Held-out error against the number of inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cestlearn.core.map_names import is_position
from cestlearn.evaluation.error_measures import nrmse
from cestlearn.evaluation.splits import Split


@dataclass(frozen=True, eq=False)
class Curve:
    """One selection method's errors on one subject, at each number of inputs."""

    method: str
    subject: str
    split: Split
    sizes: Sequence[int]
    names: tuple[str, ...]
    """The targets, then `STANDARDISED`."""
    squared_errors: Tensor
    """The mean squared errors (n_draws, n_sizes, n_names). Only random subsets have many draws."""
    mean: Tensor
    """The mean (n_names,) of each reference. It is 1 for `STANDARDISED`."""
    n_voxels: int

    def joined(self, other: Self) -> Self:
        """Pool this curve with that of another held-out block of the same subject."""
        count = self.n_voxels + other.n_voxels
        squared = self.squared_errors.lerp(other.squared_errors, other.n_voxels / count)
        mean = self.mean.lerp(other.mean, other.n_voxels / count)
        return replace(self, squared_errors=squared, mean=mean, n_voxels=count)

    def rmse(self, name: str) -> Tensor:
        """Return one target's RMSE (n_draws, n_sizes)."""
        return self.squared_errors[..., self.names.index(name)].sqrt()

    def error(self, name: str) -> Tensor:
        """Return the measure of Glang et al.: RMSE in ppm for centres and shifts, else NRMSE."""
        mean = float(self.mean[self.names.index(name)])
        return self.rmse(name) if is_position(name) else nrmse(self.rmse(name), mean)


def mean_error(curves: Sequence[Curve], name: str) -> Tensor:
    """Average one target's error (n_draws, n_sizes), with each subject weighing the same."""
    return torch.stack([curve.error(name) for curve in curves]).mean(dim=0)


def by_split(curves: Sequence[Curve]) -> dict[Split, dict[str, list[Curve]]]:
    """Group the subjects' curves by split, then by method."""
    grouped: dict[Split, dict[str, list[Curve]]] = {}
    for curve in curves:
        grouped.setdefault(curve.split, {}).setdefault(curve.method, []).append(curve)
    return grouped
