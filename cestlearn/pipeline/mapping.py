"""What `fit` and `predict` share: make maps for one scan, or for each subject of a table."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cestlearn.core import progress
from cestlearn.core.errors import InputError
from cestlearn.evaluation.quality import QualityRow
from cestlearn.evaluation.regions import RegionSummary
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.evaluation.trust import flagged_share
from cestlearn.io.output_folders import CONFIG, MANIFEST, QUALITY, REPORT, Outcome, results_folder
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.subjects import read_subjects
from cestlearn.io.writers import (
    write_csv,
    write_image,
    write_images,
    write_maps,
    write_offsets,
    write_records,
)
from cestlearn.pipeline.levels import each_repeat
from cestlearn.report.scan import write_index, write_scan_report
from cestlearn.report.tables import median_table
from cestlearn.settings.scans import Output, Reading

Source = SubjectFiles | Path
"""One scan's files, or a subjects table."""
_REGIONS = "regions.csv"


def map_subjects(
    command: str,
    source: Source,
    reading: Reading,
    output: Output,
    config: dict[str, Any],
    make_maps: Callable[[SubjectFiles], ScanMaps],
) -> Outcome:
    subjects = read_subjects(source, progress.say) if isinstance(source, Path) else [source]
    config = {"subjects": [asdict(files) for files in subjects], **config}
    repeats = [repeat for files in subjects for repeat in each_repeat(files, reading)]
    from_table = isinstance(source, Path) or repeats[0][0] is not None
    subjects = [files for _, files in repeats]
    if from_table:
        _check_folder_names([files.subject for files in subjects])
    qualities: list[QualityRow] = []
    table: list[list[str]] = []
    cautions: list[str] = []
    regions: list[RegionSummary] = []
    with results_folder(output, command, config) as root:
        for files in progress.each(subjects, "Making maps", "subject"):
            report = make_maps(files)
            folder = root / files.subject if from_table else root
            folder.mkdir(exist_ok=True)
            with ThreadPoolExecutor(1) as background:  # Compressing lets go of the interpreter.
                written = background.submit(_write_images, folder, report)
                write_scan_report(folder / REPORT, report)
                written.result()
            regions += report.region_summaries if report.pools else []
            assert report.quality
            qualities.append(report.quality.row)
            header, row = median_table(files.subject, report.parameters)
            table = [*(table or [header]), row]
            cautions += map(str, report.cautions)
            flagged = f", {flagged_share(report.trust):.1%} flagged" if report.trust else ""
            progress.say(f"  {files.subject}: {report.grid.n_voxels} voxels{flagged}")
        if regions:
            write_csv(root / _REGIONS, map(asdict, regions))
        write_records(root / QUALITY, QualityRow, qualities)
        if from_table:
            write_index(root / REPORT, f"cestlearn {command}", table, qualities, cautions)
    return Outcome("Medians over the mask", table, cautions, output.out / REPORT)


def _check_folder_names(names: list[str]) -> None:
    taken = {REPORT, MANIFEST, CONFIG, QUALITY, _REGIONS}
    for name in names:
        if name.casefold() in taken:
            raise InputError(f"the subject '{name}' has the name of another result. Rename it.")
        taken.add(name.casefold())


def _write_images(folder: Path, report: ScanMaps) -> None:
    grid = report.grid
    write_maps(folder, report.parameters, grid)
    groups = (
        report.goodness,
        report.standard_errors,
        report.contrasts,
        report.clusters,
        report.trust,
    )
    for maps in filter(None, groups):
        write_images(folder, maps, grid)
    if report.difference_spectra is not None and report.corrected:
        write_image(folder / "ld_spectra.nii.gz", report.difference_spectra, grid)
        write_offsets(folder / "ld_offsets.txt", report.corrected.offsets_ppm)
