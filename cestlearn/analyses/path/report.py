"""The report of `analysis=path`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cestlearn.core.protocol import Protocol
from cestlearn.core.scan import is_position
from cestlearn.evaluation.curves import STANDARDISED, Curve, by_split, mean_error
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import Comparison, Score, whole_mask
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.models.card import ModelCard
from cestlearn.models.sensitivity import MIN_SHARE
from cestlearn.plot import training as plots
from cestlearn.plot.comparisons import comparison_maps
from cestlearn.plot.figures import new_figure
from cestlearn.plot.labels import format_error, level_name, short_name
from cestlearn.plot.slices import Slicer
from cestlearn.report.errors import region_table
from cestlearn.report.experiment import drawn_names, method_facts
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import cohort_sections
from cestlearn.report.sensitivity import (
    MEANING,
    contrast_range,
    lesion_sections,
    lowest_sensitivity,
)
from cestlearn.report.tables import Table

_STYLES = {
    "random": ("0.45", "random subsets, mean ± SD"),
    "rowlasso": ("C1", "rowLASSO"),
    "exchange": ("C0", "exchange"),
    "rowlasso_all": ("C3", "rowLASSO for all targets"),
    "lasso": ("C2", "LASSO, inputs for each target"),
}


@dataclass(frozen=True, eq=False)
class PathReport:
    card: ModelCard
    driving: list[str]
    sizes: list[int]
    """Those for maps and tables."""
    curves: Sequence[Curve]
    retained: Mapping[str, Mapping[int, list[int]]]
    """By method and size, selected on all training subjects."""
    comparisons: Sequence[Comparison]
    """With the models "linear" and "<method> <size>"."""
    scores: Sequence[Score]
    responses: Sequence[Response]
    """Of every size, with the same labels."""
    contrasts: Sequence[KeptContrast]
    steps: list[str]
    cautions: list[str]
    qualities: Sequence[Quality]

    @property
    def title(self) -> str:
        return "Error against the number of inputs" + " (simulated data)" * self.card.simulated

    @property
    def notes(self) -> list[str]:
        return [f"{MEANING} The table has each model's lowest."] if self.responses else []


def write_path_report(path: Path, report: PathReport) -> None:
    names = drawn_names(report.card.target_names)
    text = (
        "Held-out NRMSE against the fit, as means over subjects. The standardised error is the RMS "
        f"over {', '.join(report.driving)}, each in standard deviations of the training data. The "
        "ratio of scan time counts the frames that normalise the scan, and no B1 maps."
    )
    sections = [Section("Summary", " ".join([text, *report.notes]), summary_table(report))]
    for split, by_method in by_split(report.curves).items():
        text = "Each fold selects afresh. The dashed line is the linear model with all inputs."
        figure = _error_curves(by_method, [*names, STANDARDISED])
        sections.append(Section(f"Errors ({SPLIT_NAMES[split]})", text, images=[embed(figure)]))
    if report.responses:
        text = f"{MEANING} Below the dotted line, a trained model leaves that pool's maps out."
        figure = _sensitivity_curves(report.responses)
        sections.append(Section("Sensitivity at each size", text, images=[embed(figure)]))
    shown = {prediction.model for prediction in report.comparisons[0].predictions}
    sections += lesion_sections([r for r in report.responses if r.model in shown], report.contrasts)
    for position, (method, retained) in enumerate(report.retained.items()):
        sections.append(
            Section(
                f"Inputs at each size: {_STYLES[method][1]}",
                "Selected on all training subjects. selections.csv lists them.",
                images=[embed(_retained_chart(report.card.protocol, retained))],
                folded=position > 1,
            )
        )
    text = "Errors against the fit. A lesion can vanish while the whole mask's error hardly moves."
    sections += [
        *_examples(report, names),
        Section("Subjects and regions", text, region_table(report.scores), folded=True),
        *cohort_sections(report.qualities),
        Section("Method", items=method_facts(report.card, report.steps)),
    ]
    write_page(path, report.title, report.cautions, sections)


def summary_table(report: PathReport) -> Table:
    names = drawn_names(report.card.target_names)
    header = ["subjects", "model", "size", "inputs", "time ratio", *map(short_name, names)]
    table = [[*header, STANDARDISED, "sensitivity", "contrast kept"]]
    every = list(range(len(report.card.protocol.inputs)))
    for split, by_method in by_split(report.curves).items():
        subjects = {c.subject for c in report.comparisons if c.split == split}
        contrasts = [kept for kept in report.contrasts if kept.subject in subjects]
        for method, curves in by_method.items():
            for size in curves[0].sizes if method == "linear" else report.sizes:
                inputs = every if method == "linear" else report.retained.get(method, {}).get(size)
                ratio = report.card.time_ratio(inputs) if inputs else None
                *errors, standardised = (
                    float(mean_error(curves, name)[:, curves[0].sizes.index(size)].mean())
                    for name in (*names, STANDARDISED)
                )
                row = [
                    SPLIT_NAMES[split],
                    method,
                    str(size),
                    str(len(inputs or range(size))),
                    f"{ratio:.2f}" if ratio else "",
                ]
                label = method if method == "linear" else f"{method} {size}"
                row += [*map(format_error, names, errors), f"{standardised:.3f}"]
                lowest = lowest_sensitivity(report.responses, label, split)
                table.append([*row, lowest, contrast_range(contrasts, label)])
    return table


def _error_curves(by_method: Mapping[str, Sequence[Curve]], names: Sequence[str]) -> Figure:
    n_rows = math.ceil(len(names) / 3)
    figure = new_figure(12, 3.1 * n_rows + 0.5)
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(n_rows, 3, position)
        axes.axhline(float(mean_error(by_method["linear"], name)), color="k", ls="--", lw=0.8)
        for method, (colour, label) in _STYLES.items():
            if method in by_method:
                draws, sizes = mean_error(by_method[method], name), by_method[method][0].sizes
                mean, spread = draws.mean(dim=0), draws.std(dim=0, correction=0)
                axes.plot(sizes, mean, color=colour, label=label, linewidth=1.3)
                axes.fill_between(
                    sizes, mean - spread, mean + spread, color=colour, alpha=0.2, lw=0
                )
        label_errors(axes, name)
        axes.set_xlabel("inputs")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def _sensitivity_curves(responses: Sequence[Response]) -> Figure:
    """One panel for each pool, over the subjects of the first split."""
    shares: dict[str, dict[str, dict[int, list[float]]]] = {}
    for row in responses:
        method, _, size = row.model.partition(" ")
        if size and row.split == responses[0].split and short_name(row.target) == row.pool:
            by_size = shares.setdefault(row.pool, {}).setdefault(method, {})
            by_size.setdefault(int(size), []).append(row.share)
    n_columns = min(len(shares), 4)
    n_rows = math.ceil(len(shares) / n_columns)
    figure = new_figure(3 * max(n_columns, 2), 2.7 * n_rows + 0.5)
    for position, (pool, by_method) in enumerate(shares.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, position)
        for method, by_size in by_method.items():
            colour, label = _STYLES[method]
            axes.plot(list(by_size), list(map(np.mean, by_size.values())), colour, label=label)
        axes.axhline(MIN_SHARE, color="k", ls=":", lw=0.8)
        axes.set(xlabel="inputs", ylabel="sensitivity", ylim=(-0.1, 1.2))
        axes.set_title(pool, fontsize=10)
        axes.grid(alpha=0.3)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def label_errors(axes: Axes, name: str) -> None:
    axes.set_title(short_name(name), fontsize=10)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.grid(alpha=0.3)
    if name == STANDARDISED or is_position(name):
        axes.set_ylabel("RMSE (SD)" if name == STANDARDISED else "RMSE (ppm)")
    else:
        axes.set_ylabel("NRMSE")
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _retained_chart(protocol: Protocol, retained: Mapping[int, list[int]]) -> Figure:
    """One row for each size, and one panel for the other inputs and for each B1 level."""
    others = {c: e.kind for c, e in enumerate(protocol.inputs) if e.offset_ppm is None}
    panels = {"": others} if others else {}
    for b1_ut, offsets in protocol.levels.items():
        order = sorted(offsets, key=offsets.__getitem__, reverse=True)
        panels[f"{level_name(b1_ut)}: offset (ppm)"] = {c: f"{offsets[c]:g}" for c in order}
    sizes = list(retained)
    half_step = (sizes[1] - sizes[0] if len(sizes) > 1 else 1) / 2
    figure = new_figure(12, 6)
    widths = [len(columns) for columns in panels.values()]
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, (title, columns) in zip(row, panels.items(), strict=True):
        axes.imshow(
            np.array([np.isin(list(columns), inputs) for inputs in retained.values()]),
            cmap=ListedColormap(["#f1f3f5", "C0"]),
            vmin=0,
            vmax=1,
            origin="lower",
            aspect="auto",
            interpolation="nearest",
            extent=(-0.5, len(columns) - 0.5, sizes[0] - half_step, sizes[-1] + half_step),
        )
        stride = math.ceil(len(protocol.inputs) / 110)
        labels = list(columns.values())[::stride]
        axes.set_xticks(range(0, len(columns), stride), labels, rotation=90, fontsize=6.5)
        axes.set_xlabel(title)
    row[0].set_ylabel("size")
    row[0].yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _examples(report: PathReport, names: Sequence[str]) -> Iterator[Section]:
    """The first subject of each split, by each method."""
    firsts = [next(group) for _, group in groupby(report.comparisons, lambda c: c.split)]
    for whole, method in product(firsts, report.retained):
        shown = [p for p in whole.predictions if p.model.split()[0] in ("linear", method)]
        fit_only = {"fit": whole.references["fit"]}
        comparison = replace(whole, references=fit_only, predictions=tuple(shown))
        scores = [entry for entry in whole_mask(report.scores) if entry.subject == whole.subject]
        figures, caption = [plots.scatter([comparison], scores, names)], ""
        if whole.grid.is_image:
            slicer = Slicer(whole.grid)
            figures, caption = (
                [comparison_maps(slicer, comparison, names), *figures],
                slicer.caption,
            )
        yield Section(
            f"{whole.subject} ({SPLIT_NAMES[whole.split]}): {_STYLES[method][1]}",
            caption,
            images=[embed(figure) for figure in figures],
            folded=len(report.retained) > 2,
        )
