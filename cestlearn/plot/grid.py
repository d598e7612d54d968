"""The one layout of maps: rows of panels, with titles and colour bars.

Neighbours in a row that are given the same `Scale` object share one colour bar, on their right.
This draws one row for each map, with the fit and a model on the fit's scale:

    rows = []
    for name in names:
        scale = Scale(*style_of(name, fit[name]))
        rows.append([slicer.panel(maps[name], scale) for maps in (fit, predicted)])
    figure = map_grid(rows, column_titles=["fit", "model"], row_labels=names)

Unrelated maps each get a scale and a title, and `gallery(panels)` wraps them into rows.

All panels lie in one Axes whose coordinates are pixels, because each further Axes or colour bar
of matplotlib's costs more time than the map in it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cestlearn.plot.figures import pixel_figure

NO_VALUE = "#c8ccd0"
# Lengths in pixels. A colour bar's room includes its labels.
_PAGE, _LARGEST_SIDE, _SMALLEST_SIDE = 1250, 215, 130
_GAP, _BAR, _BAR_ROOM, _TEXT_LINE, _LETTER = 8, 12, 78, 16, 8


@dataclass(frozen=True, eq=False)
class Scale:
    """How values become colours. `label` is written along the colour bar."""

    limits: tuple[float, float]
    colours: str | Colormap = "viridis"
    label: str = ""
    ticks: Mapping[float, str] | None = None
    """The colour bar's labels by their value. The default is round numbers."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One picture of a grid. `Slicer.panel` makes it from a map."""

    pixels: NDArray
    """Values (rows, columns) from the top left, with NaN where there is none."""
    scale: Scale
    title: str = ""
    pixel_aspect: float = 1
    """A pixel's height over its width."""


def gallery(panels: Sequence[Panel]) -> Figure:
    """Draw the panels in as few rows of equal length as fit on a page."""
    width = max(_size(panel, _LARGEST_SIDE)[0] for panel in panels) + _GAP + _BAR_ROOM
    n_rows = math.ceil(len(panels) / max(1, _PAGE // width))
    length = math.ceil(len(panels) / n_rows)
    return map_grid([panels[first : first + length] for first in range(0, len(panels), length)])


def map_grid(
    rows: Sequence[Sequence[Panel]],
    column_titles: Sequence[str] = (),
    row_labels: Sequence[str] = (),
) -> Figure:
    """Draw rows of panels. `column_titles` take the place of the first row's own titles."""
    titles = [[panel.title for panel in row] for row in rows]
    titles[0] = list(column_titles) or titles[0]
    ends = [[a.scale is not (b and b.scale) for a, b in zip_longest(r, r[1:])] for r in rows]
    side = (_PAGE - _BAR_ROOM * max(map(sum, ends))) // max(map(len, rows)) - _GAP
    side = min(max(side, _SMALLEST_SIDE), _LARGEST_SIDE)
    sizes = np.zeros((len(rows), max(map(len, rows)), 2), dtype=int)
    for r, row in enumerate(rows):
        for c, panel in enumerate(row):
            width, height = _size(panel, side)
            title = _LETTER * max(map(len, titles[r][c].split("\n")))
            sizes[r, c] = max(width + _BAR_ROOM * ends[r][c], title) + _GAP, height + 2 * _GAP
    headers = [_TEXT_LINE * max(len(title.splitlines()) for title in row) for row in titles]
    heights = sizes[..., 1].max(axis=1)
    if row_labels:
        heights = np.maximum(heights, _LETTER * max(map(len, row_labels)) * 7 // 8)
    lefts = list(accumulate(sizes[..., 0].max(axis=0), initial=3 * _GAP if row_labels else _GAP))
    tops = list(accumulate(heights + headers, initial=_GAP))

    figure = pixel_figure(lefts[-1], tops[-1])
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, lefts[-1]), ylim=(tops[-1], 0))
    axes.set_axis_off()
    for r, row in enumerate(rows):
        top = tops[r] + headers[r]
        for panel, left, title, has_bar in zip(row, lefts, titles[r], ends[r], strict=False):
            width, height = _size(panel, side)
            _image(axes, panel.pixels, panel.scale, (left, left + width, top + height, top))
            _text(axes, left, top - 4, title, va="bottom")
            if np.isnan(panel.pixels).all():
                _text(axes, left + width / 2, top + height / 2, "no map", ha="center")
            if has_bar:
                _colour_bar(axes, panel.scale, left + width + _GAP, top, height)
        if row_labels:
            _text(axes, 1.5 * _GAP, top + height / 2, row_labels[r], ha="center", rotation=90)
    return figure


def _size(panel: Panel, side: int) -> tuple[int, int]:
    rows, columns = panel.pixels.shape[:2]
    shape = rows * panel.pixel_aspect / columns if min(rows, columns) > 1 else 1
    width, height = max(20, round(side / max(shape, 1))), max(60, round(side * min(shape, 1)))
    # Every voxel gets a pixel, or a thin lesion could vanish.
    growth = min(max(1, columns / width, rows / height), _PAGE / side)
    return round(growth * width), round(growth * height)


def _image(axes: Axes, values: NDArray, scale: Scale, extent: tuple[int, int, int, int]) -> None:
    colours = colormaps.get_cmap(scale.colours).with_extremes(bad=NO_VALUE)
    low, high = scale.limits
    axes.imshow(
        values, colours, aspect="auto", interpolation="nearest", vmin=low, vmax=high, extent=extent
    )


def _text(axes: Axes, x: float, y: float, text: str, va: str = "center", **style: object) -> None:
    axes.text(x, y, text, {"size": 9, "va": va, "parse_math": False, **style})


def _colour_bar(axes: Axes, scale: Scale, left: int, top: int, height: int) -> None:
    (low, high), right = scale.limits, left + _BAR
    _image(axes, np.linspace(high, low, height)[:, None], scale, (left, right, top + height, top))
    for value, label in (scale.ticks or round_ticks(low, high, height // 35)).items():
        _text(axes, right, top + height * (high - value) / (high - low), f"- {label}")
    _text(axes, left + _BAR_ROOM - _GAP, top + height / 2, scale.label, ha="center", rotation=90)


def round_ticks(low: float, high: float, count: int) -> dict[float, str]:
    """Return at most `count` + 1 round values from `low` to `high`, with their labels."""
    values = MaxNLocator(max(count, 3), steps=[1, 2, 5, 10]).tick_values(low, high)
    decimals = max(0, -math.floor(math.log10(values[1] - values[0]) + 1e-6))
    inside = (float(v) for v in values if low - 1e-9 <= v <= high + 1e-9)
    return {v: f"{round(v, decimals) + 0.0:.{decimals}f}".replace("-", "−") for v in inside}
