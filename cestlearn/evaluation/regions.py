"""Statistics of maps by region."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.tensors import quantiles_of
from cestlearn.evaluation.image_quality import mean_and_sd, ratio


@dataclass(frozen=True)
class RegionSummary:
    """A row of `regions.csv`: the statistics of one map's finite values in one region."""

    subject: str
    region: str
    map: str
    n_voxels: int
    mean: float
    sd: float
    median: float
    cov: float


def summarise_regions(
    subject: str, maps: Mapping[str, Tensor], regions: Mapping[str, Tensor]
) -> Iterator[RegionSummary]:
    """Summarise each map (n_voxels,) in each region, which is a mask (n_voxels,)."""
    voxels = {region: np.flatnonzero(inside.numpy()) for region, inside in regions.items()}
    columns = {name: np.ascontiguousarray(values.numpy()) for name, values in maps.items()}
    for region, rows in voxels.items():
        for name, everywhere in columns.items():
            values = torch.from_numpy(everywhere[rows])
            count, (median,) = int(np.isfinite(values.numpy()).sum()), quantiles_of(values, [0.5])
            mean, sd = mean_and_sd(values)
            cov = ratio(sd, abs(mean))
            yield RegionSummary(subject, region, name, count, mean, sd, median, cov)
