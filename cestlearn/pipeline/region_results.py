"""Each region's values to quote, with their errors, and its mean spectrum with a fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.precision import full_precision
from cestlearn.core.scan import Spectra
from cestlearn.core.tensors import quantiles_of
from cestlearn.core.threads import one_blas_thread
from cestlearn.evaluation.region_noise import Neighbours, Rows
from cestlearn.evaluation.regions import WHOLE_MASK, Estimate, RegionResult, RegionSpectrum
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.evaluation.tissue_groups import tissue_groups
from cestlearn.fitting.curves import spectrum_with_fit
from cestlearn.fitting.fit import fit_rows
from cestlearn.fitting.input_checks import included
from cestlearn.fitting.mean_spectra import MeanFit, MeanSpectrum, fit_means
from cestlearn.physics.signal_model import SignalModel
from cestlearn.preprocessing.b0 import apply_shift
from cestlearn.preprocessing.noise import noise_of

_DETECTED = 3.0
"""A pool is detected if its amplitude is this many times the noise and the misfit together."""
_SD_PER_MEDIAN_MAGNITUDE = 1.4826
_VOXELS_FOR_CURVES = 300
_SPLINE_ROUNDS, _SPLINE_TOLERANCE = 6, 3e-4
_SHIFT_QUANTILES = [(step + 0.5) / 32 for step in range(32)]


@full_precision()
@one_blas_thread()
def region_results(maps: ScanMaps) -> dict[str, RegionResult]:
    """Estimate every map in every region of a scan.

    Fitted parameters, MTRRex and AREX come from fits of mean spectra, and are NaN if the maps
    have no spectra. Every other map's estimate is its mean.
    """
    usable, spectra = maps.parameters.usable.numpy(), maps.unsmoothed or maps.corrected
    rows = {name: np.flatnonzero(v.numpy() & usable) for name, v in maps.region_voxels.items()}
    results = {name: RegionResult(0, {}) for name in rows}
    if not usable.any():
        return results
    scan = _Scan.of(maps, spectra)
    groups = {name: scan.split(own) for name, own in rows.items() if len(own)}
    for number, group in enumerate(groups[WHOLE_MASK]):
        scan.kinds[group] = scan.kinds[group] * len(groups[WHOLE_MASK]) + number

    model, fits = maps.pools, []
    if model and model.can_refit and spectra:
        every = [group for own in groups.values() for group in own]
        means = [scan.mean_spectrum(group, spectra) for group in every]
        if B0_SHIFT in maps.by_name and not model.exclude_ppm:
            shifts = [maps.by_name[B0_SHIFT][group] for group in every]
            means = without_spline_error(model, means, spectra.offsets_ppm, shifts)
        inverse = [pool for pool in model.pool_names if f"{pool}_mtr_rex" in maps.by_name]
        found = fit_means(model, means, spectra.offsets_ppm, len(groups[WHOLE_MASK]), inverse)
        fits = list(zip(means, found, strict=True))
    for name, own in groups.items():
        result = _result(scan, rows[name], own, fits[: len(own)], spectra)
        estimates = {**result.estimates, **maps.own_estimates.get(name, {})}
        results[name] = replace(result, estimates=estimates)
        del fits[: len(own)]
    return results


@dataclass(frozen=True, eq=False)
class _Scan:
    """A scan's maps as arrays, with what is needed to tell their noise."""

    maps: ScanMaps
    values: NDArray
    """Every map, as (n_maps, n_voxels)."""
    z: NDArray | None
    neighbours: Neighbours
    kinds: NDArray
    """Voxels with the same number here have the same label and similar spectra."""

    @staticmethod
    def of(maps: ScanMaps, spectra: Spectra | None) -> "_Scan":
        values = np.stack([one.numpy() for one in maps.measured.values()])
        z = spectra.z.numpy() if spectra else None
        neighbours = Neighbours(maps.grid.mask.numpy(), maps.parameters.usable.numpy(), z)
        labels = torch.zeros(values.shape[1]) if maps.labels is None else maps.labels
        return _Scan(maps, values, z, neighbours, labels.long().numpy().copy())

    def split(self, rows: Rows) -> list[Rows]:
        """Split a region into groups of similar spectra."""
        if self.z is None or math.isnan(noise_sd := self.noise_sd(rows)):
            return [rows]
        numbers = tissue_groups(self.z.take(rows, axis=0), noise_sd)
        return [rows[numbers == number] for number in np.flatnonzero(np.bincount(numbers))]

    def noise_sd(self, rows: Rows) -> float:
        """Return the noise of one voxel's spectrum, without the help of its neighbours."""
        maps, rows = self.maps, rows[:: 1 + len(rows) // 1000]
        spectra = maps.unsmoothed or maps.spectra
        noise = float(noise_of(spectra.z[rows], spectra.offsets_ppm).square().mean().sqrt())
        if math.isnan(noise) and maps.goodness:
            return float(maps.goodness["residual"][rows].median())
        return noise

    def parameters(self, rows: Rows) -> NDArray:
        """Return the parameter arrays of some voxels from all over `rows`."""
        assert self.maps.pools
        columns = [self.maps.parameters.names.index(name) for name in self.maps.pools.columns]
        return self.values[:, rows[:: 1 + len(rows) // _VOXELS_FOR_CURVES]][columns].T

    def mean_spectrum(self, rows: Rows, spectra: Spectra) -> MeanSpectrum:
        z = spectra.z.numpy()
        if (noise := self.neighbours.noise_of_mean(z, rows, self.kinds)) is None:
            noise = np.eye(z.shape[1]) * self.noise_sd(rows) * math.sqrt(z.shape[1] / len(rows))
        mean = z.take(rows, axis=0).mean(axis=0, dtype=float)
        return MeanSpectrum(mean, noise, self.parameters(rows).mean(0))

    def means(self, rows: Rows) -> tuple[NDArray, NDArray, NDArray]:
        """Return each map's count of finite values, their mean, and its standard error."""
        values = self.values.take(rows, axis=1).T
        count, mean = _finite_mean(values)
        if (noise := self.neighbours.noise_of_mean(self.values.T, rows, self.kinds)) is None:
            variance = _finite_mean(np.square(values - mean))[1] / np.where(
                count > 1, count - 1, np.nan
            )
        else:
            variance = _finite_mean(np.square(noise))[1] * len(rows) / count.clip(1)
        return count, mean, np.sqrt(variance)


def without_spline_error(
    model: SignalModel, means: Sequence[MeanSpectrum], offsets_ppm: Tensor, shifts: Sequence[Tensor]
) -> list[MeanSpectrum]:
    """Take out of each mean spectrum what B0 correction does to a spectrum of its shape.

    The correction's spline cuts the corners of the water line, which no averaging removes. A first
    fit is moved by the voxels' `shifts` and corrected as they were, which shows that error. That
    fit has taken up a part of the error itself, so coarse offsets need a few rounds.
    """
    z = torch.tensor(np.array([mean.z for mean in means])).float()
    known = torch.tensor(np.array([mean.parameters for mean in means])).float()
    shift = torch.tensor([quantiles_of(own, _SHIFT_QUANTILES) for own in shifts]).flatten()
    errors = torch.zeros_like(z)
    for _ in range(_SPLINE_ROUNDS):
        parameters = fit_rows(model, z - errors, offsets_ppm, known)[:, : len(model.columns)]
        each = parameters.repeat_interleave(len(_SHIFT_QUANTILES), dim=0)
        acquired = model.spectrum(each, offsets_ppm.float() - shift[:, None])
        corrected = apply_shift(acquired, offsets_ppm, shift).view(len(z), -1, z.shape[1])
        exact, before = model.spectrum(parameters, offsets_ppm.float()), errors
        errors = (corrected.mean(dim=1) - exact).nan_to_num(0)
        if (errors - before).abs().max() < _SPLINE_TOLERANCE:
            break
    return [replace(one, z=one.z - error) for one, error in zip(means, errors.numpy(), strict=True)]


@np.errstate(invalid="ignore")
def _finite_mean(values: NDArray) -> tuple[NDArray, NDArray]:
    """Return each column's count of finite values, and their mean."""
    count, total = np.full(values.shape[1], len(values)), values.sum(axis=0, dtype=float)
    for column in np.flatnonzero(~np.isfinite(total)):
        finite = values[np.isfinite(values[:, column]), column]
        count[column], total[column] = len(finite), finite.sum(dtype=float)
    return count, total / np.where(count, count, np.nan)


def _result(
    scan: _Scan,
    rows: Rows,
    groups: Sequence[Rows],
    fits: Sequence[tuple[MeanSpectrum, MeanFit]],
    spectra: Spectra | None,
) -> RegionResult:
    maps, model = scan.maps, scan.maps.pools
    counts, means, errors = map(np.array, zip(*map(scan.means, groups), strict=True))
    estimates = {
        name: _combined(counts[:, column], means[:, column], errors[:, column])
        for column, name in enumerate(maps.measured)
    }
    sizes = np.array([len(group) for group in groups])
    if model:
        estimates |= _fitted_estimates(maps, model, groups, [fit for _, fit in fits])
    if not spectra:
        return RegionResult(len(rows), estimates)

    if fits:
        parameters, weights = torch.stack([fit.parameters for _, fit in fits]), sizes / len(rows)
    else:
        parameters = torch.from_numpy(scan.parameters(rows)) if model else torch.empty(1, 0)
        weights = np.ones(len(parameters))
    z, fitted = (
        spectra.z.numpy().take(rows, axis=0),
        None if maps.model_spectra is None else maps.model_spectra[rows],
    )
    spectrum = spectrum_with_fit(z, spectra.offsets_ppm, model, parameters, weights, fitted)
    if model and fits:
        noise_sd = math.hypot(
            *(w * one.noise_sd for w, (one, _) in zip(weights, fits, strict=True))
        )
        estimates |= _detections(model, estimates, spectrum, noise_sd)
    return RegionResult(len(rows), estimates, spectrum)


def _fitted_estimates(
    maps: ScanMaps, model: SignalModel, groups: Sequence[Rows], fits: Sequence[MeanFit]
) -> dict[str, Estimate]:
    """Return the estimates of the maps that noise biases. Without `fits`, they are NaN."""
    sizes, found = np.array([len(group) for group in groups]), {}
    sources = {name: name for name in model.target_names}
    r1 = np.array([_mean_r1(maps.t1_s, group) for group in groups])
    for pool in model.pool_names:
        sources |= dict.fromkeys((f"{pool}_mtr_rex", f"{pool}_arex"), f"{pool}_mtr_rex")
    for name in sources.keys() & maps.by_name.keys():
        found[name], scale = Estimate(), np.ones(len(groups))
        if name.endswith("_arex"):
            scale = r1
        if fits:
            values, errors = np.array(
                [(f.values[sources[name]], f.errors[sources[name]]) for f in fits]
            ).T
            if sizes[np.isfinite(values)].sum() >= sizes.sum() / 2:
                value, se, _ = _combined(sizes, scale * values, scale * errors)
                shared = np.average(scale, weights=sizes) * maps.width_errors.get(sources[name], 0)
                found[name] = Estimate(value, math.hypot(se, np.nan_to_num(shared)))
    return found


def _mean_r1(t1_s: Tensor | None, rows: Rows) -> float:
    own = torch.empty(0) if t1_s is None else t1_s.take(torch.from_numpy(rows))
    return float((1 / own[own > 0]).mean())


def _combined(sizes: NDArray, values: NDArray, errors: NDArray) -> Estimate:
    """Average the values of independent groups of voxels, by their sizes."""
    if not (known := np.isfinite(values)).any():
        return Estimate()
    weights, errors = sizes[known] / sizes[known].sum(), errors[known]
    se = np.linalg.norm(weights * np.nan_to_num(errors)) if np.isfinite(errors).any() else np.nan
    return Estimate(float(weights @ values[known]), float(se))


def _detections(
    model: SignalModel, estimates: dict[str, Estimate], spectrum: RegionSpectrum, noise_sd: float
) -> dict[str, Estimate]:
    """Say of each amplitude whether it stands out.

    A large region has next to no noise, and there a line that is not quite the model's would pass
    for a pool. So the amplitude must also exceed what the fit typically misses.
    """
    used = included(torch.from_numpy(spectrum.curves.offsets_ppm), model).numpy()
    missed = _SD_PER_MEDIAN_MAGNITUDE * np.median(np.abs(spectrum.mean - spectrum.curves.fit)[used])
    misfit, found = math.sqrt(max(missed**2 - noise_sd**2, 0)), {}
    for pool, strength in model.strengths.items():
        one = estimates[name := f"{pool}_amplitude"]
        if model.parameters[strength].is_free and math.isfinite(one.value + one.se):
            stands_out = one.value > _DETECTED * math.hypot(one.se, misfit, 1e-5)
            found[name] = one._replace(detected="yes" if stands_out else "no")
    return found
