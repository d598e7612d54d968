"""Figures that compare fit methods. `trials` are the rows of `methods.csv`."""

from itertools import product

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cestlearn.analyses.methods.records import MEASURES, OF_THE_FIT, Example, mean_measures
from cestlearn.plot.axes_grid import axes_grid, legend_on_top
from cestlearn.plot.grid import map_grid
from cestlearn.plot.labels import short_name
from cestlearn.plot.panels import Scale
from cestlearn.plot.slices import Slicer, value_range


def method_maps(example: Example) -> Figure:
    """Draw one row for each map and one column for each method, on the first column's scale."""
    slicer, rows = Slicer(example.grid, example.lesion), {}
    for name, reference in next(iter(example.maps.values())).items():
        low, high = value_range(reference)
        scale = Scale((low, high + 0.15 * (high - low)))  # Room for the noise of the others.
        rows[short_name(name)] = [slicer.panel(maps[name], scale) for maps in example.maps.values()]
    return map_grid(list(rows.values()), list(example.maps), list(rows))


def measure_bars(trials: pd.DataFrame) -> Figure:
    """Draw the measures of the fit and the first map's contrast, then a row for each map."""
    means = mean_measures(trials, ["map", "method"])
    names, methods = list(trials["map"].unique()), list(trials["method"].unique())
    contrast = [m for m in ("contrast_kept", "contrast") if m in means][:1]
    rows = [(names[0], [m for m in OF_THE_FIT if m in means] + contrast)]
    if of_maps := [m for m in ("nrmse", "cov", "cnr") if m in means]:
        rows += [(name, of_maps) for name in names]
    shape, size = (len(rows), max(len(row) for _, row in rows)), (235, 22 * len(methods) + 10)
    figure, panels = axes_grid(shape, size, gaps=(45, 60), left=135, sharey=True)
    for row, (name, measures) in zip(panels, rows, strict=True):
        own, colours = trials[trials["map"] == name], [f"C{n}" for n in range(len(methods))]
        for axes, measure in zip(row, measures, strict=False):
            axes.plot(own[measure], list(map(methods.index, own["method"])), "k.", markersize=3)
            mean = means[measure][name].reindex(methods)
            if measure == "r_squared":  # Its differences would vanish in bars from zero.
                axes.scatter(mean, range(len(methods)), s=150, c=colours, marker="|", linewidths=3)
            else:
                axes.barh(range(len(methods)), mean, color=colours)
            _label(axes, axes.xaxis, "" if measure in OF_THE_FIT else name, measure)
        for unused in row[len(measures) :]:
            unused.remove()
    panels[0, 0].set_yticks(range(len(methods)), methods)
    panels[0, 0].invert_yaxis()
    return figure


def noise_curves(trials: pd.DataFrame) -> Figure:
    """Draw each map's measures against the added noise, with one curve for each method."""
    means, names = mean_measures(trials, ["map", "method", "added_noise"]), trials["map"].unique()
    measures = [m for m in ("nrmse", "contrast", "cov", "cnr") if m in means] or ["r_squared"]
    shape = (len(names), len(measures))
    figure, panels = axes_grid(shape, (215, 140), gaps=(85, 45), legend=True, sharex=True)
    for axes, (name, measure) in zip(panels.flat, product(names, measures), strict=True):
        curves = means[measure][name].unstack("method").reindex(columns=trials["method"].unique())
        axes.plot(curves.index, curves.to_numpy(), ".-", label=list(curves.columns))
        axes.locator_params(axis="x", nbins=4)
        _label(axes, axes.yaxis, name, measure)
    for axes in panels[-1]:
        axes.set_xlabel("added noise")
    legend_on_top(panels[0, 0])
    return figure


def _label(axes: Axes, values: Axis, name: str, measure: str) -> None:
    label, style = MEASURES[measure]
    axes.set_title(f"{short_name(name)}: {label}" if name else label, fontsize=10)
    values.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if style.endswith("%"):
        values.set_major_formatter(PercentFormatter(1))
