"""Write the folder of `fit` and `predict`: images, tables and reports."""

import shutil
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from cestlearn.core import progress
from cestlearn.core.cautions import caution, collect_cautions, repeat_cautions
from cestlearn.core.errors import InputError
from cestlearn.evaluation.metrics import flagged_share
from cestlearn.evaluation.quality import QualityRow
from cestlearn.evaluation.region_pairs import region_differences
from cestlearn.evaluation.scan_maps import B1_MAP, ScanMaps
from cestlearn.evaluation.study import ScanValues, Study
from cestlearn.io.drawn_on import frame_in_log, write_drawn_on
from cestlearn.io.label_names import write_label_names
from cestlearn.io.output_folders import CONFIG, MANIFEST, QUALITY, REPORT, results_folder
from cestlearn.io.pool_files import store_models, stored_model
from cestlearn.io.region_tables import (
    REGION_SPECTRA,
    REGIONS,
    Row,
    spectrum_rows,
    summary_rows,
    write_rows,
)
from cestlearn.io.replacing import Scope, briefly_listed, subject_of
from cestlearn.io.scans import check_subject_name, paths_of
from cestlearn.io.writers import (
    STATUS_FILE,
    write_image,
    write_images,
    write_maps,
    write_offsets,
    write_records,
    write_volume,
)
from cestlearn.plot.scan_mosaic import Thumbnails, thumbnails_of
from cestlearn.report.methods.fits import scan_sentences, study_sentences
from cestlearn.report.scan import scan_report, write_index
from cestlearn.report.study import study_sections
from cestlearn.report.tables import Table, joined_rows, median_table
from cestlearn.settings.scans import Output

GROUPS, DIFFERENCES = "groups.csv", "region_differences.csv"
LABELS, M0 = "region_labels", "m0"
CORRECTED, FITTED, DIFFERENCE = "corrected_spectra", "fitted_spectra", "ld_spectra"
SPECTRA_OFFSETS = "spectra_offsets.txt"


class Rows(NamedTuple):
    """One subject's rows in the tables over all subjects."""

    medians: Table
    tables: dict[str, list[Row]]
    """The rows by the name of their file."""
    values: ScanValues
    thumbnails: Thumbnails | None
    quality: QualityRow | None
    methods: list[str]


class WrittenScan(NamedTuple):
    """What the folder of a run needs of a scan whose own files are written."""

    rows: Rows
    pool_table: dict[str, Any] | None
    summary: str
    """A few words for the terminal."""


def write_map_folder(
    output: Output,
    command: str,
    config: dict[str, Any],
    subjects: Iterable[ScanMaps],
    folders: Sequence[str],
    save_spectra: bool = False,
    sources: Sequence[Path] = (),
) -> Table:
    """Write each of `subjects` as it arrives, and return the table of their medians.

    `folders` names the subjects, if each gets a folder of its own. Whatever stops the work,
    those that are finished are kept. `sources` are files that the maps were loaded from.
    """

    def scans(root: Path) -> Generator[WrittenScan]:
        for maps in subjects:
            repeat_cautions(maps.cautions)
            folder = root / maps.subject if folders else root
            written = write_scan(folder, maps, save_spectra, bool(folders))
            progress.say(f"  {maps.subject}: {written.summary}")
            yield written

    return write_scans(output, command, config, scans, folders, sources)


def write_scans(
    output: Output,
    command: str,
    config: dict[str, Any],
    scans: Callable[[Path], Generator[WrittenScan]],
    folders: Sequence[str],
    sources: Sequence[Path] = (),
) -> Table:
    """Let `scans` write into a new folder, in any order, and add the tables over all of them."""
    _check_folder_names(folders)
    planned = [f"{name}/" for name in folders] or [STATUS_FILE]
    scope = Scope(lambda: [*sources, *paths_of(config.get("subjects", []))], subject_of, planned)
    done: dict[str, WrittenScan] = {}
    stop: BaseException | None = None
    config = dict(config)
    with (
        collect_cautions() as cautions,
        results_folder(output, command, config, cautions, scope) as root,
    ):
        try:
            with closing(scans(root)) as arriving:
                for written in arriving:
                    done[written.rows.values.subject] = written
        except (Exception, KeyboardInterrupt) as error:
            if not done:
                raise
            stop, missing = error, [name for name in folders if name not in done]
            for name in missing:
                shutil.rmtree(root / name, ignore_errors=True)
            if missing:
                caution(f"The run ended without maps for {briefly_listed(missing)}.")
        rank = {name: number for number, name in enumerate(folders)}
        cautions.sort(key=lambda one: rank.get(one.subject or "", len(rank)))
        in_order = [done[name] for name in folders or done if name in done]
        tables = {one.rows.values.subject: one.pool_table for one in in_order if one.pool_table}
        store_models(config, tables)
        _check_same_pools(tables)
        rows = [one.rows for one in in_order]
        table = joined_rows([one.medians for one in rows])
        qualities = [one.quality for one in rows if one.quality]
        for name in rows[0].tables:
            write_rows(root / name, [row for one in rows for row in one.tables[name]])
        write_records(root / QUALITY, QualityRow, qualities)
        if folders:
            study = Study([one.values for one in rows])
            if study.has_replicates:
                write_rows(root / GROUPS, [vars(mean) for mean in study.means])
            sections = study_sections(study, [one.thumbnails for one in rows if one.thumbnails])
            methods, title = (
                study_sentences([one.methods for one in rows], study),
                f"cestlearn {command}",
            )
            write_index(root / REPORT, title, sections, table, qualities, cautions, methods)
    if stop:
        progress.say(f"The maps of {len(done)} of {len(planned)} scans are in {output.out}.")
        raise stop
    return table


def write_scan(folder: Path, maps: ScanMaps, save_spectra: bool, in_study: bool) -> WrittenScan:
    """Write a scan's images and its report."""
    folder.mkdir(exist_ok=True)
    write_report = scan_report(maps)
    with ThreadPoolExecutor(1) as background:  # Sorts and zlib let go of the interpreter.
        written = background.submit(_write_results, folder, maps, save_spectra)
        write_report(folder / REPORT)
    quality = maps.quality.row if maps.quality else None
    written.result()
    results, columns = maps.region_results, maps.study_columns
    tables = {
        REGIONS: summary_rows(maps.region_summaries, columns),
        DIFFERENCES: summary_rows(region_differences(maps.subject, results), columns),
        REGION_SPECTRA: list(spectrum_rows(maps.subject, results)),
    }
    thumbnails = thumbnails_of(maps) if in_study else None
    medians = median_table(maps)
    rows = Rows(medians, tables, ScanValues.of(maps), thumbnails, quality, scan_sentences(maps))
    flagged = f", {flagged_share(maps.trust):.1%} flagged" if maps.trust else ""
    pool_table = maps.pools.to_dict() if maps.pools else None
    return WrittenScan(rows, pool_table, f"{maps.grid.n_voxels} voxels{flagged}")


def _check_same_pools(tables: dict[str, dict[str, Any]]) -> None:
    """Caution if the scans' tables differ in more than the values of their widths."""
    kinds: dict[tuple[tuple[str, ...], bool], list[str]] = {}
    for subject, fields in tables.items():
        model = stored_model(fields)
        kinds.setdefault((model.pool_names, "mt_width" in model.free_names), []).append(subject)
    if len(kinds) > 1:
        each = (
            f"{briefly_listed(subjects)} with {', '.join(pools)} and a "
            f"{'fitted' if is_free else 'fixed'} MT width"
            for (pools, is_free), subjects in kinds.items()
        )
        caution(
            f"The scans were fitted with different pools: {'; '.join(each)}. A missing pool can "
            "add to its neighbour. To compare those, give all scans one pool file with `pools`."
        )


def _check_folder_names(names: Sequence[str]) -> None:
    """Refuse subjects whose folders would be another's, or would have the name of a result."""
    taken = {REPORT, MANIFEST, CONFIG, QUALITY, REGIONS, REGION_SPECTRA, DIFFERENCES, GROUPS}
    for name in names:
        check_subject_name(name)
        if name.casefold() in taken:
            raise InputError(f"the subject '{name}' has the name of another result. Rename it.")
        taken.add(name.casefold())


def _write_results(folder: Path, maps: ScanMaps, save_spectra: bool) -> Sequence[object]:
    """Write a scan's images, and return the statistics of its voxels, which the maps then keep."""
    grid = maps.grid
    write_maps(folder, maps.parameters, grid)
    if frame := frame_in_log(maps.steps):  # Regions that are drawn on these maps need it.
        write_drawn_on(folder / STATUS_FILE, [frame])
    for group in maps.derived:
        write_images(folder, group, grid)
    if maps.labels is not None:
        write_image(folder / f"{LABELS}.nii.gz", maps.labels.int(), grid, fill=0)
        if maps.label_names:
            write_label_names(folder / f"{LABELS}.nii.gz", maps.label_names)
    if maps.m0 is not None:
        write_volume(folder / f"{M0}.nii.gz", maps.m0.float(), grid.placement)
    if maps.b1_map is not None:
        write_image(folder / f"{B1_MAP}.nii.gz", maps.b1_map, grid)
    if maps.difference_spectra is not None and maps.corrected:
        write_image(folder / f"{DIFFERENCE}.nii.gz", maps.difference_spectra, grid)
        write_offsets(folder / "ld_offsets.txt", maps.corrected.offsets_ppm)
    if save_spectra:
        write_image(folder / f"{CORRECTED}.nii.gz", maps.spectra.z, grid)
        if maps.model_spectra is not None or (maps.pools and maps.pools.has_formula):
            write_image(folder / f"{FITTED}.nii.gz", maps.fitted, grid)
        write_offsets(folder / SPECTRA_OFFSETS, maps.spectra.offsets_ppm)
    return maps.voxel_summaries
