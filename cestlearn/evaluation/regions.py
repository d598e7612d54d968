"""The records of regions: statistics of their voxels, values to quote, and mean spectra."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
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
    """The coefficient of variation: `sd` over the magnitude of `mean`."""
    estimate: float = math.nan
    """The value to quote for the region. Unlike `mean`, noise does not raise it."""
    estimate_se: float = math.nan
    detected: str | None = None
    """For a fitted pool's amplitude, "yes" or "no": whether it stands out from the noise."""


class Estimate(NamedTuple):
    """A map's value in one region, with its standard error, as `RegionSummary` has them."""

    value: float = math.nan
    se: float = math.nan
    detected: str | None = None


@dataclass(frozen=True, eq=False)
class Curves:
    """A fitted Z-spectrum and what each pool takes from it, all (n_offsets,)."""

    offsets_ppm: NDArray
    fit: NDArray
    pools: Mapping[str, NDArray]


@dataclass(frozen=True, eq=False)
class RegionSpectrum:
    """A region's rows of `region_spectra.csv`: its voxels' corrected spectra, and their fit."""

    mean: NDArray
    sd: NDArray
    curves: Curves
    """The fit at the measured offsets. It is NaN where the model says nothing."""
    smooth: Curves
    """The fit for drawing, at many offsets if the model is at hand."""


@dataclass(frozen=True, eq=False)
class RegionResult:
    """What is known of one region of one scan."""

    n_voxels: int
    """The number of its voxels that have values."""
    estimates: Mapping[str, Estimate]
    spectrum: RegionSpectrum | None = None


def summarise_regions(
    subject: str, maps: Mapping[str, Tensor], regions: Mapping[str, Tensor]
) -> Iterator[RegionSummary]:
    """Summarise each map (n_voxels,) in each region, which is a mask (n_voxels,)."""
    voxels = {region: np.flatnonzero(inside.numpy()) for region, inside in regions.items()}
    columns = {name: np.ascontiguousarray(values.numpy()) for name, values in maps.items()}
    for region, rows in voxels.items():
        for name, everywhere in columns.items():
            values = torch.from_numpy(everywhere.take(rows))
            count, (median,) = (
                np.count_nonzero(np.isfinite(values.numpy())),
                quantiles_of(values, [0.5]),
            )
            mean, sd = mean_and_sd(values)
            cov = ratio(sd, abs(mean))
            yield RegionSummary(subject, region, name, int(count), mean, sd, median, cov)


def results_of(
    summaries: Iterable[RegionSummary], spectra: Mapping[str, RegionSpectrum]
) -> dict[str, RegionResult]:
    """Gather one scan's rows of `regions.csv`, and its spectra, by region."""
    by_region: dict[str, list[RegionSummary]] = {}
    for row in summaries:
        by_region.setdefault(row.region, []).append(row)
    return {
        region: RegionResult(
            max(row.n_voxels for row in rows),
            {row.map: Estimate(row.estimate, row.estimate_se, row.detected) for row in rows},
            spectra.get(region),
        )
        for region, rows in by_region.items()
    }
