"""Figures of trained models: their predictions, weights, retained offsets and progress."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cestlearn.core.map_names import is_position
from cestlearn.core.protocol import Protocol
from cestlearn.evaluation.metrics import Comparison, Score, mean_over
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.plot.axes_grid import axes_grid
from cestlearn.plot.figures import add_legend, set_title, stacked_charts
from cestlearn.plot.labels import format_error, level_name, short_name, title_of
from cestlearn.plot.slices import value_range
from cestlearn.plot.spectra import offset_axis

_SCATTER_POINTS = 6000


def scatter(
    comparisons: Sequence[Comparison], scores: Sequence[Score], names: Sequence[str]
) -> Figure:
    """Draw prediction against fit for a sample of voxels, labelled with whole-mask `scores`."""
    models = [prediction.model for prediction in comparisons[0].predictions]
    figure, panels = axes_grid((len(models), len(names)), (185, 185), gaps=(55, 35))
    generator, each = torch.Generator().manual_seed(0), 1 + _SCATTER_POINTS // len(comparisons)
    orders = (torch.randperm(c.grid.n_voxels, generator=generator) for c in comparisons)
    shown = [(c, order[:each].clone()) for c, order in zip(comparisons, orders, strict=True)]
    for column, name in zip(panels.T, names, strict=True):
        fit = torch.cat([c.references["fit"][name][rows] for c, rows in shown])
        low, high = value_range(fit)
        limits = (low - 0.15 * (high - low), high + 0.15 * (high - low))
        for index, (axes, model) in enumerate(zip(column, models, strict=True)):
            predicted = torch.cat([c.predictions[index].maps[name][rows] for c, rows in shown])
            axes.plot(fit, predicted, f"C{index}.", markersize=1.5, alpha=0.3)
            axes.plot(limits, limits, "k", linewidth=0.7)
            axes.set(xlim=limits, ylim=limits)
            axes.tick_params(labelsize=8)
            error = mean_over([entry for entry in scores if entry.model == model], name)
            measure = "RMSE" if is_position(name) else "NRMSE"
            label = f"{measure} {format_error(name, error)}"
            axes.text(0.04, 0.96, label, transform=axes.transAxes, va="top", fontsize=9)
        column[0].set_title(title_of(name), fontsize=10)
        column[-1].set_xlabel("fit")
    for axes, model in zip(panels[:, 0], models, strict=True):
        axes.set_ylabel(model)
    return figure


def coefficients(
    card: ModelCard, models: Mapping[str, LinearProjection], names: Sequence[str]
) -> Figure:
    """Draw the models' weights, with a row for each target and a column for each B1 level."""
    levels, mean_input = card.protocol.levels, models["linear"].input_mean
    figure, columns = stacked_charts(min(800, 1000 // len(levels)), [140] * len(names), len(levels))
    x_label = offset_axis(columns[0][0], [w for own in levels.values() for w in own.values()])
    for column, (b1_ut, offsets) in zip(columns, levels.items(), strict=True):
        for axes, name in zip(column, names, strict=True):
            axes.axhline(0, color="0.6", linewidth=0.6)
            behind = (list(offsets.values()), 0.95 * mean_input[list(offsets)], "0.85")
            axes.plot(*behind, transform=axes.get_xaxis_transform(), label="mean spectrum")
            for index, (label, model) in enumerate(models.items()):
                row = model.coefficients[card.target_names.index(name)].tolist()
                weights = dict(zip(model.inputs, row, strict=True))
                drawn = [i for i in weights if i in offsets and (weights[i] or index == 0)]
                x, y = [offsets[i] for i in drawn], [weights[i] for i in drawn]
                style = "C0.-" if index == 0 else "C1o"
                axes.plot(x, y, style, markersize=3.5, linewidth=0.8, label=label)
            axes.set_ylabel(short_name(name))
        set_title(column[0], "" if b1_ut is None else f"B1 = {level_name(b1_ut)}")
        column[-1].set_xlabel(x_label)
    add_legend(column[0], column[0].lines[1:])
    return figure


def retained_offsets(
    protocol: Protocol, mean_input: torch.Tensor, retained: list[int], folds: Sequence[list[int]]
) -> Figure:
    """Mark the retained inputs on the mean spectrum, over the count of `folds` that retain each."""
    levels, heights = protocol.levels, [200, 60] if folds else [200]
    figure, (panels,) = stacked_charts(1000, heights * len(levels), gap=14)
    rows = iter(panels)
    for b1_ut, offsets in levels.items():
        axes, ppm, kept = next(rows), list(offsets.values()), [i for i in offsets if i in retained]
        axes.plot(ppm, mean_input[list(offsets)], ".-", color="0.7", label="acquired")
        axes.plot([offsets[column] for column in kept], mean_input[kept], "C1o", label="retained")
        label = "mean Z" if b1_ut is None else f"mean Z, {level_name(b1_ut)}"
        axes.set(ylabel=label, ylim=(0, 1.1))
        if folds:
            axes, counts = next(rows), [sum(i in inputs for inputs in folds) for i in offsets]
            axes.vlines(ppm, 0, counts, "C0")
            axes.set(ylabel="in folds", ylim=(0, len(folds)), yticks=[0, len(folds)])
    axes.set_xlabel(offset_axis(axes, [w for own in levels.values() for w in own.values()]))
    add_legend(panels[0], panels[0].lines)
    return figure


def progress(history: Sequence[Mapping[str, float]], x: str, measures: Sequence[str]) -> Figure:
    """Draw each of the `measures` of a training's history against `x`, its epoch or step."""
    figure, (panels,) = stacked_charts(700, [160] * len(measures))
    for axes, key in zip(panels, measures, strict=True):
        axes.plot([row[x] for row in history], [row[key] for row in history], ".-")
        axes.set(xlabel=x, ylabel=key.replace("_", " "), xlim=(0, history[-1][x] + 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
