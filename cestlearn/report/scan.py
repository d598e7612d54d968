"""The reports of `fit` and `predict`."""

from dataclasses import dataclass
from pathlib import Path

from cestlearn.core.scan import Grid, ParameterMaps, Spectra, headline_names
from cestlearn.physics.pools import PoolTable
from cestlearn.report.maps import Slicer, map_gallery
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.plots import example_spectra
from cestlearn.report.tables import Table, parameter_table, status_table


@dataclass(frozen=True, eq=False)
class FitDetails:
    table: PoolTable
    spectra: Spectra
    quality: ParameterMaps


@dataclass(frozen=True, eq=False)
class ScanReport:
    title: str
    grid: Grid
    maps: ParameterMaps
    steps: list[str]
    cautions: list[str]
    fit: FitDetails | None = None


def write_scan_report(path: Path, report: ScanReport) -> None:
    maps, slicer = report.maps, Slicer(report.grid)
    headline = headline_names(maps.names)
    sections = [
        Section("Maps", slicer.caption, images=[embed(map_gallery(slicer, maps, headline))])
    ]
    quality = []
    if (fit := report.fit) is not None:
        spectra = example_spectra(fit.table, fit.spectra, maps, fit.quality["residual"])
        text = "The voxels at the 10th, 50th and 99th percentile of the residual."
        sections.append(Section("Example spectra", text, images=[embed(spectra)]))
        quality = [embed(map_gallery(slicer, fit.quality, fit.quality.names))]
    others = [name for name in maps.names if name not in headline]
    gallery = [embed(map_gallery(slicer, maps, others))] if others else []
    sections += [
        Section("Quality", table=status_table(maps), images=quality),
        Section("All parameters", table=parameter_table(maps), images=gallery),
        Section("Processing", "After normalisation:", items=report.steps),
    ]
    write_page(path, report.title, report.cautions, sections)


def write_index(path: Path, title: str, medians: Table, cautions: list[str]) -> None:
    text = "Medians over the mask. Each name leads to that subject's maps."
    write_page(path, title, cautions, [Section("Subjects", text, medians, links_to_subjects=True)])
