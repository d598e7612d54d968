"""The measurements that compare fitting methods, and paired tests over subjects."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import scipy

MEASURES = (
    "seconds",
    "iterations",
    "r_squared",
    "nrmse",
    "contrast_kept",
    "contrast",
    "cov",
    "cnr",
)


@dataclass(frozen=True)
class Trial:
    """A row of `methods.csv`: one map of one subject, by one method at one noise level."""

    subject: str
    noise_kind: str
    added_noise: float
    method: str
    map: str
    seconds: float
    """Like the next three, this describes the whole fit that gave the map."""
    iterations: float
    r_squared: float
    n_clusters: int | None
    n_voxels: int
    nrmse: float
    """Like the next, it needs a simulated truth."""
    contrast_kept: float
    contrast: float
    cov: float
    cnr: float


@dataclass(frozen=True)
class ClusteringTrial:
    """A row of `clustering.csv`."""

    subject: str
    sweep: str
    k: int
    r_s: float | None
    r_n: float | None
    n_clusters: int
    seconds: float
    ssim: float
    psnr: float


@dataclass(frozen=True)
class PairedTest:
    """A row of `paired_tests.csv`."""

    noise_kind: str
    added_noise: float
    map: str
    measure: str
    method: str
    baseline: str
    n_subjects: int
    mean_difference: float
    p_value: float


def paired_t_test(differences: Sequence[float]) -> float:
    """The two-sided p value, or NaN where the differences do not vary."""
    if len(differences) < 2 or not (sd := statistics.stdev(differences)):
        return math.nan
    t = statistics.fmean(differences) / sd * math.sqrt(len(differences))
    return float(2 * scipy.stats.t.sf(abs(t), len(differences) - 1))


def paired_tests(trials: Sequence[Trial], baseline: str) -> Iterator[PairedTest]:
    """Every other method against `baseline`, over the subjects that have both values."""
    groups: dict[tuple[str, float, str, str], dict[str, Trial]] = {}
    for trial in trials:
        key = (trial.noise_kind, trial.added_noise, trial.map, trial.method)
        groups.setdefault(key, {})[trial.subject] = trial
    for (kind, noise, name, method), own in groups.items():
        others = groups[kind, noise, name, baseline]
        for measure in MEASURES if method != baseline else ():
            gaps = [getattr(own[s], measure) - getattr(others[s], measure) for s in own]
            if gaps := [gap for gap in gaps if math.isfinite(gap)]:
                outcome = (len(gaps), statistics.fmean(gaps), paired_t_test(gaps))
                yield PairedTest(kind, noise, name, measure, method, baseline, *outcome)


def finite_mean(values: Sequence[float]) -> float:
    finite = [value for value in values if math.isfinite(value)]
    return statistics.fmean(finite) if finite else math.nan
