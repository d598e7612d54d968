"""The conventional evaluation of one subject: read, normalise, correct and fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from cestlearn.core import progress
from cestlearn.core.errors import InputError, about
from cestlearn.core.scan import B0_SHIFT, ParameterMaps, Scan, Spectra
from cestlearn.core.status import EXPLANATIONS, Status, blank_failed, count_statuses, first_failure
from cestlearn.fitting.fit import Method, fit_by_method
from cestlearn.fitting.input_checks import used_offsets
from cestlearn.fitting.plausibility import fit_cautions
from cestlearn.fitting.result import Fit
from cestlearn.physics.lorentzian import z_spectrum
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.presets import PRESETS
from cestlearn.preprocessing.consistency import check_b1_order
from cestlearn.preprocessing.normalisation import normalise
from cestlearn.preprocessing.pipeline import Corrected, correct
from cestlearn.preprocessing.resampling import RESAMPLED_UP_TO_PPM
from cestlearn.settings.fit_methods import Clustering
from cestlearn.settings.scans import FitSettings, Reading

_FAILURES_WORTH_A_CAUTION = 0.02
_STRONG_SATURATION_UT = 2.0


@dataclass(frozen=True, eq=False)
class Evaluated:
    maps: ParameterMaps
    """Every parameter of the table, and the B0 shift if it was corrected."""
    quality: ParameterMaps
    corrected: Corrected
    fit: Fit
    """Both are on the device that made them."""
    cautions: list[str]

    @property
    def with_residual(self) -> ParameterMaps:
        values = torch.column_stack([self.maps.values, self.quality["residual"]])
        return ParameterMaps((*self.maps.names, "residual"), values, self.maps.status)


def normalise_scan(scan: Scan, reading: Reading) -> list[Spectra]:
    levels = []
    for series in scan.series:
        with about(series.source):
            levels.append(normalise(series, reading.normalisation, reading.m0_frames))
    with about(" and ".join(series.source for series in scan.series)):
        check_b1_order(levels)
    return levels


def method_of(targets: FitSettings) -> Method:
    clustering = Clustering(targets.k, targets.r_s, targets.r_n, targets.seed)
    return Method(targets.method, targets.backend, clustering)


def correct_and_fit(
    scan: Scan, levels: Sequence[Spectra], targets: FitSettings, table: PoolTable
) -> Evaluated:
    return fit_corrected(scan, correct_scan(scan, levels, targets, table), targets, table)


def correct_scan(
    scan: Scan, levels: Sequence[Spectra], targets: FitSettings, table: PoolTable
) -> Corrected:
    offsets = levels[0].offsets_ppm
    with about(f"{scan.series[0].source}, pools {targets.pools}"):
        left_out = offsets[~used_offsets(offsets, table)]  # It refuses before any slow step.
    may_smooth = targets.method != "robust"  # It has to see the noise to remove it.
    if targets.resample_ppm and may_smooth and (left_out.abs() <= RESAMPLED_UP_TO_PPM).any():
        raise InputError(
            f"{targets.pools}: resampling would spread the frames of exclude_ppm to their "
            "neighbours. Leave resampling off."
        )
    device = available_device(targets.device)
    if device.type != "mps":  # It lacks float64, which PCA needs.
        levels = [level.to(device) for level in levels]
    corrected = correct(
        scan,
        levels,
        b0_correction=targets.b0_correction,
        pca=targets.pca if may_smooth else None,
        b1_correction=targets.b1_correction,
        target_b1_ut=targets.b1_ut,
        resample_ppm=targets.resample_ppm if may_smooth else None,
    )
    if not may_smooth and (targets.pca or targets.resample_ppm):
        step = "No PCA or resampling, as robust denoises by itself"
        corrected = replace(corrected, steps=(*corrected.steps, step))
    return corrected


def fit_corrected(
    scan: Scan, corrected: Corrected, targets: FitSettings, table: PoolTable
) -> Evaluated:
    spectra = corrected.spectra
    z = spectra.z.to(available_device(targets.device))
    with about(scan.series[0].source):
        with progress.bar("Fitting", len(z), "voxel") as bar:
            fit = fit_by_method(
                z,
                spectra.offsets_ppm,
                table,
                method_of(targets),
                mask=scan.grid.mask,
                voxel_size=scan.grid.voxel_size,
                on_progress=bar.update,
            )
        status = first_failure(spectra.status.cpu(), fit.status.cpu())
        if not (status == Status.OK).any():
            raise InputError(
                f"no voxel could be fitted ({describe_failures(status)}). Check the mask, the "
                "offsets and the field maps."
            )
    names, values = tuple(fit), fit.parameters.cpu()
    if corrected.b0_shift_ppm is not None:
        names = (*names, B0_SHIFT)
        values = torch.column_stack([values, corrected.b0_shift_ppm.cpu()])
    low_power = (spectra.b1_ut or scan.series[0].header.peak_b1_ut or 0) < _STRONG_SATURATION_UT
    quality = torch.column_stack([fit.residual, fit.r_squared]).cpu()
    return Evaluated(
        ParameterMaps(names, blank_failed(values, status), status),
        ParameterMaps(("residual", "r_squared"), quality, status),
        corrected,
        fit,
        [
            *corrected.cautions,
            *fit_cautions(fit, targets.method, low_power),
            *failure_cautions(status),
        ],
    )


def warm_up(targets: FitSettings) -> None:
    """Compile or load the kernels, so that no timed fit pays for it."""
    table, offsets = PRESETS["five_pool_7t"], torch.linspace(-10, 10, 41)
    z = z_spectrum(torch.tensor(table.limits[0]), offsets, table).repeat(2, 1)
    fit_by_method(
        z.to(available_device(targets.device)), offsets, table, Method("kale", targets.backend)
    )


def available_device(name: str) -> torch.device:
    device = torch.device(name)
    if (device.index or 0) >= getattr(torch, device.type).device_count():
        raise InputError(f"torch finds no device '{name}' on this machine. Use cpu.")
    return device


def describe_failures(status: torch.Tensor) -> str:
    failures = count_statuses(status[status != Status.OK])
    return "; ".join(f"{count}: {EXPLANATIONS[code]}" for code, count in failures.items())


def failure_cautions(status: torch.Tensor) -> list[str]:
    share = float((status != Status.OK).float().mean())
    if share < _FAILURES_WORTH_A_CAUTION:
        return []
    return [f"{share:.0%} of the mask has no values ({describe_failures(status)})."]
