"""The reports of `fit` and `predict`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor

from cestlearn.core.cautions import CestWarning
from cestlearn.core.scan import amplitude_names, headline_names
from cestlearn.evaluation.quality import QualityRow
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.plot.slices import Slicer, label_map, map_gallery
from cestlearn.plot.spectra import example_spectra
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import scan_sections, table_section
from cestlearn.report.scan_trust import scan_trust_section
from cestlearn.report.tables import Table, parameter_table, region_means_table

_SHARED_SHAPES = (
    "This method shares widths and centres between voxels, so it can hide local changes in them. "
    "Read them from the method voxelwise."
)


def write_scan_report(path: Path, result: ScanMaps) -> None:
    """Write the page of one scan's fitted or predicted maps."""
    maps, slicer = result.parameters, Slicer(result.grid)
    headline = headline_names(maps.names)
    sections = [
        Section("Maps", slicer.caption, images=[embed(map_gallery(slicer, maps, headline))])
    ]
    if result.trust:
        sections.append(scan_trust_section(slicer, result.trust, headline))
    if result.pools and result.corrected and result.goodness:
        spectra = example_spectra(result.pools, result.corrected, maps, result.goodness["residual"])
        text = "The voxels at the 10th, 50th and 99th percentile of the residual."
        sections.append(Section("Example spectra", text, images=[embed(spectra)]))
    sections += _derived_sections(slicer, result)
    if result.pools and result.labels is not None and result.labels.any():
        contrasts = result.contrasts.names if result.contrasts else ()
        shown = (*amplitude_names(maps.names), *(name for name in contrasts if "ppm" in name))
        sections.append(_regions_section(result, result.labels, shown))
    others = [name for name in maps.names if name not in headline]
    gallery = [embed(map_gallery(slicer, maps, others))] if others else []
    note = _SHARED_SHAPES if result.shares_voxels else ""
    sections += [
        *(scan_sections(result.quality) if result.quality else ()),
        Section("All parameters", note, parameter_table(maps), gallery),
        Section("Processing", items=result.steps),
    ]
    title = f"{result.pools.title + ' fit' if result.pools else 'Predicted maps'}: {result.subject}"
    write_page(path, title, [caution.text for caution in result.cautions], sections)


def _regions_section(result: ScanMaps, labels: Tensor, names: Sequence[str]) -> Section:
    slicer = Slicer(result.grid, labels != 0)
    return Section(
        "Regions",
        "Mean ± standard deviation. regions.csv has every map. Check that the labels lie where you "
        "drew them.",
        region_means_table(result.region_summaries, names),
        [embed(label_map(slicer, labels))],
    )


def _derived_sections(slicer: Slicer, fit: ScanMaps) -> Iterator[Section]:
    errors = [f"{name}_se" for name in amplitude_names(fit.pools.target_names)] if fit.pools else []
    if errors and fit.standard_errors:
        yield Section(
            "Standard errors",
            "How well each voxel's own spectrum determines its amplitudes. They leave out errors "
            "of the model and of M0, and any gain from sharing between voxels.",
            images=[embed(map_gallery(slicer, fit.standard_errors, errors))],
        )
    if fit.contrasts:
        yield Section(
            "Contrasts",
            "ld is the Lorentzian difference. MTRRex and AREX are taken at each pool's centre.",
            images=[embed(map_gallery(slicer, fit.contrasts, fit.contrasts.names))],
        )
    if fit.clusters:
        labels = fit.clusters["clusters"]
        text = f"{len(labels[labels.isfinite()].unique())} clusters, numbered by their mean Z."
        yield Section(
            "Clusters", text, images=[embed(map_gallery(slicer, fit.clusters, ["clusters"]))]
        )


def write_index(
    path: Path,
    title: str,
    medians: Table,
    qualities: Sequence[QualityRow],
    cautions: Sequence[CestWarning],
) -> None:
    """Write the page that lists the subjects of a table, with a link to each one's report."""
    text = "Medians over the mask. Each name leads to that subject's maps."
    write_page(
        path,
        title,
        cautions,
        [Section("Subjects", text, medians, links_to_subjects=True), *table_section(qualities)],
    )
