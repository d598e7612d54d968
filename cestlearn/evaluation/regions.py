"""Statistics of maps by region."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.tensors import quantiles_of


@dataclass(frozen=True)
class RegionSummary:
    """A row of `regions.csv`."""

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
    voxels = {region: np.flatnonzero(inside.numpy()) for region, inside in regions.items()}
    columns = {name: np.ascontiguousarray(values.numpy()) for name, values in maps.items()}
    for region, rows in voxels.items():
        for name, everywhere in columns.items():
            values = everywhere[rows]
            values = values[np.isfinite(values)]
            mean = float(values.mean(dtype=float)) if len(values) else math.nan
            sd = float(values.std(ddof=1, dtype=float)) if len(values) > 1 else math.nan
            (median,) = quantiles_of(torch.from_numpy(values), [0.5])
            cov = sd / abs(mean) if mean else math.nan
            yield RegionSummary(subject, region, name, len(values), mean, sd, median, cov)
