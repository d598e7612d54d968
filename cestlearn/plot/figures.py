"""New figures, which need no screen, and axes that are placed by hand."""

import io
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import MaxNLocator

DPI = 100
FONT_SIZE = 9
TEXT_LINE, LETTER = 16, 8
"""The height of a line of text, and the width of a digit, in pixels."""
PRINT_DPI = 300
# Journals refuse matplotlib's default fonts of Type 3, and editors want text that stays text.
_FOR_PRINT: Any = {
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "svg.fonttype": "none",
    "image.composite_image": False,
}
# The margins of stacked charts, in pixels. The right one holds the legend.
_LEFT, _TOP, _RIGHT, _BOTTOM, _BETWEEN = 80, 26, 140, 46, 36


class Page(NamedTuple):
    """The width in pixels that a printed figure may take, and whether it must take all of it."""

    width: int
    is_filled: bool = False


class _NotebookFigure(Figure):
    """A figure that Jupyter displays without pyplot, and whose files are fit for print."""

    def savefig(self, fname: Any, **options: Any) -> None:
        with rc_context(_FOR_PRINT):
            super().savefig(fname, **{"dpi": PRINT_DPI, **options})

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=DPI)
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


@cache
def letter_step(font_file: str, letter: str) -> float:
    """Return the step from a letter to the next one, in a font of size 1."""
    font = get_font(font_file)
    font.set_size(100, 72)
    if not font.get_char_index(ord(letter)):
        return 1
    return font.load_char(ord(letter)).linearHoriAdvance / 2**16 / 100


@cache
def _font_file() -> str:
    return findfont(FontProperties())


def text_width(text: str) -> int:
    """Return the width of a text's longest line, in pixels."""
    steps = (sum(letter_step(_font_file(), one) for one in line) for line in text.split("\n"))
    return math.ceil(max(steps) * FONT_SIZE * DPI / 72)


def fitted_title(title: str, width: int) -> str:
    """Break a title between its words, so that it fits a width in pixels."""
    lines: list[str] = []
    for paragraph in title.splitlines():
        lines.append("")
        for word in paragraph.split():
            if text_width(longer := f"{lines[-1]} {word}".strip()) <= width - 4 or not lines[-1]:
                lines[-1] = longer
            else:
                lines.append(word)
    return "\n".join(shortened(line, width - 4) for line in lines)


def shortened(text: str, width: int) -> str:
    """Leave out the middle of a line that is too long. Names often differ only at their ends."""
    shown, kept = text, len(text)
    while text_width(shown) > width and (kept := kept - 1) > 1:
        shown = f"{text[: kept // 2]}…{text[kept // 2 - kept :]}"
    return shown


def chart_width(page: Page, n_columns: int) -> int:
    """Return the width of the columns of `stacked_charts` that fill a page, in pixels."""
    return max((page.width - _LEFT - _RIGHT + _BETWEEN) // n_columns - _BETWEEN, _BETWEEN)


def stacked_charts(
    width: int, heights: Sequence[int], n_columns: int = 1, gap: int = 8, title_lines: int = 1
) -> tuple[Figure, list[list[Axes]]]:
    """Return a figure and its columns of axes, which share x, and y within each row.

    Lengths are in pixels. Only the outer axes have ticks, which take most of a chart's time.
    """
    across = _LEFT + n_columns * (width + _BETWEEN) - _BETWEEN + _RIGHT
    top = _TOP + TEXT_LINE * (title_lines - 1)
    up = top + sum(heights) + gap * (len(heights) - 1) + _BOTTOM
    figure = pixel_figure(across, up)
    columns: list[list[Axes]] = [[] for _ in range(n_columns)]
    for number, column in enumerate(columns):
        left = _LEFT + number * (width + _BETWEEN)
        for row, height in enumerate(heights):
            bottom = up - top - sum(heights[: row + 1]) - row * gap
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
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_visible():
                    axis.set_tick_params(labelsize=FONT_SIZE)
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
    legend = axes.legend(handles=handles, loc=2, bbox_to_anchor=(1.01, 1), borderaxespad=0, **style)
    for text in legend.get_texts():
        text.set_parse_math(False)
