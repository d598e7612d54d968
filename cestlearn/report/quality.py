"""The quality page of every report."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from cestlearn.core.status import Status
from cestlearn.evaluation.quality import Quality, QualityRow
from cestlearn.plot.labels import level_name
from cestlearn.plot.slices import Slicer
from cestlearn.report.canvas import tiled
from cestlearn.report.charts import COLOURS, Axis, Line, chart
from cestlearn.report.page import Section, embed
from cestlearn.report.panels import gallery, map_panel, mask_panel
from cestlearn.report.tables import Table, format_share, status_table

_MAX_DRAWN = 12
_CHART = (960, 120)
_FRAME = "frame, in the order of acquisition"
_SHADING = "shaded frames are placed between their neighbours"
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
    figures = [_overview(quality)] if quality.grid.is_image else []
    return [embed(figure) for figure in figures + ([_frames(quality)] if frames else [])]


def _overview(quality: Quality) -> Image.Image:
    slicer = Slicer(quality.grid)
    mask = mask_panel(quality.grid, quality.backdrop, quality.status != Status.OK)
    return gallery([mask, *(map_panel(slicer, *entry) for entry in quality.maps.items())])


def _frames(quality: Quality) -> Image.Image:
    lines = []
    for index, series in enumerate(quality.frames):
        numbers, colour = np.arange(1, len(series.signal) + 1), COLOURS[index % len(COLOURS)]
        lines.append(Line(numbers, series.signal, colour, level_name(series.b1_ut), dot=2))
        if odd := list(series.suspects):
            marked = series.signal[[number - 1 for number in odd]]
            lines.append(Line(odd, marked, "red", "suspect", joined=False, dot=5))
    # A track has more frames than its signal if repeats are averaged.
    lengths = [len(s.signal) for s in quality.frames] + [len(t.steps) for t in quality.tracks]
    rows = [(lines, Axis("mean signal", 0, 1.08), "", []), *_motion(quality)]
    charts = []
    for number, (lines, y, title, bands) in enumerate(rows, start=1):
        x = Axis(_FRAME * (number == len(rows)), 0, max(lengths) + 1)
        charts.append(chart(lines, x, y, _CHART, title, bands))
    return tiled(charts, 1)


def _motion(quality: Quality) -> Iterator[tuple[list[Line], Axis, str, list[tuple[float, float]]]]:
    """The lines, axis, title and shading of each track's shifts and turns."""
    tracks, placement = quality.tracks, quality.grid.placement
    unit = "voxels" if placement is None else placement.unit.replace("unknown", "mm")
    moved = any(track.has_moved for track in tracks)
    verdict = "the subject moved" if moved else "the subject counts as still"
    kinds = (
        (f"shift ({unit})", [t.steps[:, :3] for t in tracks], min(quality.grid.voxel_size or [1])),
        ("turn (°)", [t.steps[:, 3:].rad2deg() for t in tracks], 1),
    )
    for index, track in enumerate(tracks):
        numbers, name = np.arange(1, len(track.steps) + 1), f"{track.name}, " * (len(tracks) > 1)
        bands = [(n - 0.5, n + 0.5) for n in numbers[~track.measured.numpy()]]
        titles = (verdict, _SHADING * bool(bands))
        for (label, values, least_range), title in zip(kinds, titles, strict=True):
            lines = [
                Line(numbers, values[index][:, i], COLOURS[2 + i], axis, dot=1.5)
                for i, axis in enumerate("xyz")
            ]
            y = Axis.around(name + label, [*values, [-least_range / 2, least_range / 2]])
            yield lines, y, title, bands
