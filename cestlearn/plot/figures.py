"""New figures, which need no screen, and axes that are placed by hand."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

DPI = 100
FONT_SIZE = 9
# The margins of stacked charts, in pixels. The right one holds the legend.
_LEFT, _TOP, _RIGHT, _BOTTOM, _BETWEEN = 80, 26, 140, 46, 36


class _NotebookFigure(Figure):
    """A figure that Jupyter displays without pyplot."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of this size in inches, which lays out its axes by itself."""
    return _NotebookFigure((width, height), DPI, layout="constrained")


def pixel_figure(width: int, height: int) -> Figure:
    """Return an empty figure of this size in pixels, whose axes the caller places."""
    # Agg rounds the size down, so that a rounding error could otherwise cost a pixel.
    figure = _NotebookFigure(((width + 1e-6) / DPI, (height + 1e-6) / DPI), DPI)
    figure.set_layout_engine("none")
    return figure


def stacked_charts(
    width: int, heights: Sequence[int], n_columns: int = 1, gap: int = 8
) -> tuple[Figure, list[list[Axes]]]:
    """Return a figure and its columns of axes, which share x, and y within each row.

    Lengths are in pixels. Only the outer axes have ticks, which take most of a chart's time.
    """
    across = _LEFT + n_columns * (width + _BETWEEN) - _BETWEEN + _RIGHT
    up = _TOP + sum(heights) + gap * (len(heights) - 1) + _BOTTOM
    figure = pixel_figure(across, up)
    columns: list[list[Axes]] = [[] for _ in range(n_columns)]
    for number, column in enumerate(columns):
        left = _LEFT + number * (width + _BETWEEN)
        for row, height in enumerate(heights):
            bottom = up - _TOP - sum(heights[: row + 1]) - row * gap
            axes = figure.add_axes(
                (left / across, bottom / up, width / across, height / up),
                sharex=figure.axes[0] if figure.axes else None,
                sharey=columns[0][row] if number else None,
            )
            axes.xaxis.set_visible(row == len(heights) - 1)
            axes.yaxis.set_visible(number == 0)
            axes.yaxis.set_major_locator(MaxNLocator(max(3, height // 50), steps=[1, 2, 5, 10]))
            axes.yaxis.set_label_coords((16 - _LEFT) / width, 0.5)
            axes.yaxis.label.set_fontsize(FONT_SIZE)
            axes.tick_params(labelsize=FONT_SIZE)
            column.append(axes)
        axes.xaxis.label.set_fontsize(FONT_SIZE)
        axes.xaxis.set_label_coords(0.5, -26 / height)
    return figure, columns


def set_title(axes: Axes, title: str) -> None:
    """Write a title at the top left. With a fixed `y`, matplotlib need not measure the axes."""
    axes.set_title(title, loc="left", y=1, size=FONT_SIZE, parse_math=False)


def add_legend(axes: Axes, handles: Sequence[Any]) -> None:
    """Name the lines in `handles` in the margin on the right of `axes`."""
    style = {"frameon": False, "fontsize": FONT_SIZE, "handlelength": 1.2, "labelspacing": 0.2}
    axes.legend(handles=handles, loc=2, bbox_to_anchor=(1.01, 1), borderaxespad=0, **style)
