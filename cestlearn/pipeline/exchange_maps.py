"""Bloch-McConnell maps of a scan, from all of its B1 levels as they were acquired."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError, about, listed
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.scan import ParameterMaps, Series, Spectra
from cestlearn.core.status import Status, blank_failed, first_failure
from cestlearn.evaluation.regions import WHOLE_MASK, Estimate
from cestlearn.fitting import contrasts
from cestlearn.fitting.exchange_errors import DETECTED_ERRORS
from cestlearn.fitting.exchange_fit import ExchangeFit, check_fit, fit_levels, shown_level
from cestlearn.fitting.exchange_problem import Level
from cestlearn.fitting.exchange_regions import fit_regions
from cestlearn.io.scans import SubjectFiles
from cestlearn.physics.exchange_model import BlochMcConnell
from cestlearn.pipeline.conventional import (
    available_device,
    check_any_usable,
    check_failures,
    method_of,
)
from cestlearn.pipeline.derived import spectral_contrasts
from cestlearn.pipeline.fit import as_maps, common_fields
from cestlearn.pipeline.known import describe_known, known_values
from cestlearn.pipeline.maps import Maps
from cestlearn.pipeline.quality import assess
from cestlearn.pipeline.saturations import Acquired, trains_of
from cestlearn.pipeline.scans import LoadedScan
from cestlearn.preprocessing.b0 import apply_shift
from cestlearn.preprocessing.consistency import check_coverage
from cestlearn.preprocessing.normalisation import M0_MIN_OFFSET_PPM
from cestlearn.preprocessing.pipeline import Corrected, correct
from cestlearn.settings.fit_methods import VOXELWISE
from cestlearn.settings.scans import Contrasts, FitSettings

_BASELINE_PPM = 100.0


def fit_exchange(
    scan: LoadedScan,
    spectra: Sequence[Spectra],
    settings: FitSettings,
    model: BlochMcConnell,
    wanted: Contrasts,
) -> Maps:
    """Fit a scan's normalised `spectra`, with its B0, B1 and T1 in the equations."""
    _check_settings(settings)
    with about(scan.series[0].source):
        known = known_values(scan, settings, ("t1_s", "frequency_mhz"))
        acquired = [_acquired(scan, series) for series in scan.series]
        trains = trains_of(acquired, model.stated, settings.saturation_s)
    shifts, status, steps = _shifts(scan, spectra, settings)
    device = available_device(settings.device)
    levels = [
        Level(one.z.to(device), one.offsets_ppm, one.b1_ut or train.peak_ut, *train, shift)
        for one, train, shift in zip(spectra, trains, shifts, strict=True)
    ]
    shown, ones = shown_level(levels, settings.b1_ut), torch.ones(scan.grid.n_voxels)
    relative_b1 = scan.b1_map if settings.b1_correction else None
    if settings.b1_correction and relative_b1 is None:
        caution("There is no B1 map, so any error of B1 goes into the fractions and the rates.")
    with about(scan.series[0].source), progress.bar("Fitting", len(ones), "voxel") as bar:
        fit = fit_levels(
            shown.bind(model, float(known["frequency_mhz"])),
            levels,
            known["t1_s"] * ones,
            ones if relative_b1 is None else relative_b1,
            status=status,
            backend=settings.backend,
            on_progress=bar.update,
        )
        check_any_usable(fit.status.cpu())
    status = fit.status.cpu()
    check_coverage(scan)
    check_failures(status)
    check_fit(fit, levels)

    def centred(z: Tensor) -> Tensor:
        shift = shown.shift_ppm.masked_fill(status != Status.OK, 0)
        return blank_failed(apply_shift(z.cpu(), shown.offsets_ppm, shift), status)

    corrected = Spectra(centred(shown.z), shown.offsets_ppm, status, shown.b1_ut)
    derived = spectral_contrasts(
        corrected.z,
        corrected.offsets_ppm,
        lambda: contrasts.lorentzian_difference(
            corrected.z, corrected.offsets_ppm, method_of(settings), scan.grid.mask
        ),
        wanted,
    )
    maps = {name: values.cpu() for name, values in fit.items()}
    if settings.b0_correction:
        maps[B0_SHIFT] = torch.stack(shifts).mean(dim=0)
    errors = {f"{name}_se": values.cpu() for name, values in fit.standard_errors.items()}
    goodness = torch.column_stack([fit.residual, fit.r_squared]).cpu()
    parameters = as_maps(maps, status)
    assert parameters is not None
    # An undetermined parameter is NaN in the maps, so no curve can be drawn from them.
    described = fit.model.changed(has_formula=False, play=None)
    with_residual = as_maps(maps | {"residual": goodness[:, 0]}, status)
    steps = (*steps, *describe_known(known), *_described(levels, shown))
    step = f"Bloch-McConnell fit of the pools {settings.pools_name}, to all B1 levels at once"
    return Maps(
        scan.subject,
        scan.grid,
        parameters,
        described,
        goodness=ParameterMaps(("residual", "r_squared"), goodness, status),
        standard_errors=as_maps(errors, status),
        model_spectra=centred(fit.fitted[levels.index(shown)]),
        own_estimates=_region_estimates(scan, fit, levels, settings.backend),
        quality=assess(scan, spectra, scan.request.reading.m0_frames, with_residual, described),
        **common_fields(scan, Corrected(corrected, corrected, None, steps), derived, status, step),
    )


def _check_settings(settings: FitSettings) -> None:
    unused = {
        "`method`": settings.method != VOXELWISE.name,
        "`pca`": settings.pca is not None,
        "`resample_ppm`": settings.resample_ppm is not None,
    }
    if given := [name for name, is_given in unused.items() if is_given]:
        raise InputError(
            f"a Bloch-McConnell fit takes the spectra as they are. Leave {listed(given)} out."
        )


def _acquired(scan: LoadedScan, series: Series) -> Acquired:
    """Return a series' nominal B1, its sequence file if that gave its offsets, and its M0."""
    files, sequence = scan.request.source, None
    if isinstance(files, SubjectFiles):
        own = [one for one in files.series if one.b1_ut == series.b1_ut]
        own = own or [one for one in files.series if str(one.images) in series.source]
        offsets = (own or files.series)[0].offsets
        if isinstance(offsets, str) and offsets.lower().endswith(".seq"):
            sequence = Path(offsets)
    far = series.offsets_ppm[series.offsets_ppm.abs() >= M0_MIN_OFFSET_PPM]
    m0_ppm = float(far.median()) if len(far) and series.m0 is None else None
    if scan.request.reading.normalisation == "baseline":
        m0_ppm = _BASELINE_PPM
    return Acquired(series.b1_ut, sequence, series.header, m0_ppm)


def _shifts(
    scan: LoadedScan, spectra: Sequence[Spectra], settings: FitSettings
) -> tuple[list[Tensor], Tensor, tuple[str, ...]]:
    """Return each level's B0 shifts, the voxels' status so far, and the step for the report."""
    # At a high B1, fast pools pull the dip aside, so only the lowest level is asked.
    lowest = correct(
        replace(scan, series=scan.series[:1]),
        spectra[:1],
        b0_correction=settings.b0_correction,
        pca=None,
        b1_correction=False,
        target_b1_ut=None,
    )
    status = first_failure(lowest.spectra.status, *(one.status for one in spectra))
    if (shift := lowest.b0_shift_ppm) is None:
        return [torch.zeros(len(status))] * len(spectra), status, ()
    maps = [series.b0_map_ppm for series in scan.series]
    return [shift if one is None else one for one in maps], status, lowest.steps


def _region_estimates(
    scan: LoadedScan, fit: ExchangeFit, levels: Sequence[Level], backend: str
) -> dict[str, dict[str, Estimate]]:
    """Return each region's fit of its mean spectra."""
    ok = (fit.status == Status.OK).cpu()
    regions = {WHOLE_MASK: ok} | {name: ok & inside for name, inside in scan.regions.items()}
    regions = {name: inside for name, inside in regions.items() if inside.any()}
    means = fit_regions(fit, levels, list(regions.values()), backend)

    def estimate(name: str, row: int) -> Estimate:
        value, error = float(means[name][row]), float(means.standard_errors[name][row])
        detected = "yes" if abs(value) > DETECTED_ERRORS * error else "no"
        is_amplitude = name in fit.model.derived_names and math.isfinite(value)
        return Estimate(value, error, detected if is_amplitude else None)

    return {
        region: {name: estimate(name, row) for name in means.standard_errors}
        for row, region in enumerate(regions)
    }


def _described(levels: Sequence[Level], shown: Level) -> list[str]:
    """Return the steps that say which saturation the model takes, and which level is shown."""
    steps = []
    for saturation in dict.fromkeys(level.saturation for level in levels):
        peaks = listed([f"{one.peak_ut:.3g}" for one in levels if one.saturation == saturation])
        recovery_s = saturation.recovery_s
        recovery = "full recovery" if recovery_s is None else f"{recovery_s:.3g} s of recovery"
        steps.append(f"Saturation by {saturation}, with peaks of {peaks} µT, after {recovery}")
    return [*steps, f"Amplitudes, contrasts and the spectra shown are those at {shown.b1_ut:g} µT"]
