"""`fit`: Lorentzian maps from scans."""

from pathlib import Path

from cestlearn.io.pool_files import load_pools
from cestlearn.io.scans import SubjectFiles
from cestlearn.preprocessing.consistency import scan_cautions
from cestlearn.report.scan import FitDetails, ScanReport
from cestlearn.workflows.conventional import (
    correct_and_fit,
    load_scan,
    normalise_scan,
)
from cestlearn.workflows.mapping import Source, map_subjects
from cestlearn.workflows.run_folder import Outcome
from cestlearn.workflows.settings import Output, Reading, Targets


def run(source: Source, reading: Reading, targets: Targets, output: Output) -> Outcome:
    table = load_pools(targets.pools)

    def fit_subject(files: SubjectFiles) -> ScanReport:
        scan = load_scan(files, reading)
        result = correct_and_fit(scan, normalise_scan(scan, reading), targets, table)
        masking = ["Mask made from the signal"] * (files.mask is None)
        return ScanReport(
            title=f"Lorentzian fit: {files.subject}",
            grid=scan.grid,
            maps=result.maps,
            steps=[
                *masking,
                *result.corrected.steps,
                f"Fit of the pools {Path(targets.pools).name}",
            ],
            cautions=scan_cautions(scan, reading.m0_frames) + result.cautions,
            fit=FitDetails(table, result.corrected.spectra, result.quality),
        )

    config = {
        "reading": reading.model_dump(mode="json"),
        "targets": targets.model_dump(mode="json"),
        "pool_table": table.to_dict(),
    }
    return map_subjects("fit", source, output, config, fit_subject)
