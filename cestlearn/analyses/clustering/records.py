"""The measurements of KALE's clustering."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cestlearn.evaluation.summaries import finite_means, table_of

MEASURES = {
    "n_clusters": ("clusters", ".0f"),
    "seconds": ("time (s)", ".3f"),
    "ssim": ("SSIM", ".4f"),
    "psnr": ("PSNR (dB)", ".2f"),
}
"""Each measure's label and number format."""


@dataclass(frozen=True)
class ClusteringTrial:
    """A row of `clustering.csv`: one subject's groupwise fit at one K, R_S and R_N."""

    subject: str
    sweep: str
    k: int
    r_s: float | None
    r_n: float | None
    n_clusters: int
    seconds: float
    ssim: float
    psnr: float


def sweep_means(trials: Sequence[ClusteringTrial], sweep: str) -> pd.DataFrame:
    """Average the `MEASURES` over subjects, by ascending K, R_S and R_N. A default is NaN."""
    table = table_of((trial for trial in trials if trial.sweep == sweep), ClusteringTrial)
    return finite_means(table, ["k", "r_s", "r_n"])[list(MEASURES)].sort_index()
