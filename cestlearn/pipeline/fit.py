"""`fit_scan` and the command `fit`: maps of a signal model from scans."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.checks import check_water_dip, spectrum_status
from cestlearn.core.errors import InputError, about
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.registry import implementation
from cestlearn.core.scan import ParameterMaps, Spectra
from cestlearn.core.status import Status, blank_failed, first_failure
from cestlearn.fitting.contrasts import LorentzianDifference, lorentzian_difference
from cestlearn.fitting.input_checks import check_normalised
from cestlearn.physics.signal_model import SignalModel
from cestlearn.pipeline.arguments import FitRequest, parse_fit
from cestlearn.pipeline.conventional import (
    available_device,
    check_any_usable,
    check_failures,
    correct_and_fit,
    correct_scan,
    method_of,
    normalise_scan,
)
from cestlearn.pipeline.derived import (
    ContrastMaps,
    contrast_maps,
    spectral_contrasts,
    standard_error_maps,
)
from cestlearn.pipeline.known import t1_of
from cestlearn.pipeline.mapping import MappingJob
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.pipeline.pool_choice import PoolChoice
from cestlearn.pipeline.quality import assess
from cestlearn.pipeline.scans import LoadedScan, load_time_point
from cestlearn.pipeline.screening import screen_scan
from cestlearn.preprocessing.consistency import check_coverage
from cestlearn.preprocessing.pipeline import Corrected
from cestlearn.settings.fit_methods import MODEL_KINDS
from cestlearn.settings.scans import Contrasts, FitSettings


def fit_scan(scan: Any, offsets: Any = None, **options: Any) -> Maps | MapsOverTime:
    """Normalise, correct and fit a scan, and return its maps.

    Args:
        scan: What `load_scan` has returned, or the images that it takes.
        offsets: The offsets of those images, as for `load_scan`.
        options: The options of `cestlearn fit`, with underscores, including those of `load_scan`.
            The fit: `pools` (auto, none, a preset, a pool file, a mapping or a `SignalModel`),
            `method`, `backend`, `device`, and for KALE `k`, `r_s`, `r_n` and `seed`.
            What a model may need: `saturation_s` and `t1_s`.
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
    pools = PoolChoice(settings, per_scan=True)
    return MappingJob(
        "fit",
        scans,
        config,
        lambda files, loaded: loaded or load_time_point(files, scans.reading),
        partial(_fit, pools=pools, wanted=contrasts),
        pools=pools,
    )


def _fit(scan: LoadedScan, pools: PoolChoice, wanted: Contrasts) -> Maps:
    reading = scan.request.reading
    scan = screen_scan(scan, reading)
    levels = normalise_scan(scan, reading)
    pools.choose(scan, levels)
    settings, model = pools.settings, pools.table
    if settings.pca is not None:
        caution("PCA can erase a small lesion in a noisy scan. The method robust keeps it.")
    fit = implementation(MODEL_KINDS[model.kind].fit_scan or fit_corrected_spectra)
    maps = fit(scan, levels, settings, model, wanted)
    return replace(maps, steps=[*maps.steps, *pools.steps], width_errors=pools.width_errors)


def fit_corrected_spectra(
    scan: LoadedScan,
    levels: list[Spectra],
    settings: FitSettings,
    model: SignalModel,
    wanted: Contrasts,
) -> Maps:
    """Correct and merge a scan's normalised `levels`, and fit the model to the result."""
    result = correct_and_fit(scan, levels, settings, model)
    check_coverage(scan)
    fit, status = result.fit, result.maps.status
    quality = assess(scan, levels, scan.request.reading.m0_frames, result.with_residual, fit.table)
    t1_s = t1_of(scan, settings)
    with about(scan.series[0].source):
        contrasts = contrast_maps(result, scan, method_of(settings), wanted, t1_s)
    clusters = {} if fit.clusters is None else {"clusters": fit.clusters.cpu().float()}
    return Maps(
        scan.subject,
        scan.grid,
        result.maps.column_major(),
        fit.table,
        goodness=result.quality,
        standard_errors=as_maps(standard_error_maps(result), status),
        clusters=as_maps(clusters, status),
        quality=quality,
        shares_voxels=settings.fit_method.shares_voxels,
        t1_s=None if t1_s is None else torch.as_tensor(t1_s).expand(len(status)),
        **common_fields(
            scan,
            result.corrected,
            contrasts,
            status,
            f"Fit of the pools {settings.pools_name}, by the method {settings.method}",
        ),
    )


def contrasts_alone(
    scan: LoadedScan,
    levels: list[Spectra],
    settings: FitSettings,
    model: SignalModel,
    wanted: Contrasts,
) -> Maps:
    """Correct a scan's normalised `levels`, and map its contrasts and B0 without fitting pools."""
    if not settings.fit_method.fits_difference:
        raise InputError(
            f"the method {settings.method} needs pools to fit. Choose `pools`, or drop `method`."
        )
    corrected = correct_scan(scan, levels, settings, model)
    check_coverage(scan)
    z, offsets_ppm = corrected.spectra.z.cpu(), corrected.spectra.offsets_ppm.float()
    status = first_failure(corrected.spectra.status.cpu(), spectrum_status(z))

    def subtract() -> LorentzianDifference:
        spectra = z.to(available_device(settings.device))
        return lorentzian_difference(spectra, offsets_ppm, method_of(settings), scan.grid.mask)

    with about(scan.series[0].source):
        check_normalised(z, status)
        check_any_usable(status)
        check_water_dip(z[status == Status.OK], offsets_ppm)
        contrasts = spectral_contrasts(z, offsets_ppm, subtract, wanted)
    check_failures(status)
    shift_ppm = corrected.b0_shift_ppm
    fields = as_maps({} if shift_ppm is None else {B0_SHIFT: shift_ppm.cpu()}, status)
    if not contrasts.maps:
        if fields is None:
            raise InputError(f"without pools there is nothing to map. {contrasts.notes[-1]}")
        caution(f"There is only a B0 map. {contrasts.notes[-1]}")
    fields = fields or ParameterMaps((), z[:, :0], status)
    return Maps(
        scan.subject,
        scan.grid,
        fields,
        model,
        quality=assess(scan, levels, scan.request.reading.m0_frames, fields),
        shares_voxels=settings.fit_method.shares_voxels,
        **common_fields(scan, corrected, contrasts, status, "No pools are fitted"),
    )


def common_fields(
    scan: LoadedScan, corrected: Corrected, contrasts: ContrastMaps, status: Tensor, step: str
) -> dict[str, Any]:
    """Return the fields of `Maps` that do not depend on the model. `step` describes the fit."""
    difference, files = contrasts.difference_spectra, scan.request.source
    has_own_b1 = getattr(files, "wasabi", None) and not getattr(files, "b1_map", None)
    return {
        "contrasts": as_maps(contrasts.maps, status),
        "corrected": corrected.spectra.to("cpu"),
        "unsmoothed": corrected.unsmoothed.to("cpu"),
        "difference_spectra": None if difference is None else blank_failed(difference, status),
        "b1_map": scan.b1_map if has_own_b1 else None,
        "labels": scan.labels,
        "label_names": scan.label_names,
        "steps": [
            *scan.provenance.steps,
            *(
                f"Frame {number} skipped"
                for number in getattr(scan.request.reading, "skip_frames", ())
            ),
            *corrected.steps,
            step,
            *contrasts.notes,
        ],
    }


def as_maps(maps: dict[str, Tensor], status: Tensor) -> ParameterMaps | None:
    """Join maps (n_voxels,) into a group that is NaN where `status` is not OK, or None if empty."""
    if not maps:
        return None
    values = torch.stack(list(maps.values())).T
    return ParameterMaps(tuple(maps), blank_failed(values, status), status)
