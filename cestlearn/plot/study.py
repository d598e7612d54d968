"""Region values over a study: subjects as points, with their group's mean and its interval."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cestlearn.evaluation.study import Cell, Study, numbers_of
from cestlearn.plot.axes_grid import wrapped_axes
from cestlearn.plot.colours import colours_of
from cestlearn.plot.figures import FONT_SIZE, Page, set_title, shortened
from cestlearn.plot.labels import printed_name, unit_label

_SCREEN, _MARGINS, _BETWEEN = Page(1250), 120, 75
"""Lengths in pixels. The margins are those of `axes_grid`."""
_MAX_TICKS = 8


def group_chart(
    study: Study, regions: Sequence[str], names: Sequence[str], page: Page = _SCREEN
) -> Figure:
    """Draw a chart for each map, with the regions along x and a colour for each group."""
    width = _width(max(len(regions) * max(55, 30 * len(study.groups)), 200), len(names), page)
    labels = [textwrap.fill(name, 24, max_lines=2, placeholder="…") for name in regions]
    is_tilted = max(map(len, "\n".join(labels).splitlines())) * 7 > width / len(regions)
    series = {
        group: [(group, study.times[0], region) for region in regions] for group in study.groups
    }
    places = np.arange(len(regions), dtype=float)
    figure, charts = _charts(
        study, series, places, names, width, 50 * is_tilted, page, joined=False
    )
    style: dict[str, Any] = (
        {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_tilted else {}
    )
    for axes in charts:
        axes.set_xticks(places, labels, parse_math=False, **style)
        axes.set_xlim(-0.6, len(regions) - 0.4)
    return figure


def time_chart(
    study: Study, regions: Sequence[str], names: Sequence[str], page: Page = _SCREEN
) -> Figure:
    """Draw a chart for each map over time, with a colour for each group and region."""
    numbers = numbers_of(study.times)
    places = np.array(numbers or range(len(study.times)), dtype=float)
    series = {
        ", ".join(filter(None, [group, region])): [(group, time, region) for time in study.times]
        for region in regions
        for group in study.groups
    }
    figure, charts = _charts(
        study, series, places, names, _width(210, len(names), page), 0, page, joined=True
    )
    for axes in charts:
        axes.set_xlabel(study.time_column or "", size=FONT_SIZE, parse_math=False)
        if numbers is None:
            step = 1 + (len(places) - 1) // _MAX_TICKS
            axes.set_xticks(places[::step], study.times[::step], parse_math=False)
        else:
            whole = all(number.is_integer() for number in numbers)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=whole))
    return figure


def _per_row(width: int, page: Page) -> int:
    return max(1, (page.width - _MARGINS + _BETWEEN) // (width + _BETWEEN))


def _width(wanted: int, n_charts: int, page: Page) -> int:
    """Return the width of each chart, which is `wanted` as far as the page allows."""
    room = (page.width - _MARGINS + _BETWEEN) // min(_per_row(wanted, page), n_charts) - _BETWEEN
    return room if page.is_filled else min(wanted, room)


def _charts(
    study: Study,
    series: Mapping[str, Sequence[tuple[str, str, str]]],
    places: np.ndarray,
    names: Sequence[str],
    width: int,
    room_below: int,
    page: Page,
    joined: bool,
) -> tuple[Figure, list[Axes]]:
    """Draw each series, which is a group, time and region for each of the `places` along x."""
    has_legend, colours = any(series), colours_of(list(series))
    per_row, gaps = _per_row(width, page), (_BETWEEN, _BETWEEN + room_below)
    figure, charts = wrapped_axes(len(names), per_row, (width, 170), gaps=gaps)
    n_columns = max(1, int(figure.bbox.width // (50 + 7 * max(map(len, series)))))
    _add_room(figure, has_legend * (30 + 19 * ((len(series) - 1) // n_columns)), room_below)
    steps = np.diff(np.unique(places))
    room = (steps.min() if len(steps) else 1) * (0.25 if joined else 0.8) / len(series)
    for column, (axes, name) in enumerate(zip(charts, names, strict=True)):
        for number, (label, cells) in enumerate(series.items()):
            x = places + room * (number - (len(series) - 1) / 2)
            own = [(*cell, name) for cell in cells]
            _draw(axes, study, own, x, room, colours[label], joined)
        if any(cells[0][2] in study.pairs for cells in series.values()):
            axes.axhline(0, color="#999999", lw=0.8, zorder=0)
        set_title(axes, shortened(printed_name(name), width + 30))
        if column % per_row == 0 or unit_label(name) != unit_label(names[column - 1]):
            axes.set_ylabel(unit_label(name), size=FONT_SIZE)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.tick_params(labelsize=FONT_SIZE)
        axes.ticklabel_format(axis="y", style="plain", useOffset=False)
    if has_legend:
        handles = [Line2D([], [], color=colour, marker="s") for colour in colours.values()]
        legend = figure.legend(
            handles, list(series), loc=9, ncols=n_columns, frameon=False, fontsize=FONT_SIZE
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure, charts


def _add_room(figure: Figure, above: int, below: int) -> None:
    """Make a figure taller by some pixels, and leave its charts their size."""
    height = figure.bbox.height
    whole = height + above + below
    figure.set_figheight(whole / figure.dpi)
    for axes in figure.axes:
        left, bottom, width, own = axes.get_position().bounds
        axes.set_position((left, (bottom * height + below) / whole, width, own * height / whole))


def _draw(
    axes: Axes,
    study: Study,
    cells: Sequence[Cell],
    x: np.ndarray,
    room: float,
    colour: str,
    joined: bool,
) -> None:
    """Draw one series. A lone subject has no interval, so its bar is its own standard error."""
    each = [study.cells.get(cell, {}) for cell in cells]
    means = [study.mean_of(cell) for cell in cells]
    individuals = list(dict.fromkeys(name for own in each for name in own))
    values = np.full((len(individuals), len(cells) + 1), np.nan)  # NaN parts their lines.
    for column, own in enumerate(each):
        values[list(map(individuals.index, own)), column] = [one.value for one in own.values()]
    if len(individuals) > 1:
        beside = np.linspace(-0.4, -0.15, len(individuals))[:, None]
        spread = beside * room + np.append(x, np.nan)
        style = "o-" if joined else "o"
        axes.plot(
            spread.ravel(), values.ravel(), style, color=colour, ms=4, lw=0.5, alpha=0.55, mew=0
        )
    ends = [(mean.ci_low, mean.ci_high, np.nan) for mean in means]
    if not study.has_replicates:
        lone = [next(iter(own.values()), (np.nan, np.nan)) for own in each]
        ends = [(one[0] - one[1], one[0] + one[1], np.nan) for one in lone]
    axes.plot(np.repeat(x, 3), np.ravel(ends), "_-", color=colour, lw=1.3, ms=6)
    centres = np.array([mean.mean for mean in means])
    known = np.isfinite(centres)
    axes.plot(x[known], centres[known], "s-" if joined else "s", color=colour, ms=5, lw=1.5)
