"""The reports of `fit` and `predict`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cestlearn.core.cautions import CestWarning
from cestlearn.core.map_names import amplitude_names, unit_of
from cestlearn.evaluation.quality import QualityRow
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.plot.slices import Slicer, map_gallery
from cestlearn.plot.voxel_spectra import example_spectra
from cestlearn.report.background import background_sections
from cestlearn.report.methods.fits import scan_sentences
from cestlearn.report.methods.paragraph import methods_section
from cestlearn.report.page import Section, write_page
from cestlearn.report.pictures import embed
from cestlearn.report.quality import scan_sections, table_section
from cestlearn.report.regions import region_sections
from cestlearn.report.scan_trust import scan_trust_section
from cestlearn.report.tables import Table, parameter_table

_SHARED_SHAPES = (
    "This method shares widths and centres between voxels, so it can hide local changes in them. "
    "To see those, fit with the method voxelwise."
)


def scan_report(result: ScanMaps) -> Callable[[Path], None]:
    """Lay out the page of one scan's maps. Return a function that writes it once it is drawn."""
    maps, slicer = result.parameters, Slicer(result.grid)
    model, needs = result.pools, result.pools.needs if result.pools else ()
    headline, shown = result.headline_names, result.by_name
    sections = [
        Section("Maps", slicer.caption, images=[embed(map_gallery(slicer, shown, headline, model))])
    ]
    if result.trust:
        sections.append(scan_trust_section(slicer, result.trust, headline))
    if result.corrected and result.goodness:
        spectra = example_spectra(result)
        text = (
            "Three voxels, ranked by their residual within this scan, which does not say that any "
            "fit is good. In a good one, the residual is noise without a pattern. Indices count "
            "from 0."
        )
        sections.append(Section("Example spectra", text, images=[embed(spectra)]))
    sections += background_sections(result)
    sections += _derived_sections(slicer, result)
    fixed = [n for n, one in model.parameters.items() if not one.is_free] if model else []
    others = [name for name in maps.names if name not in (*headline, *needs, *fixed)]
    gallery = [embed(map_gallery(slicer, maps, others, model))] if others else []
    note = _SHARED_SHAPES if result.shares_voxels else ""
    table = parameter_table(maps, model.unit if model else unit_of)
    sections += [
        *(scan_sections(result.quality) if result.quality else ()),
        *([Section("All parameters", note, table, gallery)] if maps.names else ()),
        Section("Processing", items=result.steps),
        methods_section(scan_sentences(result)),
    ]
    # Last, so that the other figures are drawn while the regions are fitted.
    sections[1:1] = region_sections(result)
    kind = (
        "Predicted maps" if not model else f"{model.title} fit" if model.parameters else "Contrasts"
    )
    title = f"{kind}: {result.subject}"
    cautions = [caution.text for caution in result.cautions]
    return lambda path: write_page(path, title, cautions, sections)


def _derived_sections(slicer: Slicer, fit: ScanMaps) -> Iterator[Section]:
    errors = [f"{name}_se" for name in amplitude_names(fit.pools.target_names)] if fit.pools else []
    if errors and fit.standard_errors:
        yield Section(
            "Standard errors",
            "The standard errors say how well each voxel's own spectrum determines its "
            "amplitudes. They leave out errors of the model and of M0, and any noise that a fit "
            "method removes with the help of other voxels.",
            images=[embed(map_gallery(slicer, fit.standard_errors, errors, fit.pools))],
        )
    if fit.contrasts and fit.pools and fit.pools.parameters:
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
    sections: Sequence[Section],
    medians: Table,
    qualities: Sequence[QualityRow],
    cautions: Sequence[CestWarning],
    methods: Sequence[str],
) -> None:
    """Write a study's page: its `sections`, then the subjects with a link to each one's report."""
    text = (
        "Each name leads to that scan's own report. The numbers are medians of the voxels in the "
        "mask. Noise raises the median of a weak pool, so quote the estimates above."
    )
    subjects = Section("Subjects", text, medians, links_to_subjects=True)
    write_page(
        path,
        title,
        cautions,
        [*sections, subjects, *table_section(qualities), methods_section(methods)],
    )
