"""Line charts for the report of a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cestlearn.report.canvas import INK, blank, font, ticks

COLOURS = (
    "#1f77b4",
    "#ff7f0e",
    "#2ca02c",
    "#d62728",
    "#9467bd",
    "#8c564b",
    "#e377c2",
    "#17becf",
    "#bcbd22",
    "#393b79",
    "#f7b6d2",
    "#98df8a",
)
_LEFT, _TOP, _RIGHT, _BOTTOM = 62, 24, 12, 22
_FINER = 2
"""Pillow draws no smooth lines, so they are drawn larger and then averaged."""
_LEGEND_ROW = 16


@dataclass(frozen=True, eq=False)
class Line:
    x: ArrayLike
    y: ArrayLike
    colour: str = INK
    label: str = ""
    joined: bool = True
    dot: float = 0
    """The radius of each point's mark."""


@dataclass(frozen=True)
class Axis:
    """It runs from `first`, at the left or the bottom, to `last`."""

    label: str
    first: float
    last: float
    marks: Mapping[float, str] | None = None

    @classmethod
    def around(cls, label: str, values: Sequence[ArrayLike]) -> "Axis":
        flat = np.concatenate([np.ravel(np.asarray(part)) for part in values])
        low, high = (float(f(flat, where=np.isfinite(flat), initial=0)) for f in (np.min, np.max))
        margin = 0.06 * (high - low) or 0.01
        return cls(label, low - margin, high + margin)

    def share(self, values: ArrayLike) -> np.ndarray:
        return (np.asarray(values, dtype=float) - self.first) / (self.last - self.first)


def chart(
    lines: Sequence[Line],
    x: Axis,
    y: Axis,
    size: tuple[int, int],
    title: str = "",
    bands: Sequence[tuple[float, float]] = (),
    legend: bool = True,
) -> Image.Image:
    """`size` is that of the plotted area. `bands` are shaded ranges of x."""
    width, height = size
    keys = {line.label: line for line in lines if line.label and legend}
    legend_width = max((24 + round(font(12).getlength(label)) for label in keys), default=0)
    picture, pen = blank(
        _LEFT + width + _RIGHT + legend_width,
        _TOP + max(height + _BOTTOM + 16 * bool(x.label), _LEGEND_ROW * len(keys)),
    )
    picture.paste(_plotted(lines, x, y, size, bands), (_LEFT, _TOP))
    right, bottom = _LEFT + width, _TOP + height
    pen.rectangle((_LEFT, _TOP, right, bottom), outline=INK)
    for value, label in (x.marks or ticks(x.first, x.last, 8, whole=True)).items():
        at = _LEFT + round(width * float(x.share(value)))
        pen.line([(at, bottom), (at, bottom + 3)], INK)
        pen.text((at, bottom + 6), label, INK, font(12), anchor="mt")
    for value, label in (y.marks or ticks(y.first, y.last, max(3, height // 45))).items():
        at = bottom - round(height * float(y.share(value)))
        pen.line([(_LEFT - 3, at), (_LEFT, at)], INK)
        pen.text((_LEFT - 6, at), label, INK, font(12), anchor="rm")
    pen.text((_LEFT, _TOP - 7), ": ".join(filter(None, (y.label, title))), INK, font(), anchor="ls")
    pen.text((_LEFT + width / 2, bottom + 22), x.label, INK, font(), anchor="mt")
    for row, (label, line) in enumerate(keys.items()):
        at = _TOP + 8 + row * _LEGEND_ROW
        if line.joined:
            pen.line([(right + 10, at), (right + 24, at)], line.colour, 3)
        else:
            pen.circle((right + 17, at), line.dot, line.colour)
        pen.text((right + 30, at), label, INK, font(12), anchor="lm")
    return picture


def _plotted(
    lines: Sequence[Line],
    x: Axis,
    y: Axis,
    size: tuple[int, int],
    bands: Sequence[tuple[float, float]],
) -> Image.Image:
    width, height = _FINER * size[0], _FINER * size[1]
    area, pen = blank(width, height)
    for band in bands:
        left, right = sorted(width * x.share(band))
        pen.rectangle((left, 0, right, height), "#ebebeb")
    for line in lines:
        points = np.column_stack([width * x.share(line.x), height * (1 - y.share(line.y))])
        points = points[np.isfinite(points).all(axis=1)].clip(-1e4, 1e4)
        if line.joined:
            pen.line(points.ravel().tolist(), line.colour, _FINER + 1)
        for point in points.tolist() if line.dot else ():
            pen.circle(point, _FINER * line.dot, line.colour)
    return area.reduce(_FINER)
