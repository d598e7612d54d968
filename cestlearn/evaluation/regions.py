"""Statistics of maps by region."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from torch import Tensor

from cestlearn.evaluation.image_quality import coefficient_of_variation, mean_and_sd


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
    for region, inside in regions.items():
        voxels = inside.nonzero()[:, 0]
        for name, everywhere in maps.items():
            values = everywhere[voxels]
            count, median = int(values.isfinite().sum()), float(values.nanquantile(0.5))
            cov = coefficient_of_variation(values)
            yield RegionSummary(subject, region, name, count, *mean_and_sd(values), median, cov)
