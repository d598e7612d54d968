"""The one layout of maps: rows of panels, with titles and colour bars.

Neighbours in a row that are given the same `Scale` object share one colour bar, on their right,
and so do rows that follow each other. This draws one row for each map, with the fit and a model
on the fit's scale:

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
from itertools import accumulate, zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cestlearn.plot.figures import (
    LETTER,
    TEXT_LINE,
    Page,
    fitted_title,
    pixel_figure,
    shortened,
    text_width,
)
from cestlearn.plot.panel_drawing import bar_width, draw_bar, draw_panel, write
from cestlearn.plot.panels import Panel

# Lengths in pixels. A colour bar's room includes its labels.
_SCREEN, _SIDE, _SMALLEST_SIDE = 1250, 215, 130
_GAP, _BAR_ROOM, _LONGEST_BAR, _SWATCH = 8, 82, 200, 22


def gallery(panels: Sequence[Panel], caption: str = "", side: int = _SIDE) -> Figure:
    """Draw the panels in as few rows of equal length as fit on a screen. See `map_grid`."""
    width = max(_size(panel, side)[0] for panel in panels) + _GAP + _BAR_ROOM
    return map_grid(wrapped(panels, _SCREEN // width), caption=caption, side=side)


def wrapped(panels: Sequence[Panel], per_row: int) -> list[list[Panel]]:
    """Split panels into as few rows of about equal length as have at most `per_row` each."""
    length = math.ceil(len(panels) / math.ceil(len(panels) / max(1, per_row)))
    return [list(panels[first : first + length]) for first in range(0, len(panels), length)]


def map_grid(
    rows: Sequence[Sequence[Panel]],
    column_titles: Sequence[str] = (),
    row_labels: Sequence[str] = (),
    caption: str = "",
    side: int = _SIDE,
    page: Page | None = None,
    legend: Mapping[str, str] | None = None,
) -> Figure:
    """Draw rows of panels, and below them a `legend` of colours by name and a `caption`.

    `column_titles` take the place of the first row's own titles. `side` is a panel's longer side
    in pixels, and shrinks if a row would be wider than a screen, or than a printed `page`.
    """
    titles = [[panel.title for panel in row] for row in rows]
    titles[0] = list(column_titles) or titles[0]
    bars, start = _bars(rows), _GAP + TEXT_LINE * any(row_labels)
    rooms = np.zeros((len(rows), max(map(len, rows))), dtype=int)
    for r, c in bars:
        needed = max(bar_width(rows[r][c].scale, height) for height in (_SMALLEST_SIDE, _SIDE))
        rooms[r, c] = needed + 2 * _GAP
    spare = (page.width if page else _SCREEN) - start - rooms.max(axis=0).sum()
    room = max(int(spare) // rooms.shape[1] - _GAP, _GAP)
    if page:
        side = 2 * room if page.is_filled else side
        sizes = [[_size_within(panel, room, side) for panel in row] for row in rows]
        titles = [[fitted_title(title, room + 2) for title in row] for row in titles]
    else:
        side = min(side, max(side * room // _size(rows[0][0], side)[0], _SMALLEST_SIDE))
        sizes = [[_size(panel, side) for panel in row] for row in rows]

    lettered, widths = _lettered(rows, everywhere=page is not None), np.zeros_like(rooms)
    for r, row in enumerate(rows):
        for c in range(len(row)):
            widths[r, c] = max(sizes[r][c][0] + rooms[r, c] + _GAP, text_width(titles[r][c]) + 4)
    headers = [TEXT_LINE * max(len(title.splitlines()) for title in row) for row in titles]
    tall = [max(height for _, height in row) for row in sizes]
    below = [
        _GAP + (TEXT_LINE if any(r == at for at, _ in lettered) else _GAP) for r in range(len(rows))
    ]
    if row_labels and not page:
        tall = [max(h, text_width(label)) for h, label in zip(tall, row_labels, strict=True)]
    lengths, reaches = {}, {}
    for (r, c), last in bars.items():
        spanned = sum(tall[r : last + 1]) + sum(below[r:last]) + sum(headers[r + 1 : last + 1])
        length = min(spanned, max(sizes[r][c][1], _LONGEST_BAR)) if last > r else sizes[r][c][1]
        lengths[r, c] = max(length, text_width(rows[r][c].scale.label))
        # The bar stands clear of the later rows that it runs along.
        reaches[r, c] = (
            max(sizes[r][c][0], widths[r + 1 : last + 1, c].max(initial=0) - _GAP) + _GAP
        )
        widths[r, c] = max(widths[r, c], reaches[r, c] + rooms[r, c])
        below[last] = max(below[last], lengths[r, c] - spanned + 2 * _GAP)
    lefts = list(accumulate(widths.max(axis=0).tolist(), initial=start))
    tops = list(accumulate(map(sum, zip(headers, tall, below, strict=True)), initial=_GAP))

    whole = max(lefts[-1], page.width) if page and page.is_filled else lefts[-1]
    keys = _legend_places(legend or {}, start, whole, tops[-1])
    under = max((y + TEXT_LINE for _, y in keys.values()), default=tops[-1] - 4)
    lines = textwrap.wrap(caption, max(1, (whole - start) // (LETTER - 1)))
    bottom = under + 4 + TEXT_LINE * len(lines)
    figure = pixel_figure(whole, bottom)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, whole), ylim=(bottom, 0))
    axes.set_axis_off()
    marks = []
    for r, row in enumerate(rows):
        top = tops[r] + headers[r]
        for c, (panel, left, (width, height)) in enumerate(zip(row, lefts, sizes[r], strict=False)):
            if not panel.is_gap:
                draw_panel(axes, panel, (left, left + width, top + height, top))
            write(axes, left, top - 4, titles[r][c], va="bottom")
            if panel.sides and (r, c) in lettered:
                write(axes, left, top + height + 3, panel.sides[0], va="top")
                write(axes, left + width, top + height + 3, panel.sides[1], va="top", ha="right")
            if (r, c) in bars:
                marks += draw_bar(axes, panel.scale, left + reaches[r, c], top, lengths[r, c])
        if row_labels:
            label = shortened(row_labels[r], tall[r] + below[r])
            write(axes, 1.5 * _GAP, top + tall[r] / 2, label, ha="center", rotation=90)
    if marks:
        axes.plot(*np.transpose(marks), color="black", lw=0.6)
    _draw_legend(axes, legend or {}, keys)
    write(axes, start, under, "\n".join(lines), va="top")
    return figure


def _bars(rows: Sequence[Sequence[Panel]]) -> dict[tuple[int, int], int]:
    """Return the row and column of each panel that has a colour bar, and the last row it serves."""
    bars: dict[tuple[int, int], int] = {}
    shared = None
    for r, row in enumerate(rows):
        has_one_scale = len({panel.scale for panel in row}) == 1
        fits_under = shared and has_one_scale and len(row) <= len(rows[shared[0]])
        if shared and fits_under and row[0].scale is rows[shared[0]][0].scale:
            bars[shared] = r
            continue
        for c, (panel, after) in enumerate(zip_longest(row, row[1:])):
            if panel.scale is not (after and after.scale) and panel.scale.ticks != {}:
                bars[r, c] = r
        shared = (r, len(row) - 1) if has_one_scale and (r, len(row) - 1) in bars else None
    return bars


def _lettered(rows: Sequence[Sequence[Panel]], everywhere: bool) -> set[tuple[int, int]]:
    """Return the panels whose sides are named. On a screen, the first stands for all like it."""
    shown = {(r, c): p for r, row in enumerate(rows) for c, p in enumerate(row) if not p.is_gap}
    if not everywhere and len({panel.sides for panel in shown.values()}) == 1:
        shown = {(0, 0): rows[0][0]}
    return {place for place, panel in shown.items() if panel.sides}


def _shape(panel: Panel) -> float:
    """Return a panel's height over its width."""
    rows, columns = panel.pixels.shape[:2]
    return rows * panel.pixel_aspect / columns if min(rows, columns) > 1 else 1


def _size(panel: Panel, side: int) -> tuple[int, int]:
    (rows, columns), shape = panel.pixels.shape[:2], _shape(panel)
    width, height = max(20, round(side / max(shape, 1))), max(60, round(side * min(shape, 1)))
    # Every voxel gets a pixel, or a thin lesion could vanish.
    growth = min(max(1, columns / width, rows / height), _SCREEN / side)
    return round(growth * width), round(growth * height)


def _size_within(panel: Panel, width: int, side: int) -> tuple[int, int]:
    """Return a panel's size in print, where it keeps its true shape."""
    across = min(width, side / max(_shape(panel), 1))
    return max(1, round(across)), max(1, round(across * _shape(panel)))


def _legend_places(
    legend: Mapping[str, str], left: int, right: int, top: int
) -> dict[str, tuple[int, int]]:
    places, x, y = {}, left, top
    for name in legend:
        width = _SWATCH + text_width(name) + 2 * _GAP
        if x > left and x + width > right:
            x, y = left, y + TEXT_LINE
        places[name], x = (x, y), x + width
    return places


def _draw_legend(
    axes: Axes, legend: Mapping[str, str], places: Mapping[str, tuple[int, int]]
) -> None:
    for name, (x, y) in places.items():
        axes.plot([x, x + _SWATCH - _GAP], [y + 4, y + 4], color=legend[name], lw=2)
        write(axes, x + _SWATCH, y + 4, shortened(name, int(axes.get_xlim()[1]) - x - _SWATCH))
