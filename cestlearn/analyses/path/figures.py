"""Figures of errors, sensitivity and retained inputs against the number of inputs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cestlearn.analyses.path.records import Curve, mean_error
from cestlearn.analyses.shared import label_errors
from cestlearn.core.protocol import Protocol
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.summaries import finite_means, table_of
from cestlearn.models.sensitivity import MIN_SHARE
from cestlearn.plot.axes_grid import legend_on_top, wrapped_axes
from cestlearn.plot.figures import new_figure
from cestlearn.plot.labels import level_name, short_name

STYLES = {
    "random": ("0.45", "random subsets, mean ± SD"),
    "rowlasso": ("C1", "rowLASSO"),
    "exchange": ("C0", "exchange"),
    "rowlasso_all": ("C3", "rowLASSO for all targets"),
    "lasso": ("C2", "LASSO, inputs for each target"),
}
"""Each selection method's colour and label."""


def error_curves(by_method: Mapping[str, Sequence[Curve]], names: Sequence[str]) -> Figure:
    """Draw each method's error against the number of inputs, with a chart for each target."""
    figure, panels = wrapped_axes(len(names), 3, (315, 235), legend=True)
    for axes, name in zip(panels, names, strict=True):
        axes.axhline(float(mean_error(by_method["linear"], name)), color="k", ls="--", lw=0.8)
        for method, (colour, label) in STYLES.items():
            if method in by_method:
                draws, sizes = mean_error(by_method[method], name), by_method[method][0].sizes
                mean, sd = draws.mean(dim=0), draws.std(dim=0, correction=0)
                axes.plot(sizes, mean, color=colour, label=label, linewidth=1.3)
                axes.fill_between(sizes, mean - sd, mean + sd, color=colour, alpha=0.2, lw=0)
        label_errors(axes, name)
        axes.set_xlabel("inputs")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_on_top(axes)
    return figure


def sensitivity_curves(responses: Sequence[Response]) -> Figure:
    """Draw each pool's sensitivity against the number of inputs, in the first split."""
    own = [r for r in responses if r.split == responses[0].split and short_name(r.target) == r.pool]
    table = table_of(own, Response)
    table[["method", "size"]] = table["model"].str.extract(r"(\w+) (\d+)")
    table = table.dropna(subset="size").astype({"size": int})
    shares = finite_means(table, ["pool", "method", "size"])["share"].sort_index()
    pools = table["pool"].unique()
    figure, panels = wrapped_axes(len(pools), 4, (215, 200), legend=True)
    for axes, pool in zip(panels, pools, strict=True):
        for method in table["method"].unique():
            axes.plot(shares[pool, method], STYLES[method][0], label=STYLES[method][1])
        axes.axhline(MIN_SHARE, color="k", ls=":", lw=0.8)
        axes.set(xlabel="inputs", ylabel="sensitivity", ylim=(-0.1, 1.2))
        axes.set_title(pool, fontsize=10)
        axes.grid(alpha=0.3)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend_on_top(axes)
    return figure


def retained_chart(protocol: Protocol, retained: Mapping[int, list[int]]) -> Figure:
    """Mark the inputs retained at each size, in a panel for each B1 level and one for the rest."""
    others = {c: e.kind for c, e in enumerate(protocol.inputs) if e.offset_ppm is None}
    panels = {"": others} if others else {}
    for b1_ut, offsets in protocol.levels.items():
        order = sorted(offsets, key=offsets.__getitem__, reverse=True)
        at = "" if b1_ut is None else f" at {level_name(b1_ut)}"
        panels[f"offsets{at} (ppm), evenly spaced"] = {c: f"{offsets[c]:g}" for c in order}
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
