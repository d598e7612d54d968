"""Errors of predicted maps, by subject, target and region."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cestlearn.core.scan import Grid, ParameterMaps, is_position
from cestlearn.evaluation.splits import Split

WHOLE_MASK = "all"
_MIN_R_SQUARED = 0.25


@dataclass(frozen=True, eq=False)
class Prediction:
    model: str
    n_inputs: int
    maps: ParameterMaps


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


@dataclass(frozen=True)
class Score:
    """A row of `metrics.csv`."""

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

    @property
    def error(self) -> float:
        """The paper's measure: RMSE in ppm for positions, and NRMSE for the rest."""
        return self.rmse if is_position(self.target) else self.nrmse


def score(comparison: Comparison) -> Iterator[Score]:
    """Every prediction against every reference, over the voxels where both have values."""
    regions = {WHOLE_MASK: torch.tensor(True), **comparison.regions}
    for prediction in comparison.predictions:
        for against, reference in comparison.references.items():
            for region, inside in regions.items():
                voxels = inside & reference.usable & prediction.maps.usable
                if not voxels.any():
                    continue
                expected = reference.values[voxels].double()
                difference = prediction.maps.select(reference.names).values[voxels] - expected
                columns = zip(reference.names, difference.T, expected.T, strict=True)
                for target, error, wanted in columns:
                    rmse, mean = float(error.square().mean().sqrt()), abs(float(wanted.mean()))
                    variance = float(wanted.var(correction=0))
                    yield Score(
                        prediction.model,
                        prediction.n_inputs,
                        comparison.subject,
                        target,
                        against,
                        region,
                        rmse=rmse,
                        nrmse=rmse / mean if mean and not is_position(target) else math.nan,
                        bias=float(error.mean()),
                        r_squared=1 - rmse**2 / variance if variance else math.nan,
                        n_voxels=len(wanted),
                        split=comparison.split,
                    )


def mean_over(scores: Sequence[Score], target: str, measure: str = "error") -> float:
    """The mean of one measure of one target, with each score weighing the same."""
    values = [getattr(entry, measure) for entry in scores if entry.target == target]
    return statistics.fmean(values) if values else math.nan


def unlearned_cautions(scores: Sequence[Score], targets: Sequence[str]) -> list[str]:
    """A model that predicts the mean everywhere has smooth maps and a harmless-looking NRMSE."""
    cautions = []
    whole = [s for s in scores if (s.against, s.region) == ("fit", WHOLE_MASK)]
    for model in dict.fromkeys(entry.model for entry in whole):
        own = [entry for entry in whole if entry.model == model]
        if weak := [t for t in targets if mean_over(own, t, "r_squared") < _MIN_R_SQUARED]:
            cautions.append(
                f"The {model} model explains under {_MIN_R_SQUARED:.0%} of the variance of the "
                f"fitted {', '.join(weak)}. Its maps of these say little more than their mean."
            )
    return cautions
