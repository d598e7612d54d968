"""Uncertainty and outliers, in the reports of experiments and of `predict`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from matplotlib.ticker import MaxNLocator

from cestlearn.core.scan import ParameterMaps, headline_names
from cestlearn.evaluation.metrics import OUTLIER_SCORE, Comparison, Score, sd_names, whole_mask
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.evaluation.trials import finite_mean
from cestlearn.models.card import ModelCard
from cestlearn.plot.figures import new_figure
from cestlearn.plot.slices import Slicer, title_of
from cestlearn.report.errors import error_table
from cestlearn.report.page import Section, embed
from cestlearn.report.scan_trust import MEANING, trust_style
from cestlearn.report.tables import Table, format_share

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def trust_sections(
    comparisons: Sequence[Comparison], scores: Sequence[Score], names: Sequence[str]
) -> Iterator[Section]:
    """The maps are of the first test subject, if there is one."""
    calibrated = [c for c in comparisons if any(p.trust for p in c.predictions)]
    if not calibrated:
        return
    yield Section(
        "Coverage of the 90% intervals",
        "The share of voxels whose interval holds the fit, as a mean over subjects.",
        error_table(scores, "fit", "coverage"),
    )
    images, text = [], f"The share of each mask that is flagged. {MEANING}"
    shown = min(calibrated, key=lambda comparison: comparison.split != Split.TEST)
    if shown.grid.is_image:
        trusts = {p.model: p.blanked(p.trust) for p in shown.predictions if p.trust}
        images = [embed(_trust_maps(Slicer(shown.grid), trusts, names))]
        text += f" The maps are of {shown.subject}."
    yield Section("Outside the training data", text, _flagged_table(scores), images)


def trust_sentences(scores: Sequence[Score], card: ModelCard) -> list[str]:
    names, sentences = headline_names(card.target_names), []
    own = [s for s in whole_mask(scores) if s.model == card.name and s.target in names]
    for split, label in SPLIT_NAMES.items():
        if group := [entry for entry in own if entry.split == split and entry.coverage >= 0]:
            sentences.append(
                f"{card.name} ({label}): the 90% intervals hold "
                f"{finite_mean([entry.coverage for entry in group]):.0%} of the voxels, and "
                f"{finite_mean([entry.flagged for entry in group]):.1%} of the mask is flagged as "
                "outside the training data."
            )
    return sentences


def _flagged_table(scores: Sequence[Score]) -> Table:
    shares = {(entry.subject, entry.model): entry.flagged for entry in whole_mask(scores)}
    subjects, models = (list(dict.fromkeys(keys)) for keys in zip(*shares, strict=True))
    rows = [
        [s, *(format_share(shares.get((s, m), torch.nan), 1) for m in models)] for s in subjects
    ]
    return [["subject", *models], *rows]


def _trust_maps(slicer: Slicer, trusts: dict[str, ParameterMaps], names: Sequence[str]) -> "Figure":
    """One row for each model. A column shares its colours."""
    columns = [*sd_names(names), OUTLIER_SCORE]
    figure = new_figure(1.9 * len(columns) + 0.4, 1.8 * slicer.aspect * len(trusts) + 1.3)
    panels = figure.subplots(len(trusts), len(columns), squeeze=False)
    for column, name in zip(panels.T, columns, strict=True):
        limits, colours = trust_style(name, torch.cat([trust[name] for trust in trusts.values()]))
        for axes, trust in zip(column, trusts.values(), strict=True):
            image = slicer.show(axes, trust[name], limits, colours)
        bar = figure.colorbar(image, ax=column[-1], location="bottom", shrink=0.85)
        bar.ax.tick_params(labelsize=8)
        bar.set_ticks(MaxNLocator(2))
        column[0].set_title(title_of(name), fontsize=9)
    for axes, label in zip(panels[:, 0], trusts, strict=True):
        axes.set_ylabel(label)
    return figure
