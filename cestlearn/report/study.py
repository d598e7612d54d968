"""The top report of a cohort or a time series: maps side by side, groups and time courses."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from cestlearn.core.map_names import amplitude_names
from cestlearn.evaluation.regions import WHOLE_MASK, Estimate
from cestlearn.evaluation.study import Cell, ScanValues, Study
from cestlearn.plot.drawing import Drawing
from cestlearn.plot.labels import short_name
from cestlearn.plot.scan_mosaic import PER_ROW, Thumbnails, scan_mosaics
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.regions import format_estimate, how_estimated
from cestlearn.report.tables import Table, format_value

_MAX_SCANS_DRAWN, _MAX_REGIONS_DRAWN, _MAX_LINES, _MAX_TIME_FIGURES = 48, 16, 6, 4


def study_sections(
    study: Study, thumbnails: Sequence[Thumbnails], has_files: bool = True
) -> list[Section]:
    """Return the sections that show a study's scans together.

    `has_files` says that the folder has groups.csv, and the groups are those of a subjects table.
    """
    sections = list(_maps_section(study, thumbnails))
    text = "Each value is one subject's estimate ± its standard error, which is the bar."
    if study.has_replicates:
        text = (
            "Squares are means over subjects, bars and brackets their 95% confidence intervals "
            "(Student's t), and points the subjects."
        )
        if has_files and study.group_column:
            text += f" The groups are those of the column '{study.group_column}'."
        if has_files:
            text += " groups.csv has every map."
    kinds = dict.fromkeys(map(how_estimated, study.scans))
    whole = f"{text} '{WHOLE_MASK}' is the whole mask. {' '.join(kinds)}"
    sections.append(_values_section(study, "Regions", whole, study.regions))
    if study.pairs:
        text += " The difference is taken within each scan."
        sections.append(_values_section(study, "Differences between regions", text, study.pairs))
    if study.has_replicates:
        text = "Each scan's estimate ± standard error, as in regions.csv."
        sections.append(Section("Regions of each scan", text, _scans_table(study), folded=True))
    return sections


def _maps_section(study: Study, thumbnails: Sequence[Thumbnails]) -> Iterator[Section]:
    if not thumbnails:
        return
    scans = {scan.subject: scan for scan in study.scans}
    shown = sorted(thumbnails, key=lambda one: study.rank_of(scans[one.subject]))[:_MAX_SCANS_DRAWN]
    names: Sequence[str] = study.quoted_names
    if len(shown) > PER_ROW:
        names = amplitude_names(tuple(names)) or names
    text = "One slice of each scan, with one colour scale for each map. Grey marks no value."
    if any(panel.outlined is not None for one in shown for panel in one.panels.values()):
        text += " The yellow line goes around the regions."
    if len(orientations := {one.orientation for one in shown}) == 1:
        text += f" {orientations.pop()}"
    if len(shown) < len(thumbnails):
        text += f" These are the first {len(shown)} of {len(thumbnails)} scans."
    titles = [_title(study, scans[one.subject]) for one in shown]
    figures = scan_mosaics(shown, titles, names, together=len(study.times))
    yield Section("Maps", text, images=list(map(embed, figures)))


def _title(study: Study, scan: ScanValues) -> str:
    """Name a scan in short lines: whose it is, its group and its time."""
    group, time = study.place_of(scan)
    lines = [study.individual_of(scan) if time else scan.subject, group]
    lines.append(time and f"{study.time_column} {time}")
    return "\n".join(
        line if len(line) <= 16 else f"{line[:7]}…{line[-8:]}" for line in lines if line
    )


def _values_section(study: Study, heading: str, text: str, regions: Sequence[str]) -> Section:
    names, drawn = study.quoted_names, regions[:_MAX_REGIONS_DRAWN]
    if study.time_column:
        count = max(1, _MAX_LINES // len(study.groups))
        drawn = drawn[: count * _MAX_TIME_FIGURES]
        parts = [drawn[first : first + count] for first in range(0, len(drawn), count)]
        figures = [Drawing("study:time_chart", study, part, names) for part in parts]
    else:
        figures = [Drawing("study:group_chart", study, drawn, names)]
    if len(drawn) < len(regions):
        text += f" The figures show the first {len(drawn)} of the {len(regions)} in the table."
    return Section(heading, text, _means_table(study, regions), list(map(embed, figures)))


def _means_table(study: Study, regions: Sequence[str]) -> Table:
    names, headings = study.quoted_names, (study.group_column, study.time_column)
    table = [["region", *filter(None, headings), "subjects", *map(short_name, names)]]
    for region, group, time in product(regions, study.groups, study.times):
        cells = [(group, time, region, name) for name in names]
        if count := max(len(study.cells.get(cell, ())) for cell in cells):
            values = [_format_mean(study, cell, count) for cell in cells]
            table.append([region, *filter(None, (group, time)), str(count), *values])
    return table


def _format_mean(study: Study, cell: Cell, count: int) -> str:
    estimates, mean = list(study.cells.get(cell, {}).values()), study.mean_of(cell)
    if math.isnan(mean.sd):
        return format_estimate(estimates[0] if estimates else Estimate(), mean.map)
    numbers = (format_value(value, mean.map) for value in (mean.mean, mean.ci_low, mean.ci_high))
    text = "{} [{}, {}]".format(*numbers)
    if missed := sum(one.detected == "no" for one in estimates):
        text += f" (not detected in {missed})"
    return text if mean.n_subjects == count else f"{text} ({mean.n_subjects} subjects)"


def _scans_table(study: Study) -> Table:
    names = study.quoted_names
    table = [["scan", "region", *map(short_name, names)]]
    for scan in study.scans:
        for region, own in {**scan.regions, **scan.differences}.items():
            cells = (format_estimate(own.get(name, Estimate()), name) for name in names)
            table.append([scan.subject, region, *cells])
    return table
