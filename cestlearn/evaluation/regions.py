"""The records of regions: statistics of their voxels, values to quote, and mean spectra."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from numpy.typing import NDArray

WHOLE_MASK = "all"
KNEE_PPM = 2.5
"""Curves are drawn densely up to about this offset, where their lines are narrow."""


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


def ratio(numerator: float, denominator: float) -> float:
    """Divide two numbers, with NaN for a denominator of 0."""
    return numerator / denominator if denominator else math.nan
