"""The reports of `fit` and `predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from cestlearn.core.scan import Grid, ParameterMaps, Spectra, amplitude_names, headline_names
from cestlearn.evaluation.quality import Quality, QualityRow
from cestlearn.evaluation.regions import RegionSummary
from cestlearn.physics.pools import PoolTable
from cestlearn.report.maps import Slicer
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.panels import label_map, map_gallery
from cestlearn.report.quality import scan_sections, table_section
from cestlearn.report.spectra import example_spectra
from cestlearn.report.tables import Table, parameter_table, region_means_table
from cestlearn.report.trust import scan_trust_section


@dataclass(frozen=True, eq=False)
class FitDetails:
    table: PoolTable
    spectra: Spectra
    quality: ParameterMaps
    standard_errors: ParameterMaps
    contrasts: ParameterMaps
    clusters: ParameterMaps
    """Empty unless the method clusters."""
    difference_spectra: Tensor | None
    shape_note: str


@dataclass(frozen=True, eq=False)
class ScanReport:
    title: str
    grid: Grid
    maps: ParameterMaps
    quality: Quality
    steps: list[str]
    cautions: list[str]
    fit: FitDetails | None = None
    trust: ParameterMaps | None = None
    labels: Tensor | None = None
    regions: list[RegionSummary] = field(default_factory=list)


def write_scan_report(path: Path, report: ScanReport) -> None:
    maps, slicer = report.maps, Slicer(report.grid)
    headline = headline_names(maps.names)
    sections = [
        Section("Maps", slicer.caption, images=[embed(map_gallery(slicer, maps, headline))])
    ]
    if report.trust is not None:
        sections.append(scan_trust_section(slicer, report.trust, headline))
    if (fit := report.fit) is not None:
        spectra = example_spectra(fit.table, fit.spectra, maps, fit.quality["residual"])
        text = "The voxels at the 10th, 50th and 99th percentile of the residual."
        sections.append(Section("Example spectra", text, images=[embed(spectra)]))
        sections += _derived_sections(slicer, fit)
    if report.fit is not None and report.labels is not None and report.labels.any():
        shown = (
            *amplitude_names(maps.names),
            *(n for n in report.fit.contrasts.names if "ppm" in n),
        )
        sections.append(_regions_section(report, report.labels, shown))
    others = [name for name in maps.names if name not in headline]
    gallery = [embed(map_gallery(slicer, maps, others))] if others else []
    note = "" if fit is None else fit.shape_note
    sections += [
        *scan_sections(report.quality),
        Section("All parameters", note, parameter_table(maps), gallery),
        Section("Processing", items=report.steps),
    ]
    write_page(path, report.title, report.cautions, sections)


def _regions_section(report: ScanReport, labels: Tensor, names: Sequence[str]) -> Section:
    slicer = Slicer(report.grid, labels != 0)
    return Section(
        "Regions",
        "Mean ± standard deviation. regions.csv has every map. Check that the labels lie where you "
        "drew them.",
        region_means_table(report.regions, names),
        [embed(label_map(slicer, labels))],
    )


def _derived_sections(slicer: Slicer, fit: FitDetails) -> Iterator[Section]:
    errors = [f"{name}_se" for name in amplitude_names(fit.table.free_names)]
    if errors:
        yield Section(
            "Standard errors",
            "How well each voxel's own spectrum determines its amplitudes. They leave out errors "
            "of the model and of M0, and any gain from sharing between voxels.",
            images=[embed(map_gallery(slicer, fit.standard_errors, errors))],
        )
    if fit.contrasts.names:
        yield Section(
            "Contrasts",
            "ld is the Lorentzian difference. MTRRex and AREX are taken at each pool's centre.",
            images=[embed(map_gallery(slicer, fit.contrasts, fit.contrasts.names))],
        )
    if fit.clusters.names:
        labels = fit.clusters["clusters"]
        text = f"{len(labels[labels.isfinite()].unique())} clusters, numbered by their mean Z."
        yield Section(
            "Clusters", text, images=[embed(map_gallery(slicer, fit.clusters, ["clusters"]))]
        )


def write_index(
    path: Path, title: str, medians: Table, qualities: Sequence[QualityRow], cautions: list[str]
) -> None:
    text = "Medians over the mask. Each name leads to that subject's maps."
    write_page(
        path,
        title,
        cautions,
        [Section("Subjects", text, medians, links_to_subjects=True), *table_section(qualities)],
    )
