"""Errors of predicted maps, by subject, target and region."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cestlearn.core.map_names import is_position
from cestlearn.core.scan import Grid, ParameterMaps
from cestlearn.evaluation.error_measures import nrmse
from cestlearn.evaluation.regions import WHOLE_MASK
from cestlearn.evaluation.splits import Split

INTERVAL_LEVEL = 0.9
INTERVAL_SDS = statistics.NormalDist().inv_cdf((1 + INTERVAL_LEVEL) / 2)
OUTLIER, OUTLIER_SCORE = "outlier", "outlier_score"
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Prediction:
    """The maps that one model gives for one subject."""

    model: str
    n_inputs: int
    maps: ParameterMaps
    trust: ParameterMaps | None = None
    """The standard deviations and outlier maps, as `trust_names` lists them."""
    left_out: frozenset[str] = frozenset()
    """The targets that the model is blind to. They are scored, but neither written nor drawn."""

    def leaving_out(self, names: Iterable[str]) -> "Prediction":
        """Return a copy that leaves out these targets too."""
        return replace(self, left_out=self.left_out.union(names))

    def given(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the `names` of the targets that are not left out."""
        return tuple(name for name in names if name not in self.left_out)

    @property
    def shown(self) -> ParameterMaps:
        """The maps to draw, which are NaN for the targets that are left out."""
        return self.blanked(self.maps)

    def blanked(self, maps: ParameterMaps) -> ParameterMaps:
        """Return `maps` with NaN in every map that belongs to a target that is left out."""
        if not self.left_out:
            return maps
        blank = torch.tensor([name.removesuffix("_sd") in self.left_out for name in maps.names])
        return ParameterMaps(maps.names, maps.values.masked_fill(blank, math.nan), maps.status)


@dataclass(frozen=True, eq=False)
class Comparison:
    """One subject's predictions, beside what they should have been."""

    subject: str
    split: Split
    grid: Grid
    regions: dict[str, Tensor]
    references: dict[str, ParameterMaps]
    """The conventional "fit", and for a simulated subject the "truth"."""
    predictions: tuple[Prediction, ...]
    target_scale: Tensor | None = None
    """Each target's standard deviation in training."""


@dataclass(frozen=True)
class Score:
    """A row of `metrics.csv`: one map's errors against one reference, in one region."""

    model: str
    n_inputs: int
    subject: str
    target: str
    against: str
    region: str
    rmse: float
    nrmse: float
    """RMSE over the reference's mean. NaN for centres and shifts, whose zero is arbitrary."""
    bias: float
    r_squared: float
    n_voxels: int
    split: Split
    standardised: float = math.nan
    """RMSE over the target's standard deviation in training."""
    coverage: float = math.nan
    """The share of voxels whose 90% interval holds the reference."""
    flagged: float = math.nan
    """The share of voxels that lie outside the training data."""

    @property
    def error(self) -> float:
        """The measure of Glang et al.: RMSE in ppm for centres and shifts, and else NRMSE."""
        return self.rmse if is_position(self.target) else self.nrmse


def sd_names(targets: Sequence[str]) -> tuple[str, ...]:
    """Name the maps of the targets' standard deviations."""
    return tuple(f"{name}_sd" for name in targets)


def trust_names(targets: Sequence[str]) -> tuple[str, ...]:
    """Name the maps that say how far a prediction of `targets` can be trusted."""
    return (*sd_names(targets), OUTLIER_SCORE, OUTLIER)


def score(comparison: Comparison) -> Iterator[Score]:
    """Score every prediction against every reference, over the voxels where both have values."""
    regions = {WHOLE_MASK: torch.tensor(True), **comparison.regions}
    for prediction in comparison.predictions:
        for against, reference in comparison.references.items():
            for region, inside in regions.items():
                voxels = inside & reference.usable & prediction.maps.usable
                if voxels.any():
                    yield from _scores(comparison, prediction, against, region, voxels)


def _scores(
    comparison: Comparison, prediction: Prediction, against: str, region: str, voxels: Tensor
) -> Iterator[Score]:
    names, trust = comparison.references[against].names, prediction.trust
    rows = voxels.nonzero()[:, 0]
    expected = comparison.references[against].values.index_select(0, rows).double()
    difference = prediction.maps.select(names).values.index_select(0, rows) - expected
    scale = comparison.target_scale
    coverage, flagged = torch.full((len(names),), math.nan), math.nan
    if trust is not None:
        own = ParameterMaps(trust.names, trust.values.index_select(0, rows), trust.status[rows])
        sd = own.select(sd_names(names)).values
        covered = difference.abs() <= INTERVAL_SDS * sd + _ROUNDING * expected.abs()
        coverage = covered.float().masked_fill(sd.isnan(), math.nan).nanmean(dim=0)
        flagged = float(own[OUTLIER].nanmean())
    means, biases = expected.mean(dim=0), difference.mean(dim=0).tolist()
    variances = (expected - means).square().mean(dim=0).tolist()
    errors = difference.square().mean(dim=0).sqrt().tolist()
    for column, (target, rmse, variance) in enumerate(zip(names, errors, variances, strict=True)):
        yield Score(
            prediction.model,
            prediction.n_inputs,
            comparison.subject,
            target,
            against,
            region,
            rmse=rmse,
            nrmse=math.nan if is_position(target) else nrmse(rmse, float(means[column])),
            bias=biases[column],
            r_squared=1 - rmse**2 / variance if variance else math.nan,
            n_voxels=len(rows),
            split=comparison.split,
            standardised=math.nan if scale is None else rmse / float(scale[column]),
            coverage=float(coverage[column]),
            flagged=flagged,
        )


def mean_over(scores: Sequence[Score], target: str, measure: str = "error") -> float:
    """Average one measure of one target, with each score weighing the same."""
    values = [getattr(entry, measure) for entry in scores if entry.target == target]
    return statistics.fmean(values) if values else math.nan


def whole_mask(scores: Sequence[Score], against: str = "fit") -> list[Score]:
    """Keep the scores over the whole mask against one reference."""
    return [entry for entry in scores if (entry.against, entry.region) == (against, WHOLE_MASK)]


def flagged_share(trust: ParameterMaps) -> float:
    """Return the share of the voxels with values that lie outside the training data."""
    return float(trust[OUTLIER].nanmean())
