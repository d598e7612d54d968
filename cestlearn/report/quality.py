"""The quality page of every report."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cestlearn.core.scan import Grid
from cestlearn.core.status import Status
from cestlearn.evaluation.quality import Quality, QualityRow
from cestlearn.report.maps import Slicer, style_of, title_of
from cestlearn.report.page import Section, embed, new_figure
from cestlearn.report.plots import level_name
from cestlearn.report.tables import Table, format_share, status_table

_MAX_DRAWN = 12
_LEGEND = (
    "Medians over the mask. Noise and residual are in Z: a residual far above the noise means that "
    "the pools do not suit the spectra."
)


def quality_table(rows: Sequence[QualityRow]) -> Table:
    def number(value: float, form: str) -> str:
        return "n/a" if math.isnan(value) else format(value, form)

    header = ["subject", "voxels", "without values", "noise", "residual", "B0 (ppm)"]
    header += ["B0 spread", "B1", "at a bound", "motion (voxels)", "suspect frames"]
    return [
        header,
        *(
            [
                row.subject,
                str(row.n_voxels),
                format_share(row.without_values, 1),
                *(number(value, ".4f") for value in (row.noise, row.residual)),
                *(number(value, ".2f") for value in (row.b0_shift, row.b0_spread, row.relative_b1)),
                format_share(row.at_bound),
                number(row.motion_voxels, ".2f"),
                str(row.n_suspect_frames),
            ]
            for row in rows
        ),
    ]


def table_section(rows: Sequence[QualityRow]) -> Iterator[Section]:
    if rows:
        yield Section("Quality", _LEGEND, quality_table(rows))


def scan_sections(quality: Quality) -> Iterator[Section]:
    """For the report of one scan."""
    yield Section("Quality", _LEGEND, quality_table([quality.row]), _figures(quality, frames=True))
    yield Section("Quality: voxels without values", table=status_table(quality.status))
    if quality.at_bound:
        text = "There the bound set the value, and not the spectrum."
        yield Section("Quality: parameters at a bound", text, _bounds_table(quality))


def cohort_sections(qualities: Sequence[Quality]) -> Iterator[Section]:
    """Subjects with something to look at are drawn first."""

    def stands_out(quality: Quality) -> bool:
        return any(s.suspects for s in quality.frames) or any(t.has_moved for t in quality.tracks)

    yield from table_section([quality.row for quality in qualities])
    for quality in sorted(qualities, key=stands_out, reverse=True)[:_MAX_DRAWN]:
        figures = _figures(quality, frames=stands_out(quality))
        table = _bounds_table(quality) if quality.at_bound else []
        yield Section(f"Quality of {quality.subject}", table=table, images=figures, folded=True)


def _bounds_table(quality: Quality) -> Table:
    ranked = sorted(quality.at_bound.items(), key=lambda item: -sum(item[1]))
    rows = [[name, *(format_share(share, 1) for share in shares)] for name, shares in ranked]
    return [["parameter", "voxels at its lower bound", "at its upper bound"], *rows]


def _figures(quality: Quality, frames: bool) -> list[str]:
    figures = [_overview(quality)] * quality.grid.is_image
    return [embed(figure) for figure in figures + ([_frames(quality)] if frames else [])]


def _overview(quality: Quality) -> Figure:
    slicer, n_panels = Slicer(quality.grid), 1 + len(quality.maps)
    figure = new_figure(2.5 * n_panels, 2.4)
    first, *others = figure.subplots(1, n_panels, squeeze=False)[0]
    show_mask(first, quality.grid, quality.backdrop, quality.status != Status.OK)
    for axes, (name, values) in zip(others, quality.maps.items(), strict=True):
        figure.colorbar(slicer.show(axes, values, *style_of(name, values)), shrink=0.8)
        axes.set_title(title_of(name), fontsize=10)
    return figure


def show_mask(axes: Axes, grid: Grid, backdrop: torch.Tensor, failed: torch.Tensor) -> None:
    """The whole slice, so that a mask that misses the object shows."""
    whole = Slicer(Grid(torch.ones_like(grid.mask), grid.placement), grid.mask.flatten())
    finite = backdrop.nan_to_num(0, 0, 0).flatten()
    whole.show(axes, finite, (0, float(np.percentile(finite[grid.mask.flatten()], 99))), "gray")
    marks = whole.plane(grid.to_volume(failed.float(), fill=-1).flatten())
    axes.imshow(np.where(marks[..., None] > 0, [1, 0.2, 0.1, 1], 0), aspect=axes.get_aspect())
    if min(marks.shape) > 1 and (marks < 0).any():
        axes.contour(marks >= 0, [0.5], colors="gold", linewidths=0.8)
    axes.set_title("mask" + "; red has no values" * bool(failed.any()), fontsize=10)


def _frames(quality: Quality) -> Figure:
    n_rows = 3 if quality.tracks else 1
    figure = new_figure(12, 0.6 + 1.7 * n_rows)
    # Motion is followed before repeats are averaged, and then there are more frames.
    same = all(len(track.steps) == len(quality.frames[0].signal) for track in quality.tracks[:1])
    top, *motion = figure.subplots(n_rows, sharex=same, squeeze=False)[:, 0]
    for series in quality.frames:
        numbers = np.arange(1, len(series.signal) + 1)
        top.plot(numbers, series.signal, ".-", linewidth=0.8, label=level_name(series.b1_ut))
        if odd := list(series.suspects):
            marked = series.signal[[number - 1 for number in odd]]
            top.plot(odd, marked, "o", color="red", fillstyle="none", ms=9, label="suspect")
    top.set(ylabel="mean signal", ylim=(0, 1.08))
    top.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(top)
    if motion:
        _draw_motion(quality, *motion)
    figure.axes[-1].set_xlabel("frame, in the order of acquisition")
    return figure


def _draw_motion(quality: Quality, shifts: Axes, turns: Axes) -> None:
    placement = quality.grid.placement
    unit = "voxels" if placement is None else placement.unit.replace("unknown", "mm")
    styles = ("-", "--", ":", "-.")
    for index, track in enumerate(quality.tracks):
        numbers = np.arange(1, len(track.steps) + 1)
        for axes, values in ((shifts, track.steps[:, :3]), (turns, track.steps[:, 3:].rad2deg())):
            for axis, name in enumerate("xyz"):
                label = f"{name}, {track.name}" if len(quality.tracks) > 1 else name
                style = f"C{axis + 2}" + ("s" if len(numbers) == 1 else styles[index % 4])
                axes.plot(numbers, values[:, axis], style, linewidth=1, label=label)
            for number in numbers[~track.measured.numpy()]:
                axes.axvspan(number - 0.5, number + 0.5, color="0.92", linewidth=0, zorder=0)
    size = min(quality.grid.voxel_size or [1])
    for axes, label, least in ((shifts, f"shift ({unit})", size / 2), (turns, "turn (°)", 0.5)):
        low, high = axes.get_ylim()
        axes.set(ylabel=label, ylim=(min(low, -least), max(high, least)))
    moved = any(track.has_moved for track in quality.tracks)
    verdict = "The subject moved." if moved else "The subject counts as still."
    shifts.set_title(f"{verdict} Shaded frames are placed between their neighbours.", fontsize=10)
    _legend(shifts)


def _legend(axes: Axes) -> None:
    handles = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    axes.legend(
        handles.values(),
        handles,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize=8,
        frameon=False,
    )
