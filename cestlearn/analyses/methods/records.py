"""The measurements that compare fit methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from cestlearn.core.scan import Grid
from cestlearn.evaluation.paired_tests import PairedTest, paired_tests
from cestlearn.evaluation.summaries import finite_means, table_of

MEASURES = {
    "seconds": ("time (s)", ".3f"),
    "iterations": ("iterations", ".1f"),
    "r_squared": ("R²", ".4f"),
    "nrmse": ("NRMSE", ".1%"),
    "contrast_kept": ("contrast kept", ".0%"),
    "contrast": ("contrast", ".4f"),
    "cov": ("COV", ".3f"),
    "cnr": ("CNR", ".2f"),
}
"""Each measure's label and number format."""
OF_THE_FIT = ("seconds", "iterations", "r_squared")
"""The measures that describe the whole fit, and not one of its maps."""


@dataclass(frozen=True)
class Trial:
    """A row of `methods.csv`: one map of one subject, by one method at one noise level."""

    subject: str
    noise_kind: str
    added_noise: float
    method: str
    map: str
    seconds: float
    iterations: float
    r_squared: float
    n_clusters: int | None
    n_voxels: int
    nrmse: float
    """Like `contrast_kept`, it is NaN without a simulated truth."""
    contrast_kept: float
    contrast: float
    cov: float
    cnr: float


@dataclass(frozen=True, eq=False)
class Example:
    """One subject's maps (n_voxels,) for the report, by method and then by name."""

    subject: str
    grid: Grid
    lesion: Tensor | None
    maps: Mapping[str, Mapping[str, Tensor]]


Examples = dict[tuple[str, float], Example]
"""One example for each kind and level of added noise."""


def mean_measures(trials: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Average the `MEASURES` over subjects, and leave out those that no trial has."""
    return finite_means(trials, by)[list(MEASURES)].dropna(axis="columns", how="all")


def method_tests(trials: Sequence[Trial], baseline: str) -> list[PairedTest]:
    """Test every measure of every other method against the method `baseline`."""
    table = table_of(trials, Trial).rename(columns={"method": "model", "map": "target"})
    keys = ["subject", "noise_kind", "added_noise", "target", "model"]
    values = table.melt(keys, list(MEASURES), var_name="measure", ignore_index=False)
    return list(paired_tests(values.sort_index(kind="stable"), baseline))
