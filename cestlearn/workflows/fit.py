"""`fit`: Lorentzian maps from scans."""

from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.errors import about
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.status import blank_failed
from cestlearn.evaluation.metrics import WHOLE_MASK
from cestlearn.evaluation.regions import summarise_regions
from cestlearn.io.pool_files import load_pools
from cestlearn.io.scans import SubjectFiles
from cestlearn.preprocessing.consistency import coverage_cautions, scan_cautions
from cestlearn.report.scan import FitDetails, ScanReport
from cestlearn.workflows.conventional import correct_and_fit, method_of, normalise_scan
from cestlearn.workflows.derived import contrast_maps, standard_error_maps
from cestlearn.workflows.loading import load_scan
from cestlearn.workflows.mapping import Source, map_subjects
from cestlearn.workflows.quality import assess, quality_cautions
from cestlearn.workflows.run_folder import Outcome
from cestlearn.workflows.settings import Contrasts, FitReading, Output, Targets

_PCA_CAUTION = "PCA can erase a small lesion in a noisy scan. --method robust keeps it."
_SHARED_SHAPES = (
    "This method shares widths and centres between voxels, so it can hide local changes in them. "
    "Read them from the method voxelwise."
)


def run(
    source: Source, reading: FitReading, targets: Targets, wanted: Contrasts, output: Output
) -> Outcome:
    table = load_pools(targets.pools)

    def fit_subject(files: SubjectFiles) -> ScanReport:
        scan = load_scan(files, reading, skipped=reading.skip_frames)
        levels = normalise_scan(scan, reading)
        result = correct_and_fit(scan, levels, targets, table)
        quality = assess(scan, levels, reading.m0_frames, result.with_residual, table)
        with about(scan.series[0].source):
            contrasts = contrast_maps(result, scan, method_of(targets), wanted)
        status, clusters, difference = (
            result.maps.status,
            result.fit.clusters,
            contrasts.difference_spectra,
        )

        def as_maps(maps: dict[str, Tensor]) -> ParameterMaps:
            values = torch.column_stack([torch.empty(len(status), 0), *maps.values()])
            return ParameterMaps(tuple(maps), blank_failed(values, status), status)

        details = FitDetails(
            table,
            result.corrected.spectra.to("cpu"),
            result.quality,
            standard_errors=as_maps(standard_error_maps(result)),
            contrasts=as_maps(contrasts.maps),
            clusters=as_maps({} if clusters is None else {"clusters": clusters.cpu()}),
            difference_spectra=None if difference is None else blank_failed(difference, status),
            shape_note=_SHARED_SHAPES * (targets.method != "voxelwise"),
        )
        regions = {WHOLE_MASK: torch.ones_like(status, dtype=torch.bool), **scan.regions}
        measured = result.maps.by_name | details.contrasts.by_name | result.quality.by_name
        measured |= details.standard_errors.by_name
        return ScanReport(
            title=f"Lorentzian fit: {files.subject}",
            grid=scan.grid,
            maps=result.maps,
            quality=quality,
            steps=[
                *scan.provenance.steps,
                *[f"Frame {number} skipped" for number in reading.skip_frames],
                *result.corrected.steps,
                f"Fit of the pools {Path(targets.pools).name}, by the method {targets.method}",
                *contrasts.notes,
            ],
            cautions=[
                *scan_cautions(scan, reading.m0_frames),
                *result.cautions,
                *coverage_cautions(scan),
                *quality_cautions(quality),
                *[_PCA_CAUTION] * (targets.pca is not None),
            ],
            fit=details,
            labels=scan.labels,
            regions=list(summarise_regions(files.subject, measured, regions)),
        )

    config = {
        "reading": reading.model_dump(mode="json"),
        "targets": targets.model_dump(mode="json"),
        "contrasts": wanted.model_dump(mode="json"),
        "pool_table": table.to_dict(),
    }
    return map_subjects("fit", source, reading, output, config, fit_subject)
