"""Overlaid spectra in a grid of charts that fits a printed page."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cestlearn.plot.figures import (
    FONT_SIZE,
    LETTER,
    TEXT_LINE,
    Page,
    pixel_figure,
    set_title,
    text_width,
)
from cestlearn.plot.spectra import in_view, offset_axis

# Lengths in pixels.
_LEFT, _RIGHT, _BELOW, _ABOVE, _BETWEEN, _KEY = 72, 14, 46, 26, 22, 52
_NARROWEST, _LONE_WIDTH, _MOST_DASHED = 190, 420, 10


class Curve(NamedTuple):
    """Values (n_offsets,) to draw, with a band of ± `spread` around them."""

    offsets_ppm: NDArray
    values: NDArray
    spread: NDArray | None
    label: str
    colour: Any
    is_measured: bool
    """Whether each offset is marked by a dot."""


def overlaid_charts(
    charts: Mapping[str, Sequence[Curve]],
    ppm: tuple[float, float],
    quantity: str,
    limits: tuple[float, float] | None,
    caption: str,
    page: Page,
) -> Figure:
    """Draw each chart's curves under its title. All have the same axes, and share one legend."""
    n_rows = math.ceil(len(charts) / max(1, (page.width - _LEFT) // _NARROWEST))
    n_columns = math.ceil(len(charts) / n_rows)
    width = (page.width - _LEFT - _RIGHT + _BETWEEN) // n_columns - _BETWEEN
    width = width if page.is_filled else min(width, _LONE_WIDTH)
    height = int(np.clip(0.66 * width, 150, 300))
    across = (
        page.width if page.is_filled else _LEFT + n_columns * (width + _BETWEEN) - _BETWEEN + _RIGHT
    )
    colours = {curve.label: curve.colour for curves in charts.values() for curve in curves}
    # Past the colours that can be told apart, they come again with dashes.
    dashes = {label: ["-", "--", ":"][n // _MOST_DASHED % 3] for n, label in enumerate(colours)}
    per_line = max(1, (across - _RIGHT) // (_KEY + max(map(text_width, colours))))
    n_lines = math.ceil(len(colours) / per_line)
    per_line, head = math.ceil(len(colours) / n_lines), 8 + (TEXT_LINE + 3) * n_lines
    lines = textwrap.wrap(caption, across // (LETTER - 1))
    step = height + (_ABOVE if any(charts) else 10)
    down = head + n_rows * step + _BELOW + TEXT_LINE * len(lines)
    figure = pixel_figure(across, down)
    for number, (title, curves) in enumerate(charts.items()):
        row, column = divmod(number, n_columns)
        left, bottom = _LEFT + column * (width + _BETWEEN), down - head - (row + 1) * step
        first = figure.axes[0] if figure.axes else None
        place = (left / across, bottom / down, width / across, height / down)
        axes = figure.add_axes(place, sharex=first, sharey=first)
        for curve in curves:
            shown = in_view(curve.offsets_ppm, ppm)
            x, y = curve.offsets_ppm[shown], curve.values[shown]
            style: dict[str, Any] = {
                "marker": "." if curve.is_measured else "",
                "ls": dashes[curve.label],
            }
            axes.plot(x, y, color=curve.colour, lw=1, ms=3.5, label=curve.label, **style)
            if curve.spread is not None:
                spread = curve.spread[shown]
                axes.fill_between(x, y - spread, y + spread, color=curve.colour, alpha=0.15, lw=0)
        is_last = number + n_columns >= len(charts)
        label = offset_axis(axes, ppm, zoomed=True)
        axes.set_xlabel(label if is_last else "", size=FONT_SIZE)
        axes.set_ylabel("" if column else quantity, size=FONT_SIZE, parse_math=False)
        axes.tick_params(labelsize=FONT_SIZE, labelbottom=is_last, labelleft=not column)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
        set_title(axes, title)
    if limits:
        axes.set_ylim(limits)
    keys = [Line2D([], [], color=colour, ls=dashes[label]) for label, colour in colours.items()]
    legend = figure.legend(
        keys, list(colours), loc=9, ncols=per_line, frameon=False, fontsize=FONT_SIZE,
        handlelength=1.5, columnspacing=1, labelspacing=0.3,
    )  # fmt: skip
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.text(8 / across, 6 / down, "\n".join(lines), size=FONT_SIZE, va="bottom")
    return figure
