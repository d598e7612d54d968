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
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from cestlearn.plot.figures import FONT_SIZE, pixel_figure

_NO_VALUE = "#c8ccd0"
# Lengths in pixels. A colour bar's room includes its labels.
_PAGE, _SIDE, _SMALLEST_SIDE = 1250, 215, 130
_GAP, _BAR, _BAR_ROOM, _TEXT_LINE, _LETTER = 8, 12, 82, 16, 8


@dataclass(frozen=True, eq=False)
class Scale:
    """How values become colours. `label` is written along the colour bar."""

    limits: tuple[float, float]
    colours: str | Colormap = "viridis"
    label: str = ""
    ticks: Mapping[float, str] | None = None
    """The colour bar's labels by their value. None gives round numbers, and {} no bar."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One picture of a grid. `Slicer.panel` makes it from a map."""

    pixels: NDArray
    """Values (rows, columns) from the top left, with NaN where there is none."""
    scale: Scale
    title: str = ""
    pixel_aspect: float = 1
    """A pixel's height over its width."""
    underlay: NDArray | None = None
    """Anatomy (rows, columns), from 0 for black to 1 for white, shown where there is no value."""
    outlined: NDArray[np.bool_] | None = None
    """The pixels (rows, columns) around which a yellow line is drawn."""


def gallery(panels: Sequence[Panel], caption: str = "", side: int = _SIDE) -> Figure:
    """Draw the panels in as few rows of equal length as fit on a page. See `map_grid`."""
    width = max(_size(panel, side)[0] for panel in panels) + _GAP + _BAR_ROOM
    n_rows = math.ceil(len(panels) / max(1, _PAGE // width))
    length = math.ceil(len(panels) / n_rows)
    rows = [panels[first : first + length] for first in range(0, len(panels), length)]
    return map_grid(rows, caption=caption, side=side)


def map_grid(
    rows: Sequence[Sequence[Panel]],
    column_titles: Sequence[str] = (),
    row_labels: Sequence[str] = (),
    caption: str = "",
    side: int = _SIDE,
) -> Figure:
    """Draw rows of panels, with a `caption` below them.

    `column_titles` take the place of the first row's own titles. `side` is a panel's longer side
    in pixels, and shrinks if a row would be wider than a page.
    """
    titles = [[panel.title for panel in row] for row in rows]
    titles[0] = list(column_titles) or titles[0]
    ends = [[a.scale is not (b and b.scale) for a, b in zip_longest(r, r[1:])] for r in rows]
    room = (_PAGE - _BAR_ROOM * max(map(sum, ends))) // max(map(len, rows)) - _GAP
    side = min(side, max(side * room // _size(rows[0][0], side)[0], _SMALLEST_SIDE))
    sizes = np.zeros((len(rows), max(map(len, rows)), 2), dtype=int)
    for r, row in enumerate(rows):
        for c, panel in enumerate(row):
            width, height = _size(panel, side)
            needed = _LETTER * max(map(len, titles[r][c].split("\n")))
            width += max(_BAR_ROOM, _bar_width(panel.scale, height) + 2 * _GAP) * ends[r][c]
            sizes[r, c] = max(width, needed) + _GAP, height + 2 * _GAP
    headers = [_TEXT_LINE * max(len(title.splitlines()) for title in row) for row in titles]
    heights = sizes[..., 1].max(axis=1)
    if row_labels:
        heights = np.maximum(heights, _LETTER * max(map(len, row_labels)) * 7 // 8)
    lefts = list(accumulate(sizes[..., 0].max(axis=0), initial=3 * _GAP if row_labels else _GAP))
    tops = list(accumulate(heights + headers, initial=_GAP))

    lines = textwrap.wrap(caption, lefts[-1] // (_LETTER - 1))
    bottom = tops[-1] + _TEXT_LINE * len(lines)
    figure = pixel_figure(lefts[-1], bottom)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, lefts[-1]), ylim=(bottom, 0))
    _text(axes, lefts[0], tops[-1] - 4, "\n".join(lines), va="top")
    axes.set_axis_off()
    for r, row in enumerate(rows):
        top = tops[r] + headers[r]
        for panel, left, title, has_bar in zip(row, lefts, titles[r], ends[r], strict=False):
            width, height = _size(panel, side)
            _draw_panel(axes, panel, (left, left + width, top + height, top))
            _text(axes, left, top - 4, title, va="bottom")
            if has_bar and panel.scale.ticks != {}:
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


def _draw_panel(axes: Axes, panel: Panel, extent: tuple[int, int, int, int]) -> None:
    left, right, bottom, top = extent
    if panel.underlay is not None:
        _image(axes, panel.underlay, Scale((0, 1), "gray"), extent, "black")
    elif np.isnan(panel.pixels).all():
        _text(axes, (left + right) / 2, (top + bottom) / 2, "no map", ha="center")
    _image(axes, panel.pixels, panel.scale, extent, _NO_VALUE if panel.underlay is None else "none")
    if panel.outlined is not None:
        inside = np.pad(panel.outlined, 1)
        x = np.linspace(left, right, inside.shape[1] - 1)
        y = np.linspace(top, bottom, inside.shape[0] - 1)
        rows, columns = np.diff(inside[:, 1:-1], axis=0).nonzero()
        edges = [((x[c], y[r]), (x[c + 1], y[r])) for r, c in zip(rows, columns, strict=True)]
        rows, columns = np.diff(inside[1:-1], axis=1).nonzero()
        edges += [((x[c], y[r]), (x[c], y[r + 1])) for r, c in zip(rows, columns, strict=True)]
        points = np.pad(edges, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
        axes.plot(*points.T, color="gold", linewidth=0.7, solid_capstyle="butt")


class _Picture(AxesImage):
    """An image that is coloured first and enlarged then, which takes a fraction of the time."""

    def make_image(self, renderer: Any, magnification: float = 1, unsampled: bool = False) -> Any:
        corners = np.multiply(self.get_window_extent().extents, magnification)
        left, bottom, right, top = corners.round()
        if unsampled or not (0 <= left < right and 0 <= bottom < top):  # Zoomed in, or flipped.
            return super().make_image(renderer, magnification, unsampled)
        low, high = self.get_clim()
        values: NDArray = np.ma.asarray(self.get_array()).filled(np.nan)
        colours = self.cmap((values[::-1] - low) / (high - low), bytes=True)
        for axis, length in ((1, right - left), (0, top - bottom)):
            nearest = np.arange(0.5, length) * colours.shape[axis] / length
            colours = colours.take(nearest.astype(int), axis)
        return colours, left / magnification, bottom / magnification, IdentityTransform()


@cache
def _named_colours(name: str) -> Colormap:
    """Return a colour map whose table is built, so that its copies need not build it again."""
    colours = colormaps[name]
    colours(0)
    return colours


def _image(
    axes: Axes, values: NDArray, scale: Scale, extent: tuple[int, int, int, int], missing: str
) -> None:
    colours = _named_colours(scale.colours) if isinstance(scale.colours, str) else scale.colours
    image = _Picture(
        axes,
        cmap=colours.with_extremes(bad=missing),
        norm=Normalize(*scale.limits),
        interpolation="nearest",
        origin="upper",
        extent=extent,
    )
    image.set_data(values)
    axes.add_image(image)


def _text(axes: Axes, x: float, y: float, text: str, va: str = "center", **style: Any) -> None:
    if text:
        style |= {"size": FONT_SIZE, "va": va, "parse_math": False, "transform": axes.transData}
        axes.figure.text(x, y, text, **style)


def _colour_bar(axes: Axes, scale: Scale, left: int, top: int, height: int) -> None:
    (low, high), right = scale.limits, left + _BAR
    ramp = np.linspace(high, low, height)[:, None]
    _image(axes, ramp, scale, (left, right, top + height, top), _NO_VALUE)
    for value, label in _ticks(scale, height).items():
        _text(axes, right, top + height * (high - value) / (high - low), f"- {label}")
    beside = left + _bar_width(scale, height)
    _text(axes, beside, top + height / 2, scale.label, ha="right", rotation=90)


def _bar_width(scale: Scale, height: int) -> int:
    """Return the width of a colour bar with its numbers and its label."""
    longest = max(map(len, _ticks(scale, height).values()))
    return _BAR + _LETTER * (longest + 1) + (_TEXT_LINE if scale.label else 0)


def _ticks(scale: Scale, height: int) -> Mapping[float, str]:
    return scale.ticks or _round_ticks(*scale.limits, height // 35)


@lru_cache
def _round_ticks(low: float, high: float, count: int) -> dict[float, str]:
    """Return at most `count` + 1 round values from `low` to `high`, with their labels."""
    values = MaxNLocator(max(count, 3), steps=[1, 2, 5, 10]).tick_values(low, high)
    decimals = max(0, -math.floor(math.log10(values[1] - values[0]) + 1e-6))
    inside = (float(v) for v in values if low - 1e-9 <= v <= high + 1e-9)
    return {v: f"{round(v, decimals) + 0.0:.{decimals}f}".replace("-", "−") for v in inside}
