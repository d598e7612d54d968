"""The report of `wasabi`."""

from collections.abc import Sequence
from pathlib import Path

from cestlearn.core.cautions import CestWarning
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.tensors import quantiles_of
from cestlearn.evaluation.quality import Quality
from cestlearn.plot.labels import title_of
from cestlearn.plot.slices import Slicer, map_gallery
from cestlearn.report.methods.paragraph import methods_section
from cestlearn.report.methods.preparation import processing
from cestlearn.report.page import Section, write_page
from cestlearn.report.pictures import embed
from cestlearn.report.quality import scan_sections
from cestlearn.report.tables import Table


def field_table(maps: ParameterMaps) -> Table:
    """Return the median and the 5th and 95th percentile of each field map."""
    shares = (0.05, 0.5, 0.95)
    rows = [
        [title_of(name), *(f"{value:.3f}" for value in quantiles_of(maps[name], shares))]
        for name in maps.names
    ]
    return [["map", "5th percentile", "median", "95th percentile"], *rows]


def write_field_report(
    path: Path,
    maps: ParameterMaps,
    quality: Quality,
    steps: Sequence[str],
    cautions: Sequence[CestWarning],
) -> None:
    """Write the page of one WASABI scan's B0 and B1 maps."""
    slicer = Slicer(quality.grid)
    gallery = [embed(map_gallery(slicer, maps, maps.names))]
    sections = [
        Section("Maps", slicer.caption, field_table(maps), gallery),
        *scan_sections(quality),
        Section("Processing", items=steps),
        methods_section(processing(quality, steps, corrects=False)),
    ]
    write_page(path, f"WASABI: {quality.subject}", cautions, sections)
