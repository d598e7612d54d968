"""The conventional evaluation of one subject: read, normalise, correct and fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from cestlearn.core import progress
from cestlearn.core.cautions import (
    caution,
)
from cestlearn.core.errors import InputError, about
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.scan import ParameterMaps, Scan, Spectra
from cestlearn.core.status import EXPLANATIONS, Status, blank_failed, count_statuses, first_failure
from cestlearn.fitting.fit import Method, fit_by_method
from cestlearn.fitting.input_checks import used_offsets
from cestlearn.fitting.plausibility import check_plausibility
from cestlearn.fitting.result import Fit
from cestlearn.physics.presets import PRESETS
from cestlearn.physics.signal_model import SignalModel
from cestlearn.pipeline.known import describe_known, known_values
from cestlearn.preprocessing.consistency import check_b1_order, check_scan
from cestlearn.preprocessing.normalisation import normalise
from cestlearn.preprocessing.pipeline import Corrected, correct
from cestlearn.preprocessing.resampling import RESAMPLED_UP_TO_PPM
from cestlearn.settings.fit_methods import Clustering
from cestlearn.settings.scans import FitSettings, Reading

_FAILURES_WORTH_A_CAUTION = 0.02
_STRONG_SATURATION_UT = 2.0


@dataclass(frozen=True, eq=False)
class ScanFit:
    """The fit of one scan, with the corrected spectra that it saw."""

    maps: ParameterMaps
    """Every map of the model, and the B0 shift if it was corrected."""
    quality: ParameterMaps
    """The residual and R²."""
    corrected: Corrected
    fit: Fit
    """Like `corrected`, it is on the device that made it."""

    @property
    def with_residual(self) -> ParameterMaps:
        """The maps, followed by the residual."""
        values = torch.column_stack([self.maps.values, self.quality["residual"]])
        return ParameterMaps((*self.maps.names, "residual"), values, self.maps.status)


def normalise_scan(scan: Scan, reading: Reading) -> list[Spectra]:
    """Return the Z-spectra of each B1 level, and check that they suit their labels."""
    levels = []
    for series in scan.series:
        with about(series.source):
            levels.append(normalise(series, reading.normalisation, reading.m0_frames))
    with about(" and ".join(series.source for series in scan.series)):
        check_b1_order(levels)
    check_scan(scan, reading.m0_frames)
    return levels


def method_of(settings: FitSettings) -> Method:
    """Return the fit method with its back end and its clustering."""
    clustering = Clustering(settings.k, settings.r_s, settings.r_n, settings.seed)
    return Method(settings.method, settings.backend, clustering)


def correct_and_fit(
    scan: Scan, levels: Sequence[Spectra], settings: FitSettings, table: SignalModel
) -> ScanFit:
    """Correct a scan's normalised `levels`, and fit the pools of `table`."""
    return fit_corrected(scan, correct_scan(scan, levels, settings, table), settings, table)


def correct_scan(
    scan: Scan, levels: Sequence[Spectra], settings: FitSettings, table: SignalModel
) -> Corrected:
    """Apply the corrections that `settings` asks for, and merge the B1 levels."""
    offsets = levels[0].offsets_ppm
    with about(f"{scan.series[0].source}, pools {settings.pools_name}"):
        left_out = offsets[~used_offsets(offsets, table)]  # It refuses before any slow step.
    with about(scan.series[0].source):
        known = known_values(scan, settings, table.needs)
    may_smooth = not settings.fit_method.denoises  # It has to see the noise to remove it.
    if settings.resample_ppm and may_smooth and (left_out.abs() <= RESAMPLED_UP_TO_PPM).any():
        raise InputError(
            f"{settings.pools_name}: resampling would mix the offsets that exclude_ppm leaves out "
            "into their neighbours. Leave resampling off."
        )
    device = available_device(settings.device)
    if device.type != "mps":  # It lacks float64, which PCA needs.
        levels = [level.to(device) for level in levels]
    corrected = correct(
        scan,
        levels,
        b0_correction=settings.b0_correction,
        pca=settings.pca if may_smooth else None,
        b1_correction=settings.b1_correction,
        target_b1_ut=settings.b1_ut,
        resample_ppm=settings.resample_ppm if may_smooth else None,
    )
    if not may_smooth and (settings.pca or settings.resample_ppm):
        step = f"No PCA or resampling, as {settings.method} denoises by itself"
        corrected = replace(corrected, steps=(*corrected.steps, step))
    return replace(corrected, steps=(*corrected.steps, *describe_known(known)))


def fit_corrected(
    scan: Scan, corrected: Corrected, settings: FitSettings, table: SignalModel
) -> ScanFit:
    """Fit corrected spectra, and caution about a result that is unlikely to be right."""
    spectra = corrected.spectra
    z = spectra.z.to(available_device(settings.device))
    with about(scan.series[0].source):
        with progress.bar("Fitting", len(z), "voxel") as bar:
            fit = fit_by_method(
                z,
                spectra.offsets_ppm,
                table,
                method_of(settings),
                mask=scan.grid.mask,
                voxel_size=scan.grid.voxel_size,
                on_progress=bar.update,
                known=known_values(scan, settings, table.needs),
            )
        status = first_failure(spectra.status.cpu(), fit.status.cpu())
        check_any_usable(status)
    names, values = tuple(fit), fit.maps.cpu()
    if corrected.b0_shift_ppm is not None:
        names = (*names, B0_SHIFT)
        values = torch.column_stack([values, corrected.b0_shift_ppm.cpu()])
    low_power = (spectra.b1_ut or scan.series[0].header.peak_b1_ut or 0) < _STRONG_SATURATION_UT
    quality = torch.column_stack([fit.residual, fit.r_squared]).cpu()
    if settings.fit_method.flattens_lesions:
        caution(
            f"The method {settings.method} flattens small lesions, and can erase them. Check such "
            "regions with kale or robust."
        )
    check_plausibility(fit, low_power)
    check_failures(status)
    return ScanFit(
        ParameterMaps(names, blank_failed(values, status), status),
        ParameterMaps(("residual", "r_squared"), quality, status),
        corrected,
        fit,
    )


def warm_up(settings: FitSettings) -> None:
    """Compile or load the kernels, so that no timed fit pays for it."""
    table, offsets = PRESETS["five_pool_7t"], torch.linspace(-10, 10, 41)
    z = table.spectrum(torch.tensor(table.limits[0]), offsets).repeat(2, 1)
    fit_by_method(
        z.to(available_device(settings.device)), offsets, table, Method("kale", settings.backend)
    )


def available_device(name: str) -> torch.device:
    """Return the device of this name, or refuse if the machine has none."""
    device = torch.device(name)
    if (device.index or 0) >= getattr(torch, device.type).device_count():
        raise InputError(f"torch finds no device '{name}' on this machine. Use cpu.")
    return device


def _causes(status: torch.Tensor) -> str:
    failures = count_statuses(status[status != Status.OK])
    return "; ".join(f"in {count}, {EXPLANATIONS[code]}" for code, count in failures.items())


def check_any_usable(status: torch.Tensor) -> None:
    """Refuse a scan in which no voxel has values, and say why."""
    if not (status == Status.OK).any():
        raise InputError(
            f"no voxel could be fitted: {_causes(status)}. Check the mask, the offsets and the "
            "field maps."
        )


def check_failures(status: torch.Tensor) -> None:
    """Caution if more than a few voxels have no values, and say why."""
    count = int((status != Status.OK).sum())
    if (share := count / len(status)) >= _FAILURES_WORTH_A_CAUTION:
        caution(f"{count} voxels ({share:.0%}) have no values: {_causes(status)}.")
