"""Paired t-tests over subjects, of each model or fit method against a baseline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from cestlearn.evaluation.splits import Split


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """A row of `paired_tests.csv`: one measure of one map, by `model` minus by `baseline`."""

    model: str
    baseline: str
    split: Split | None = None
    """Fit methods have none, as they are not trained."""
    noise_kind: str = "none"
    added_noise: float = 0.0
    target: str
    measure: str
    n_subjects: int
    n_lower: int
    """The subjects in whom the model's value is below the baseline's."""
    mean_difference: float
    p_value: float
    """Two-sided. It is NaN where the differences do not vary."""


def paired_tests(values: pd.DataFrame, baseline: str) -> Iterator[PairedTest]:
    """Test every other model against `baseline`, over the subjects that have both values.

    `values` has the columns `model`, `subject` and `value`. Its other columns are fields of
    `PairedTest`, and each combination of theirs gets its own test.
    """
    keys = [column for column in values.columns if column not in ("subject", "value")]
    is_baseline = values["model"] == baseline
    reference = values[is_baseline].drop(columns="model").rename(columns={"value": "baseline"})
    pairs = values[~is_baseline].merge(reference, how="left")
    pairs["difference"] = pairs["value"] - pairs["baseline"]
    for key, group in pairs.groupby(keys, sort=False)["difference"]:
        differences = np.ma.masked_invalid(group.to_numpy()).compressed()
        if not len(differences):
            continue
        mean = float(differences.mean())
        varies = np.ptp(differences) > 1e-12 * abs(mean)  # Less than that is rounding.
        yield PairedTest(
            **dict(zip(keys, key, strict=True)),  # type: ignore[arg-type]
            baseline=baseline,
            n_subjects=len(differences),
            n_lower=int((differences < 0).sum()),
            mean_difference=mean,
            p_value=float(scipy.stats.ttest_1samp(differences, 0).pvalue) if varies else math.nan,
        )
