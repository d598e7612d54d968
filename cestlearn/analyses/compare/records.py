"""The measurements that compare learned models, beyond their errors by region."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cestlearn.core.map_names import is_position
from cestlearn.evaluation.error_measures import STANDARDISED
from cestlearn.evaluation.metrics import Score
from cestlearn.evaluation.paired_tests import PairedTest, paired_tests
from cestlearn.evaluation.splits import Split
from cestlearn.evaluation.summaries import in_groups, score_table, subject_errors

BASELINE = "linear"
NO_DISTURBANCE = "none"


@dataclass(frozen=True)
class Timing:
    """A row of `timing.csv`: the seconds that one model of one fold takes."""

    model: str
    fold: str
    n_inputs: int
    training_s: float
    prediction_s: float
    """The time to predict 100,000 voxels, without their uncertainty."""


@dataclass(frozen=True)
class Robustness:
    """A row of `robustness.csv`: one model on one subject's disturbed voxels."""

    model: str
    subject: str
    split: Split
    disturbance: str
    level: float
    error: float
    """The standardised error against the fit of the undisturbed scan."""
    flagged: float


def model_tests(scores: Sequence[Score], targets: Sequence[str]) -> list[PairedTest]:
    """Test every model against the linear one, in the standardised error and in each target's."""
    table, by = score_table(scores, targets), ["split", "model"]
    overall = subject_errors(table, by).assign(target=STANDARDISED, measure="rmse")
    table["measure"] = ["rmse" if is_position(target) else "nrmse" for target in table["target"]]
    errors = in_groups(pd.concat([overall, table[overall.columns]]), by)
    return list(paired_tests(errors.rename(columns={"error": "value"}), BASELINE))
