"""The measurements that compare learned models, beyond their errors by region."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cestlearn.evaluation.curves import STANDARDISED
from cestlearn.evaluation.metrics import Score, standardised_error, whole_mask
from cestlearn.evaluation.splits import Split
from cestlearn.evaluation.trials import paired_t_test

BASELINE = "linear"
NO_DISTURBANCE = "none"


@dataclass(frozen=True)
class Timing:
    """A row of `timing.csv`."""

    model: str
    fold: str
    n_inputs: int
    training_s: float
    prediction_s: float
    """For 100,000 voxels, without their uncertainty."""


@dataclass(frozen=True)
class Robustness:
    """A row of `robustness.csv`."""

    model: str
    subject: str
    split: Split
    disturbance: str
    level: float
    error: float
    """Standardised, against the fit of the undisturbed scan."""
    flagged: float


@dataclass(frozen=True)
class Difference:
    """A row of `paired_tests.csv`: a model's error minus the baseline's, over subjects."""

    model: str
    baseline: str
    split: Split
    target: str
    n_subjects: int
    n_better: int
    mean_difference: float
    p_value: float


def paired_differences(scores: Sequence[Score], targets: Sequence[str]) -> Iterator[Difference]:
    """Every model against the baseline, in the paper's measure and in the standardised error."""
    groups: dict[tuple[Split, str], dict[str, list[Score]]] = {}
    for entry in whole_mask(scores):
        groups.setdefault((entry.split, entry.model), {}).setdefault(entry.subject, []).append(
            entry
        )

    def error(own: list[Score], target: str) -> float:
        if target == STANDARDISED:
            return standardised_error(own, targets)
        return next(entry.error for entry in own if entry.target == target)

    for (split, model), subjects in groups.items():
        baseline = groups[split, BASELINE]
        for target in (STANDARDISED, *targets) if model != BASELINE else ():
            gaps = [error(own, target) - error(baseline[s], target) for s, own in subjects.items()]
            if gaps := [gap for gap in gaps if math.isfinite(gap)]:
                counts = (len(gaps), sum(gap < 0 for gap in gaps))
                outcome = (statistics.fmean(gaps), paired_t_test(gaps))
                yield Difference(model, BASELINE, split, target, *counts, *outcome)
