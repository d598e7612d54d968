"""The record of one scan's maps, which plots, reports and files share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.cautions import CestWarning
from cestlearn.core.errors import InputError
from cestlearn.core.map_names import amplitude_names, headline_names
from cestlearn.core.scan import Grid, ParameterMaps, Spectra, regions_of
from cestlearn.core.status import Status
from cestlearn.core.tensors import quantiles_of
from cestlearn.evaluation.image_quality import mean_and_sd
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.regions import WHOLE_MASK, Estimate, RegionResult, RegionSummary, ratio
from cestlearn.physics.signal_model import SignalModel

STATUS, B1_MAP = "status", "b1_map"
EXCHANGE = ("_fraction", "_exchange_rate")
"""The endings of the maps that a fit of exchange is made for."""
_VOXELS_PER_BATCH = 8192


@dataclass(frozen=True, eq=False, repr=False)
class ScanMaps:
    """The fitted or predicted maps of one scan. Tensors have one row per voxel of the mask."""

    subject: str
    grid: Grid
    parameters: ParameterMaps
    """The model's parameters, and the B0 shift if it is known."""
    pools: SignalModel | None = None
    """The table that was fitted. Predicted maps have none."""
    goodness: ParameterMaps | None = None
    """The fit's `residual` and `r_squared`."""
    standard_errors: ParameterMaps | None = None
    contrasts: ParameterMaps | None = None
    clusters: ParameterMaps | None = None
    trust: ParameterMaps | None = None
    """A prediction's standard deviations, outlier score and outlier flag."""
    corrected: Spectra | None = None
    """The spectra that were fitted. Maps from a folder have them only if they were saved."""
    unsmoothed: Spectra | None = None
    """The corrected spectra before any PCA and resampling, from which regions are estimated."""
    t1_s: Tensor | None = None
    """The T1 map that AREX was made with."""
    b1_map: Tensor | None = None
    """The relative B1, if WASABI has mapped it."""
    difference_spectra: Tensor | None = None
    """The Lorentzian difference at each offset of `corrected`."""
    labels: Tensor | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)
    quality: Quality | None = None
    """What the scan's report shows of its frames. Maps from a folder have none."""
    steps: Sequence[str] = ()
    """What was done, in words for the report."""
    cautions: Sequence[CestWarning] = ()
    shares_voxels: bool = False
    """Whether the fit method shares widths and centres between voxels."""
    stored_summaries: Sequence[RegionSummary] = ()
    """The rows of `regions.csv`, if the maps come from a folder that has them."""
    stored_results: Mapping[str, RegionResult] = field(default_factory=dict)
    """Those rows' estimates, with the folder's region spectra."""
    own_estimates: Mapping[str, Mapping[str, Estimate]] = field(default_factory=dict)
    """Estimates by region and map, from a fit that has made its own."""
    width_errors: Mapping[str, float] = field(default_factory=dict)
    """The standard error, by map, that widths measured on this scan add to every region's."""
    model_spectra: Tensor | None = None
    """The fitted spectra (n_voxels, n_offsets), if the model's formula cannot give them."""
    stored_m0: Tensor | None = None
    config: dict[str, Any] = field(default_factory=dict)
    """The files and settings that made the maps, as `config.yaml` holds them."""

    @property
    def time_points(self) -> tuple[Self, ...]:
        """The maps of each time point. Those of a single scan are their own only time point."""
        return (self,)

    @cached_property
    def by_name(self) -> dict[str, Tensor]:
        """Every map (n_voxels,) by its name. The status is `parameters.status`."""
        groups = (self.parameters, *self.derived)
        maps = {name: values for group in groups for name, values in group.by_name.items()}
        return maps if self.b1_map is None else maps | {B1_MAP: self.b1_map}

    @cached_property
    def measured(self) -> dict[str, Tensor]:
        """The maps that regions have values for: all but the clusters, and a B1 map if given."""
        maps = {name: values for name, values in self.by_name.items() if name != "clusters"}
        b1_map = maps.get(B1_MAP, self.quality.maps.get(B1_MAP) if self.quality else None)
        if b1_map is not None:
            maps[B1_MAP] = b1_map.float().masked_fill(~self.parameters.usable, torch.nan)
        return maps

    @property
    def derived(self) -> list[ParameterMaps]:
        """The groups of maps besides the parameters."""
        groups = (self.contrasts, self.goodness, self.standard_errors, self.trust, self.clusters)
        return [group for group in groups if group]

    def volume(self, name: str) -> Tensor:
        """Return a map, or the status, on the image's grid (x, y, z)."""
        if name == STATUS:
            return self.grid.to_volume(self.parameters.status, fill=int(Status.OUTSIDE_MASK))
        return self.grid.to_volume(self.by_name[name].float())

    @property
    def spectra(self) -> Spectra:
        """The corrected spectra, or an error that says why there are none."""
        if self.corrected is None:
            raise InputError(
                "these maps have no spectra. A prediction makes no corrected spectra, and a fit's "
                "folder has them only if it was written with `save_spectra=True`."
            )
        return self.corrected

    @property
    def fitted(self) -> Tensor:
        """The model's spectra (n_voxels, n_offsets) at the offsets of the corrected ones."""
        if self.model_spectra is not None:
            return self.model_spectra
        offsets_ppm, table = self.spectra.offsets_ppm.float(), self.pools
        assert table is not None
        batches = self.parameters.select(tuple(table.parameters)).values.split(_VOXELS_PER_BATCH)
        return torch.cat([table.spectrum(batch, offsets_ppm) for batch in batches])

    @property
    def m0(self) -> Tensor | None:
        """The unsaturated image (x, y, z) over the whole field of view. Old folders have none."""
        return self.quality.backdrop if self.quality else self.stored_m0

    @property
    def study_columns(self) -> dict[str, str]:
        """The subjects table's own cells for this scan, such as its `group`."""
        return {}

    @cached_property
    def region_voxels(self) -> dict[str, Tensor]:
        """Which voxels (n_voxels,) lie in the whole mask, and in each labelled region."""
        everywhere = torch.ones_like(self.parameters.status, dtype=torch.bool)
        return {WHOLE_MASK: everywhere, **regions_of(self.labels, self.label_names)}

    @property
    def region_results(self) -> Mapping[str, RegionResult]:
        """Each region's estimates and mean spectrum. `Maps` compute them if none are stored."""
        return self.stored_results

    @cached_property
    def voxel_summaries(self) -> list[RegionSummary]:
        """The statistics of each map's voxels in each region, which need no fit."""
        if self.stored_summaries:
            return list(self.stored_summaries)
        return list(_summarise_regions(self.subject, self.measured, self.region_voxels))

    @property
    def region_summaries(self) -> list[RegionSummary]:
        """The rows of `regions.csv`."""
        rows, results = [], self.region_results
        for row in self.voxel_summaries:
            known = results[row.region].estimates if row.region in results else {}
            value, se, detected = known.get(row.map, Estimate())
            rows.append(replace(row, estimate=value, estimate_se=se, detected=detected))
        return rows

    @property
    def headline_names(self) -> tuple[str, ...]:
        """The maps that a summary shows. Without pools, the contrasts are among them."""
        has_pools = not self.pools or self.pools.parameters
        exchange = (name for name in self.parameters.names if name.endswith(EXCHANGE))
        own = tuple(dict.fromkeys((*headline_names(self.parameters.names), *exchange)))
        return own if has_pools else tuple(dict.fromkeys((*self.quoted_names, *own)))

    @property
    def quoted_names(self) -> tuple[str, ...]:
        """The maps that reports quote by region: pools, contrasts at one offset and WASABI's B1."""
        others = (n for n in self.by_name if n.endswith((*EXCHANGE, "ppm")) or n == B1_MAP)
        return (*amplitude_names(self.parameters.names), *others) or self.parameters.names


def _summarise_regions(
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
