"""Rows and columns of charts with fixed margins, as matplotlib's own layout is slow."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cestlearn.plot.figures import pixel_figure

_TITLE, _LEGEND, _BOTTOM, _RIGHT, _WIDTH_OF_LEGEND = 30, 30, 65, 30, 650
"""In pixels."""


def axes_grid(
    shape: tuple[int, int],
    size: tuple[int, int],
    gaps: tuple[int, int] = (85, 80),
    left: int = 90,
    legend: bool = False,
    **sharing: Any,
) -> tuple[Figure, NDArray]:
    """Return a figure and its axes (n_rows, n_columns), with room for `legend_on_top` if asked.

    Each chart's `size` and the `gaps` between charts are (across, down) in pixels.
    """
    (n_rows, n_columns), (width, height), (across, down) = shape, size, gaps
    if legend:
        width = max(width, _WIDTH_OF_LEGEND // n_columns)
    top = _TITLE + _LEGEND if legend else _TITLE
    whole_width = left + n_columns * (width + across) - across + _RIGHT
    whole_height = top + n_rows * (height + down) - down + _BOTTOM
    figure = pixel_figure(whole_width, whole_height)
    margins = {"left": left / whole_width, "right": 1 - _RIGHT / whole_width}
    margins |= {"top": 1 - top / whole_height, "bottom": _BOTTOM / whole_height}
    margins |= {"wspace": across / width, "hspace": down / height}
    return figure, figure.subplots(*shape, squeeze=False, gridspec_kw=margins, **sharing)


def wrapped_axes(
    count: int, per_row: int, size: tuple[int, int], **options: Any
) -> tuple[Figure, list[Axes]]:
    """Return an `axes_grid` of `count` charts, with at most `per_row` in a row."""
    figure, grid = axes_grid((math.ceil(count / per_row), min(count, per_row)), size, **options)
    for unused in grid.flat[count:]:
        unused.remove()
    return figure, list(grid.flat[:count])


def legend_on_top(axes: Axes) -> None:
    """Name the curves of `axes` in one line at the top of its figure."""
    handles, labels = axes.get_legend_handles_labels()
    axes.figure.legend(handles, labels, loc="upper center", ncols=len(labels), frameon=False)
