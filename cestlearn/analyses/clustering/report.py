"""The report of `analysis=clustering`."""

import math
from collections.abc import Sequence
from pathlib import Path

from cestlearn.analyses.clustering.figures import measures_over_k, measures_over_ratios
from cestlearn.analyses.clustering.records import MEASURES, ClusteringTrial, sweep_means
from cestlearn.analyses.shared import Page
from cestlearn.core.errors import listed
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.tables import Table
from cestlearn.settings.analyses import ClusteringSweep


def write_clustering_report(path: Path, page: Page, trials: Sequence[ClusteringTrial]) -> None:
    """Write the page of both sweeps: over K, and over R_S and R_N."""
    sections = [
        Section(
            "K",
            "The values are means over subjects, for the Lorentzian difference of the clusters' "
            "mean spectra. The structural similarity (SSIM) and the peak signal-to-noise ratio "
            "(PSNR) compare the fitted water line with the data, inside the mask and at the "
            "fitted offsets.",
            sweep_table(trials, "k"),
            [embed(measures_over_k(sweep_means(trials, "k")))],
        ),
        Section(
            "R_S and R_N",
            "Larger values allow more clusters. A cluster is not split further once it meets the "
            "rule of either R_S or R_N.",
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


def sweep_sentences(analysis: ClusteringSweep) -> list[str]:
    """Describe the analysis for the methods paragraph."""
    k, r_s, r_n = (
        listed([f"{v:g}" for v in one]) for one in (analysis.k, analysis.r_s, analysis.r_n)
    )
    return [
        "Water and a baseline were fitted to the mean spectrum of each cluster of KALE [@kale], "
        f"for K = {k}, and for every pair of R_S = {r_s} with R_N = {r_n}.",
        "The fits were compared with the data by their structural similarity (SSIM) and their peak "
        "signal-to-noise ratio (PSNR).",
    ]
