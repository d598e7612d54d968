"""Figures that set many models side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cestlearn.evaluation.sensitivity import Matrix
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.evaluation.summaries import subject_errors
from cestlearn.plot.axes_grid import wrapped_axes
from cestlearn.plot.figures import new_figure

if TYPE_CHECKING:
    from pandas import DataFrame

_SPLIT_MARKERS = ("C0o", "C1s", "C2x", "C3+")


def errors_by_subject(scores: "DataFrame") -> Figure:
    """Draw a `score_table`'s standardised errors: a row for each model, a mark for each subject."""
    errors = subject_errors(scores, ["split", "model"])
    models = list(errors["model"].unique())
    figure = new_figure(10, 0.32 * len(models) + 1.3)
    axes = figure.add_subplot()
    for (split, label), style in zip(SPLIT_NAMES.items(), _SPLIT_MARKERS, strict=True):
        if len(own := errors[errors["split"] == split]):
            rows = list(map(models.index, own["model"]))
            axes.plot(own["error"], rows, style, fillstyle="none", label=label)
    axes.set_yticks(range(len(models)), models, parse_math=False)
    axes.set_ylim(len(models) - 0.5, -0.5)
    low, high = axes.dataLim.intervalx
    if 0 < 20 * low < high:  # One diverged model must not flatten the rest.
        axes.set_xscale("log")
    else:
        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    axes.set_xlabel("standardised error of each subject")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure


def sensitivity_matrices(matrices: Mapping[str, Matrix]) -> Figure:
    """Draw each model's sensitivity matrix, coloured by its distance from the ideal one."""
    side = max(48 * max(len(row) for m in matrices.values() for row in m.values()), 170)
    figure, panels = wrapped_axes(len(matrices), 4, (side, side - 40), gaps=(100, 95), left=100)
    for axes, (model, matrix) in zip(panels, matrices.items(), strict=True):
        pools, maps = list(matrix), list(next(iter(matrix.values())))
        shares = np.array([[matrix[pool][name] for name in maps] for pool in pools])
        ideal = np.equal.outer(pools, maps)
        axes.imshow(np.abs(shares - ideal), cmap="Reds", vmin=0, vmax=0.5, aspect="auto")
        for (row, column), share in np.ndenumerate(shares):
            colour = "w" if abs(share - ideal[row, column]) > 0.3 else "k"
            text = f"{round(100 * share)}%"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
            if ideal[row, column]:
                axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False))
        axes.set_xticks(range(len(maps)), maps, fontsize=9, rotation=20)
        axes.set_yticks(range(len(pools)), pools, fontsize=9)
        axes.set(xlabel="map", ylabel="pool that changes")
        axes.set_title(model, fontsize=10)
    return figure
