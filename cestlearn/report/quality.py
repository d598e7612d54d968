"""The quality page of every report."""

from collections.abc import Iterator, Sequence

from cestlearn.evaluation.quality import DIP_SHIFT, Quality, QualityRow
from cestlearn.plot.labels import format_number
from cestlearn.plot.quality import frame_charts, quality_maps
from cestlearn.report.page import Section
from cestlearn.report.pictures import Picture, embed
from cestlearn.report.tables import Table, format_share, status_table

_MAX_DRAWN = 12
_LEGEND = (
    "The values are medians over the mask. The noise and the residual are fractions of M0. A "
    "residual far above the noise means that the pools do not suit the spectra."
)
_DIP = (
    "The B0 map stands beside the shift of the water dip. The two should look alike, except where "
    "the spectra oscillate around water."
)


def _quality_table(rows: Sequence[QualityRow]) -> Table:
    header = ["subject", "voxels", "without values", "noise", "residual", "B0 (ppm)"]
    header += ["B0 spread", "B1", "at a bound", "motion (voxels)", "suspect frames"]
    table = [header]
    for row in rows:
        cells = [row.subject, str(row.n_voxels), format_share(row.without_values, 1)]
        cells += [format_number(value, ".4f") for value in (row.noise, row.residual)]
        cells += [format_number(v, ".2f") for v in (row.b0_shift, row.b0_spread, row.relative_b1)]
        cells += [format_share(row.at_bound), format_number(row.motion_voxels, ".2f")]
        table.append([*cells, str(row.n_suspect_frames)])
    return table


def table_section(rows: Sequence[QualityRow]) -> Iterator[Section]:
    """Yield a section with one row of quality figures for each subject, if there are any."""
    if rows:
        yield Section("Quality", _LEGEND, _quality_table(rows))


def scan_sections(quality: Quality) -> Iterator[Section]:
    """Yield the quality sections of one scan's report."""
    text = f"{_LEGEND} {_DIP}" if DIP_SHIFT in quality.maps else _LEGEND
    yield Section("Quality", text, _quality_table([quality.row]), _figures(quality, frames=True))
    yield Section("Quality: voxels without values", table=status_table(quality.status))
    if quality.at_bound:
        text = (
            "In these voxels a parameter has reached its limit in the pool table, so the spectrum "
            "does not determine its value. That is usual for the width and centre of a weak pool."
        )
        yield Section("Quality: parameters at a bound", text, _bounds_table(quality))


def cohort_sections(qualities: Sequence[Quality]) -> Iterator[Section]:
    """Yield the table of all subjects, and figures of up to 12: first those that stand out."""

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


def _figures(quality: Quality, frames: bool) -> list[Picture]:
    images = [embed(quality_maps(quality))] if quality.grid.is_image else []
    return [*images, embed(frame_charts(quality))] if frames else images
