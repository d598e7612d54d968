"""The measurements that compare learned models, beyond their errors by region."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cestlearn.core.scan import amplitude_names
from cestlearn.evaluation.curves import STANDARDISED
from cestlearn.evaluation.image_quality import contrast_kept
from cestlearn.evaluation.metrics import Comparison, Score, standardised_error, whole_mask
from cestlearn.evaluation.splits import Split
from cestlearn.evaluation.trials import finite_mean, paired_t_test

BASELINE = "linear"
NO_DISTURBANCE = "none"
_LITTLE_CONTRAST = 0.6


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
class Sensitivity:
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
class KeptContrast:
    """A row of `lesions.csv`."""

    model: str
    subject: str
    lesion: str
    healthy: str
    target: str
    against: str
    contrast_kept: float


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


def kept_contrasts(
    comparison: Comparison, pairs: Sequence[tuple[str, str]]
) -> Iterator[KeptContrast]:
    """For those of the (lesion, healthy) `pairs` that the subject has."""
    for pair in pairs:
        if not set(pair) <= set(comparison.regions):
            continue
        voxels = [comparison.regions[region] for region in pair]
        for against, reference in comparison.references.items():
            for prediction in comparison.predictions:
                for name in amplitude_names(reference.names) or reference.names:
                    kept = contrast_kept(prediction.maps[name], reference[name], *voxels)
                    whose = (prediction.model, comparison.subject)
                    yield KeptContrast(*whose, *pair, name, against, kept)


def mean_contrasts(contrasts: Sequence[KeptContrast]) -> dict[tuple[str, ...], dict[str, float]]:
    """For each (lesion, healthy, target), each model's mean over subjects against the fit."""
    groups: dict[tuple[str, ...], dict[str, list[float]]] = {}
    for kept in contrasts:
        if kept.against == "fit":
            by_model = groups.setdefault((kept.lesion, kept.healthy, kept.target), {})
            by_model.setdefault(kept.model, []).append(kept.contrast_kept)
    return {key: {m: finite_mean(v) for m, v in own.items()} for key, own in groups.items()}


def lost_contrast_cautions(contrasts: Sequence[KeptContrast]) -> list[str]:
    cautions = []
    for (lesion, _, target), shares in mean_contrasts(contrasts).items():
        if poor := [f"{m} {share:.0%}" for m, share in shares.items() if share < _LITTLE_CONTRAST]:
            cautions.append(
                f"Little of the {target} contrast of {lesion} is kept: {', '.join(poor)}."
            )
    return cautions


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
