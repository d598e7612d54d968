"""Figures of trained models: their predictions, weights, retained offsets and progress."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from cestlearn.core.protocol import Protocol
from cestlearn.core.scan import is_position
from cestlearn.evaluation.metrics import Comparison, Score, mean_over
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.plot.axes_grid import add_legend, axes_grid, wrapped_axes
from cestlearn.plot.labels import format_error, level_name, short_name
from cestlearn.plot.slices import title_of, value_range

_MAX_LINEAR_PPM = 15.0
_SCATTER_POINTS = 6000


def offset_axis(axes: Axes, offsets_ppm: Sequence[float]) -> None:
    """Put positive offsets on the left, as in NMR, and compress far offsets logarithmically."""
    low, high = min(offsets_ppm), max(offsets_ppm)
    if max(-low, high) > _MAX_LINEAR_PPM:
        axes.set_xscale("asinh", linear_width=2.5)
        axes.set_xticks([-100, -30, -10, -5, -2, 0, 2, 5, 10, 30, 100])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(high + 0.1 * abs(high) + 0.2, low - 0.1 * abs(low) - 0.2)


def scatter(
    comparisons: Sequence[Comparison], scores: Sequence[Score], names: Sequence[str]
) -> Figure:
    """Draw prediction against fit for a sample of voxels, labelled with whole-mask `scores`."""
    models = [prediction.model for prediction in comparisons[0].predictions]
    figure, panels = axes_grid((len(models), len(names)), (185, 185), gaps=(55, 35))
    generator, each = torch.Generator().manual_seed(0), 1 + _SCATTER_POINTS // len(comparisons)
    shown = [
        (c, torch.randperm(c.grid.n_voxels, generator=generator)[:each].clone())
        for c in comparisons
    ]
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
    levels = card.protocol.levels
    shape, size = (len(names), len(levels)), (min(800, 1080 // len(levels)), 140)
    figure, panels = axes_grid(shape, size, (35, 15), legend=True, sharex=True, sharey="row")
    mean_input = models["linear"].input_mean
    for column, (b1_ut, offsets) in zip(panels.T, levels.items(), strict=True):
        for axes, name in zip(column, names, strict=True):
            axes.axhline(0, color="0.6", linewidth=0.6)
            height = mean_input[list(offsets)]
            behind = {"transform": axes.get_xaxis_transform(), "color": "0.85", "zorder": 0}
            axes.plot(list(offsets.values()), 0.95 * height, label="mean spectrum", **behind)
            for index, (label, model) in enumerate(models.items()):
                row = model.coefficients[card.target_names.index(name)].tolist()
                weights = dict(zip(model.inputs, row, strict=True))
                drawn = [i for i in weights if i in offsets and (weights[i] or index == 0)]
                x, y = [offsets[i] for i in drawn], [weights[i] for i in drawn]
                style = "C0.-" if index == 0 else "C1o"
                axes.plot(x, y, style, markersize=3.5, linewidth=0.8, label=label)
        column[0].set_title(level_name(b1_ut), fontsize=10)
        column[-1].set_xlabel("offset (ppm)")
    offset_axis(panels[0, 0], [w for offsets in levels.values() for w in offsets.values()])
    for axes, name in zip(panels[:, 0], names, strict=True):
        axes.set_ylabel(short_name(name), fontsize=9)
    add_legend(panels[0, 0])
    return figure


def retained_offsets(
    protocol: Protocol, mean_input: torch.Tensor, retained: list[int], folds: Sequence[list[int]]
) -> Figure:
    """Mark the retained inputs on the mean spectrum, with the share of `folds` that retain each."""
    levels = protocol.levels
    figure, panels = wrapped_axes(
        len(levels), 1, (1050, 220), gaps=(0, 20), legend=True, sharex=True
    )
    for axes, (b1_ut, offsets) in zip(panels, levels.items(), strict=True):
        axes.plot(
            list(offsets.values()), mean_input[list(offsets)], ".-", color="0.7", label="acquired"
        )
        kept = [column for column in offsets if column in retained]
        axes.plot([offsets[column] for column in kept], mean_input[kept], "C1o", label="retained")
        if folds:
            shares = [sum(column in inputs for inputs in folds) / len(folds) for column in offsets]
            heights = [0.25 * share for share in shares]
            axes.vlines(
                list(offsets.values()), 0, heights, "C0", label="share of folds that retain it"
            )
            axes.secondary_yaxis("right").set_yticks([0, 0.25], ["0", "1"], color="C0")
        axes.set(ylabel=f"mean Z, {level_name(b1_ut)}", ylim=(0, 1.1))
    offset_axis(panels[0], [w for offsets in levels.values() for w in offsets.values()])
    panels[-1].set_xlabel("offset (ppm)")
    add_legend(panels[0])
    return figure


def learning(history: Sequence[Mapping[str, float]]) -> Figure:
    """Draw a network's training loss and validation error against the epochs."""
    figure, panels = wrapped_axes(2, 2, (350, 190))
    epochs = [row["epoch"] for row in history]
    best = min(history, key=lambda row: row["validation_error"])
    for axes, key in zip(panels, ("training_loss", "validation_error"), strict=True):
        axes.plot(epochs, [row[key] for row in history], ".-")
        axes.axvline(best["epoch"], color="0.6", linestyle=":", label="the epoch that is kept")
        axes.set(xlabel="epoch", ylabel=key.replace("_", " "), xlim=(0, len(epochs) + 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return figure


def steps(history: Sequence[Mapping[str, float]]) -> Figure:
    """Draw rowLASSO's loss and its number of active inputs against the proximal steps."""
    figure, panels = wrapped_axes(2, 2, (350, 190))
    for axes, key in zip(panels, ("loss", "active_inputs"), strict=True):
        axes.plot([row["step"] for row in history], [row[key] for row in history], "C1.-")
        axes.set(xlabel="step", ylabel=key.replace("_", " "))
        axes.set_xlim(left=0)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
