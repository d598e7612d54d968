"""`fit`: Lorentzian maps from scans."""

from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.cautions import CestWarning
from cestlearn.core.errors import about
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.status import blank_failed
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.io.output_folders import Outcome
from cestlearn.io.pool_files import load_pools
from cestlearn.io.scans import SubjectFiles
from cestlearn.pipeline.conventional import correct_and_fit, method_of, normalise_scan
from cestlearn.pipeline.derived import contrast_maps, standard_error_maps
from cestlearn.pipeline.loading import load_scan
from cestlearn.pipeline.mapping import Source, map_subjects
from cestlearn.pipeline.quality import assess, quality_cautions
from cestlearn.preprocessing.consistency import coverage_cautions, scan_cautions
from cestlearn.settings.scans import Contrasts, FitReading, FitSettings, Output

_PCA_CAUTION = "PCA can erase a small lesion in a noisy scan. --method robust keeps it."


def run(
    source: Source, reading: FitReading, targets: FitSettings, wanted: Contrasts, output: Output
) -> Outcome:
    table = load_pools(targets.pools)

    def fit_subject(files: SubjectFiles) -> ScanMaps:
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

        def as_maps(maps: dict[str, Tensor]) -> ParameterMaps | None:
            if not maps:
                return None
            values = torch.column_stack(list(maps.values()))
            return ParameterMaps(tuple(maps), blank_failed(values, status), status)

        return ScanMaps(
            files.subject,
            scan.grid,
            result.maps,
            table,
            goodness=result.quality,
            standard_errors=as_maps(standard_error_maps(result)),
            contrasts=as_maps(contrasts.maps),
            clusters=as_maps({} if clusters is None else {"clusters": clusters.cpu()}),
            corrected=result.corrected.spectra.to("cpu"),
            difference_spectra=None if difference is None else blank_failed(difference, status),
            shares_voxels=targets.method != "voxelwise",
            quality=quality,
            steps=[
                *scan.provenance.steps,
                *[f"Frame {number} skipped" for number in reading.skip_frames],
                *result.corrected.steps,
                f"Fit of the pools {Path(targets.pools).name}, by the method {targets.method}",
                *contrasts.notes,
            ],
            cautions=[
                CestWarning(text, files.subject)
                for text in (
                    *scan_cautions(scan, reading.m0_frames),
                    *result.cautions,
                    *coverage_cautions(scan),
                    *quality_cautions(quality),
                    *[_PCA_CAUTION] * (targets.pca is not None),
                )
            ],
            labels=scan.labels,
        )

    config = {
        "reading": reading.model_dump(mode="json"),
        "targets": targets.model_dump(mode="json"),
        "contrasts": wanted.model_dump(mode="json"),
        "pool_table": table.to_dict(),
    }
    return map_subjects("fit", source, reading, output, config, fit_subject)
