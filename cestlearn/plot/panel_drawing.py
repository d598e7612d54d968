"""Draw one panel of a grid, and its colour bar. Coordinates are pixels from the top left."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from cestlearn.plot.colour_maps import colour_map
from cestlearn.plot.figures import FONT_SIZE, LETTER, TEXT_LINE
from cestlearn.plot.panels import Panel, Scale

Extent = tuple[int, int, int, int]
"""The left, right, bottom and top edge."""
_NO_VALUE = "#c8ccd0"
_BAR, _TICK, _MOST_DECIMALS = 12, 3, 6


def draw_panel(axes: Axes, panel: Panel, extent: Extent) -> None:
    """Draw a panel's anatomy, values and outlines."""
    left, right, bottom, top = extent
    if panel.underlay is not None:
        _image(axes, panel.underlay, Scale((0, 1), "gray"), extent, "black")
    elif np.isnan(panel.pixels).all():
        write(axes, (left + right) / 2, (top + bottom) / 2, "no map", ha="center")
    missing = _NO_VALUE if panel.underlay is None else "none"
    _image(axes, panel.pixels, panel.scale, extent, missing, panel.opacity)
    if panel.outlined is not None:
        axes.plot(*_edges(panel.outlined, extent), color="gold", lw=0.7, solid_capstyle="butt")
    for outline in panel.outlines:
        if not outline.inside.any():
            continue
        # A rim keeps the line visible on every colour of the map.
        rim = "black" if outline.colour == "white" else "white"
        style: dict[str, Any] = {
            "color": outline.colour,
            "path_effects": [withStroke(linewidth=2, foreground=rim)],
        }
        axes.plot(*_edges(outline.inside, extent), lw=1.2, solid_capstyle="projecting", **style)
        down, across = (np.argwhere(outline.inside).mean(axis=0) + 0.5) / outline.inside.shape
        middle = (left + across * (right - left), top + down * (bottom - top))
        write(axes, *middle, outline.label, ha="center", **style)


def _edges(pixels: NDArray, extent: Extent) -> NDArray:
    """Return x and y of the edges around some pixels, with NaN after each edge."""
    left, right, bottom, top = extent
    inside = np.pad(pixels, 1)
    x = np.linspace(left, right, inside.shape[1] - 1)
    y = np.linspace(top, bottom, inside.shape[0] - 1)
    rows, columns = np.diff(inside[:, 1:-1], axis=0).nonzero()
    across = np.column_stack([x[columns], y[rows], x[columns + 1], y[rows]])
    rows, columns = np.diff(inside[1:-1], axis=1).nonzero()
    down = np.column_stack([x[columns], y[rows], x[columns], y[rows + 1]])
    ends = np.concatenate([across, down]).reshape(-1, 2, 2)
    return np.pad(ends, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2).T


class _Picture(AxesImage):
    """An image that is coloured first and enlarged then, which takes a fraction of the time."""

    def make_image(self, renderer: Any, magnification: float = 1, unsampled: bool = False) -> Any:
        corners = np.multiply(self.get_window_extent().extents, magnification)
        left, bottom, right, top = corners.round()
        if unsampled or not (0 <= left < right and 0 <= bottom < top):  # Zoomed in, or flipped.
            return super().make_image(renderer, magnification, unsampled)
        low, high = self.get_clim()
        values: NDArray = np.ma.asarray(self.get_array()).filled(np.nan)
        colours = self.cmap((values[::-1] - low) / (high - low), self.get_alpha(), bytes=True)
        for axis, length in ((1, right - left), (0, top - bottom)):
            nearest = np.arange(0.5, length) * colours.shape[axis] / length
            colours = colours.take(nearest.astype(int), axis)
        return colours, left / magnification, bottom / magnification, IdentityTransform()


def _image(
    axes: Axes, values: NDArray, scale: Scale, extent: Extent, missing: str, opacity: float = 1
) -> None:
    image = _Picture(
        axes,
        cmap=colour_map(scale.colours).with_extremes(bad=missing),
        norm=Normalize(*scale.limits),
        interpolation="nearest",
        origin="upper",
        extent=extent,
        alpha=None if opacity == 1 else opacity,
    )
    image.set_data(values)
    axes.add_image(image)


def write(axes: Axes, x: float, y: float, text: str, va: str = "center", **style: Any) -> None:
    """Write plain text at a place of the grid."""
    if text:
        style |= {"size": FONT_SIZE, "va": va, "parse_math": False, "transform": axes.transData}
        axes.figure.text(x, y, text, **style)


def draw_bar(axes: Axes, scale: Scale, left: int, top: int, height: int) -> list[tuple[float, ...]]:
    """Draw a colour bar with its labels, and return its frame and ticks as a broken line."""
    (low, high), right = scale.limits, left + _BAR
    ramp = np.linspace(high, low, height)[:, None]
    _image(axes, ramp, scale, (left, right, top + height, top), _NO_VALUE)
    # Without the frame, a tick mark would pass for a minus sign.
    frame = [(left, top), (right, top), (right, top + height), (left, top + height), (left, top)]
    marks: list[tuple[float, ...]] = [*frame, (math.nan, math.nan)]
    for value, label in _ticks(scale, height).items():
        y = top + height * (high - value) / (high - low)
        write(axes, right + _TICK + 4, y, label)
        marks += [(right, y), (right + _TICK, y), (math.nan, math.nan)]
    beside = left + bar_width(scale, height)
    write(axes, beside, top + height / 2, scale.label, ha="right", ma="center", rotation=90)
    return marks


def bar_width(scale: Scale, height: int) -> int:
    """Return the width of a colour bar with its numbers and its label."""
    longest = max(map(len, _ticks(scale, height).values()))
    return _BAR + LETTER * (longest + 1) + _TICK + TEXT_LINE * len(scale.label.splitlines())


def _ticks(scale: Scale, height: int) -> Mapping[float, str]:
    return scale.ticks or _round_ticks(*scale.limits, min(height // 17, 6))


@lru_cache
def _round_ticks(low: float, high: float, count: int) -> dict[float, str]:
    """Return at most `count` + 1 round values from `low` to `high`, with their labels."""
    values = MaxNLocator(max(count, 3), steps=[1, 2, 5, 10]).tick_values(low, high)
    decimals = max(0, -math.floor(math.log10(values[1] - values[0]) + 1e-6))
    slack = 1e-6 * (high - low)
    inside = (float(v) for v in values if low - slack <= v <= high + slack)
    style = f".{decimals}f" if decimals <= _MOST_DECIMALS else ".4g"
    return {v: format(round(v, decimals) + 0.0, style).replace("-", "−") for v in inside}
