"""The report of `analysis=clustering`."""

import math
from collections.abc import Sequence
from pathlib import Path

from cestlearn.analyses.clustering.figures import measures_over_k, measures_over_ratios
from cestlearn.analyses.clustering.records import MEASURES, ClusteringTrial, sweep_means
from cestlearn.analyses.shared import Page
from cestlearn.report.page import Section, embed
from cestlearn.report.tables import Table


def write_clustering_report(path: Path, page: Page, trials: Sequence[ClusteringTrial]) -> None:
    """Write the page of both sweeps: over K, and over R_S and R_N."""
    sections = [
        Section(
            "K",
            "Means over subjects, for the groupwise Lorentzian difference. SSIM and PSNR compare "
            "its water fit with the data inside the mask, at the offsets that it fits.",
            sweep_table(trials, "k"),
            [embed(measures_over_k(sweep_means(trials, "k")))],
        ),
        Section(
            "R_S and R_N",
            "Larger values allow more clusters. The rule that is met first stops a cluster.",
            images=[embed(measures_over_ratios(sweep_means(trials, "ratios")))],
        ),
        Section("R_S and R_N as a table", table=sweep_table(trials, "ratios"), folded=True),
    ]
    page.write(path, sections)


def sweep_table(trials: Sequence[ClusteringTrial], sweep: str) -> Table:
    """Tabulate the means over subjects of the sweep "k" or "ratios"."""
    labels, styles = zip(*MEASURES.values(), strict=True)
    return [["K", "R_S", "R_N", *labels]] + [
        [*("default" if math.isnan(v) else f"{v:g}" for v in setting), *map(format, means, styles)]
        for setting, *means in sweep_means(trials, sweep).itertuples()
    ]
