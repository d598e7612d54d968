"""Uncertainty and outliers, in the reports of experiments."""

from collections.abc import Iterator, Sequence

import torch
from matplotlib.figure import Figure

from cestlearn.core.map_names import headline_names
from cestlearn.evaluation.metrics import OUTLIER_SCORE, Comparison, Score, sd_names
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.evaluation.summaries import finite_means, pivot, score_table
from cestlearn.models.card import ModelCard
from cestlearn.plot.grid import map_grid
from cestlearn.plot.labels import title_of
from cestlearn.plot.panels import Scale
from cestlearn.plot.slices import Slicer, style_of
from cestlearn.report.errors import error_table
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.scan_trust import MEANING
from cestlearn.report.tables import format_share


def trust_sections(
    comparisons: Sequence[Comparison], scores: Sequence[Score], names: Sequence[str]
) -> Iterator[Section]:
    """Yield the intervals' coverage and the flagged shares, with a test subject's maps if any."""
    calibrated = [c for c in comparisons if any(p.trust for p in c.predictions)]
    if not calibrated:
        return
    yield Section(
        "Coverage of the 90% intervals",
        "Coverage is the share of voxels whose interval contains the fit's value. It should be "
        "about 90%. The values are means over subjects.",
        error_table(scores, measure="coverage"),
    )
    images, text = [], f"The share of each mask that is flagged. {MEANING}"
    shown = min(calibrated, key=lambda comparison: comparison.split != Split.TEST)
    if shown.grid.is_image:
        images = [embed(_trust_maps(shown, names))]
        text += f" The maps are of {shown.subject}."
    flagged = pivot(finite_means(score_table(scores), ["subject", "model"])["flagged"])
    table = [["subject", *next(iter(flagged.values()), ())]]
    table += [[name, *(format_share(v, 1) for v in row.values())] for name, row in flagged.items()]
    yield Section("Outside the training data", text, table, images)


def trust_sentences(scores: Sequence[Score], card: ModelCard) -> list[str]:
    """State the coverage and the flagged share of the card's model, for each split."""
    table = score_table(scores, headline_names(card.target_names)).dropna(subset="coverage")
    means = finite_means(table[table["model"] == card.name], ["split"])
    return [
        f"{card.name} ({label}): the 90% intervals contain the fit's value in "
        f"{means['coverage'][split]:.0%} of the voxels, and {means['flagged'][split]:.1%} of the "
        "mask is flagged as outside the training data."
        for split, label in SPLIT_NAMES.items()
        if split in means.index
    ]


def _trust_maps(comparison: Comparison, names: Sequence[str]) -> Figure:
    """Draw one row for each model. The maps of a column share their scale."""
    trusts = {p.model: p.blanked(p.trust) for p in comparison.predictions if p.trust}
    scales = {
        name: Scale(*style_of(name, torch.cat([trust[name] for trust in trusts.values()])))
        for name in (*sd_names(names), OUTLIER_SCORE)
    }
    slicer = Slicer(comparison.grid)
    rows = [[slicer.panel(t[name], scales[name]) for name in scales] for t in trusts.values()]
    return map_grid(rows, list(map(title_of, scales)), list(trusts))
