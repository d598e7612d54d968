"""`fit_scan` and the command `fit`: Lorentzian maps from scans."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.errors import about
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.status import blank_failed
from cestlearn.pipeline.arguments import FitRequest, parse_fit
from cestlearn.pipeline.conventional import correct_and_fit, method_of, normalise_scan
from cestlearn.pipeline.derived import contrast_maps, standard_error_maps
from cestlearn.pipeline.mapping import MappingJob
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.pipeline.pool_choice import PoolChoice
from cestlearn.pipeline.quality import assess
from cestlearn.pipeline.scans import LoadedScan, load_time_point
from cestlearn.preprocessing.consistency import check_coverage
from cestlearn.settings.scans import Contrasts


def fit_scan(scan: Any, offsets: Any = None, **options: Any) -> Maps | MapsOverTime:
    """Normalise, correct and fit a scan, and return its maps.

    Args:
        scan: What `load_scan` has returned, or the images that it takes.
        offsets: The offsets of those images, as for `load_scan`.
        options: The options of `cestlearn fit`, with underscores, including those of `load_scan`.
            The fit: `pools` (auto, a preset, a pool file or a mapping), `method`, `backend`,
            `device`, and for KALE `k`, `r_s`, `r_n` and `seed`.
            The corrections: `b0_correction`, `b1_correction`, `target_b1_ut`, `pca` and
            `resample_ppm`. The contrasts: `contrast_ppm` and `ld_spectra`.
    """
    return fit_job(parse_fit(scan, options | {"offsets": offsets})).collect()


def fit_job(request: FitRequest) -> MappingJob:
    """Prepare the fit of a request's scans, for `fit_scan` and for the command alike."""
    scans, settings, contrasts = request
    config = {
        "reading": scans.reading.model_dump(mode="json"),
        "targets": settings.model_dump(mode="json"),
        "contrasts": contrasts.model_dump(mode="json"),
    }
    return MappingJob(
        "fit",
        scans,
        config,
        lambda files, loaded: loaded or load_time_point(files, scans.reading),
        partial(_fit, pools=PoolChoice(settings), wanted=contrasts),
    )


def _fit(scan: LoadedScan, pools: PoolChoice, wanted: Contrasts) -> Maps:
    reading = scan.request.reading
    levels = normalise_scan(scan, reading)
    pools.choose(scan, levels)
    settings, table = pools.settings, pools.table
    result = correct_and_fit(scan, levels, settings, table)
    check_coverage(scan)
    quality = assess(scan, levels, reading.m0_frames, result.with_residual, table)
    if settings.pca is not None:
        caution("PCA can erase a small lesion in a noisy scan. The method robust keeps it.")
    with about(scan.series[0].source):
        contrasts = contrast_maps(result, scan, method_of(settings), wanted)
    status, clusters = result.maps.status, result.fit.clusters
    difference = contrasts.difference_spectra

    def as_maps(maps: dict[str, Tensor]) -> ParameterMaps | None:
        if not maps:
            return None
        values = torch.column_stack(list(maps.values()))
        return ParameterMaps(tuple(maps), blank_failed(values, status), status)

    return Maps(
        scan.subject,
        scan.grid,
        result.maps,
        table,
        goodness=result.quality,
        standard_errors=as_maps(standard_error_maps(result)),
        contrasts=as_maps(contrasts.maps),
        clusters=as_maps({} if clusters is None else {"clusters": clusters.cpu().float()}),
        corrected=result.corrected.spectra.to("cpu"),
        difference_spectra=None if difference is None else blank_failed(difference, status),
        labels=scan.labels,
        label_names=scan.label_names,
        quality=quality,
        steps=[
            *scan.provenance.steps,
            *(f"Frame {number} skipped" for number in scan.series[0].skipped),
            *result.corrected.steps,
            f"Fit of the pools {settings.pools_name}, by the method {settings.method}",
            *contrasts.notes,
        ],
        shares_voxels=settings.fit_method.shares_voxels,
    )
