"""Line widths that all voxels share, for scans whose offsets cannot tell MT from NOE.

MT is some 30 ppm wide. Without offsets on its wings, a narrow MT line under a low baseline fits as
well as a broad one, and takes over most of NOE. Small misfits then decide between the two, such as
the NOE at -1.6 ppm, which the five pools lack and a stroke removes. Voxels jump from one solution
to the other, and a change in one pool shows in the map of another.

A bound on MT's width alone passes the misfit on to amide, which broadens and hides its lesion. So
every pool but water gets one width, measured on the scan. A line of fixed width cannot follow a
small peak beside it, so the two that the brain has get pools of their own where the scan shows
them. Amplitudes and centres stay free in each voxel, and the voxels are still fitted one by one.

The widths come from the scan's mean spectrum, fitted as a region's is. A pool that does not stand
out of its noise has no width to measure, and one fixed by chance would bias every amplitude.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Spectra
from cestlearn.core.status import Status
from cestlearn.evaluation.region_noise import Neighbours
from cestlearn.fitting.fit import Method, fit_by_method
from cestlearn.fitting.mean_spectra import MeanFit, MeanSpectrum, fit_means
from cestlearn.fitting.plausibility import FAR_PPM
from cestlearn.fitting.result import Fit
from cestlearn.physics.pools import WATER, Parameter, Pool, PoolTable
from cestlearn.physics.presets import SECOND_NOE, SHARP_GUANIDINE
from cestlearn.pipeline.region_results import without_spline_error
from cestlearn.preprocessing.b0 import apply_shift, estimate_shift
from cestlearn.preprocessing.noise import noise_of

_MIN_MT_WIDTH_PPM = 20.0
"""Scans with far offsets give 25 to 40 ppm in the brain at 7 T. A narrower line is not MT."""
_GUIDING_WIDTHS_PPM = {"mt": Parameter(25, _MIN_MT_WIDTH_PPM, 100), "amine": Parameter(1.5, 1, 2.5)}
"""Amine's upper bound is that of five_pool_kale. A broader line takes signal from amide."""
_BEYOND_PEAKS_PPM = 4.9
_MT_WIDTH_3T_PPM = 50.0
_MIN_MT_AMPLITUDE = 0.02
_MIN_PEAK_AMPLITUDE, _MIN_PEAK_ERRORS = 0.005, 4.0
"""A small peak gets a pool if it is this high, and this many standard errors high."""
_ODD = 3.0
"""A group is other tissue if it lies this many times farther from the median than most do."""
_AT_ONE = Parameter.fixed(1.0)
_SAMPLE_SIZE, _N_GROUPS, _N_SINGLE_VOXELS = 2048, 32, 256


class SharedWidths(NamedTuple):
    """A table with measured widths."""

    table: PoolTable
    errors: dict[str, float]
    """The standard error, by map, that the noise of those widths gives to all voxels alike."""


def undetermined_mt_share(level: Spectra, table: PoolTable, backend: str) -> float:
    """Return the share of a sample of voxels in which `table` makes MT implausibly narrow.

    It is 1 if the offsets cannot tell the typical voxel's MT from the baseline.
    """
    fit = _fit(_sample(level, _N_SINGLE_VOXELS)[0], level.offsets_ppm, table, backend)
    widths_ppm = fit["mt_width"][fit["mt_amplitude"] >= _MIN_MT_AMPLITUDE]
    typical_ppm = max(table.parameters["mt_width"].start, float(widths_ppm.median()))
    if len(widths_ppm) > len(fit.status) / 2 and _is_flat(typical_ppm, level.offsets_ppm):
        return 1.0
    return int((widths_ppm < _MIN_MT_WIDTH_PPM).sum()) / len(fit.status)


def with_fixed_3t_mt(table: PoolTable, offsets_ppm: Tensor) -> PoolTable:
    """Return a 3 T table with the baseline and MT's width fixed, if the offsets call for that.

    The peaks at 3 T are too broad for a short scan to measure MT's width. If it ends within them,
    no width helps, and `table` is returned as it is.
    """
    is_short = _is_flat(table.parameters["mt_width"].start, offsets_ppm)
    if not is_short or offsets_ppm.abs().max() < _BEYOND_PEAKS_PPM:
        return table
    width = Parameter.fixed(_MT_WIDTH_3T_PPM)
    pools = (replace(pool, width=width) if pool.name == "mt" else pool for pool in table.pools)
    return replace(table, baseline=_AT_ONE, pools=tuple(pools))


def share_widths(level: Spectra, mask: Tensor, table: PoolTable, backend: str) -> SharedWidths:
    """Return `table` with the scan's typical widths fixed, or as it is if the scan has no MT.

    `level` holds the spectra of the voxels in `mask` (x, y, z).
    """
    offsets_ppm = level.offsets_ppm.float()
    # Z is 1 far from water. That stands in for the far offsets which the scan lacks.
    baseline = table.baseline if offsets_ppm.abs().max() >= FAR_PPM else _AT_ONE
    pools = tuple(map(_kept_apart, table.pools))
    has_offsets_to_spare = len(offsets_ppm) >= 1.5 * len(table.free_names)
    candidates = (SECOND_NOE, SHARP_GUANIDINE) if has_offsets_to_spare else ()
    peaks = [peak for peak in candidates if _is_sampled(peak, offsets_ppm)]

    def guide() -> PoolTable:
        return replace(table, baseline=baseline, pools=(*pools, *peaks))

    if (mean := _tissue_mean(level, mask, guide(), backend)) is None:
        return SharedWidths(table, {})

    def measure(model: PoolTable) -> MeanFit:
        others = [name for name in model.pool_names if name != WATER]
        return fit_means(model, [mean], offsets_ppm, n_references=1, inverse_pools=others)[0]

    while True:
        typical = measure(guide())
        if not (unseen := [peak for peak in peaks if not _is_seen(peak, typical)]):
            break
        peaks.remove(unseen[-1])

    def shared(pool: Pool) -> Pool:
        width_ppm = typical.values[f"{pool.name}_width"]
        if pool.name == WATER or math.isnan(width_ppm):
            return pool
        return replace(pool, width=Parameter.fixed(round(width_ppm, 2)))

    fixed = replace(guide(), pools=tuple(map(shared, guide().pools)))
    # The fit's own errors will take the widths for exact, and so lack this part.
    errors = {
        name: math.sqrt(excess)
        for name, error in measure(fixed).errors.items()
        if (excess := typical.errors[name] ** 2 - error**2) > 0
    }
    is_flat = _is_flat(typical.values["mt_width"], offsets_ppm)
    return SharedWidths(replace(fixed, baseline=_AT_ONE if is_flat else table.baseline), errors)


def _tissue_mean(
    level: Spectra, mask: Tensor, guide: PoolTable, backend: str
) -> MeanSpectrum | None:
    """Return the mean spectrum of the scan's typical voxels with MT, or None if it has none."""
    offsets_ppm = level.offsets_ppm.float()
    z, shift_ppm, noise_sd = _sample(level, _SAMPLE_SIZE)
    groups = torch.arange(len(z)).tensor_split(min(_N_GROUPS, len(z)))
    means = torch.stack([z[group].mean(dim=0) for group in groups])
    fit = _fit(means, offsets_ppm, guide, backend)
    if not (kept := fit["mt_amplitude"] >= _MIN_MT_AMPLITUDE).any():
        return None
    distance = (means - means[kept].median(dim=0).values).norm(dim=1)
    kept &= distance <= _ODD * distance[kept].median()
    rows = torch.cat([group for group, is_kept in zip(groups, kept, strict=True) if is_kept])

    if math.isnan(noise_sd):  # Few offsets show their noise only in a fit's residual.
        noise_sd = float(fit.residual[kept].median()) * math.sqrt(len(groups[0]))
    # Smoothing and zero filling make neighbours share noise, so fewer voxels count.
    usable = (level.status == Status.OK).numpy()
    correlations = Neighbours(mask.numpy(), usable, level.z.numpy()).correlations
    sharing = (1 + 2 * correlations.sum(axis=1)).clip(1).prod()
    count = len(rows) * min(1, usable.sum() / sharing / len(z))
    noise = np.eye(len(offsets_ppm)) * noise_sd * math.sqrt(len(offsets_ppm) / count)
    mean = MeanSpectrum(z[rows].mean(dim=0).numpy(), noise, fit.parameters[kept].mean(0).numpy())
    return without_spline_error(guide, [mean], offsets_ppm, [shift_ppm[rows]])[0]


def _is_flat(width_ppm: float, offsets_ppm: Tensor) -> bool:
    """Whether a line changes too little over the offsets to be told from the baseline."""
    return float(offsets_ppm.max() - offsets_ppm.min()) < width_ppm / 2


def _kept_apart(pool: Pool) -> Pool:
    """Bound the width of a pool that could otherwise stand in for another."""
    return replace(pool, width=_GUIDING_WIDTHS_PPM.get(pool.name, pool.width))


def _is_sampled(peak: Pool, offsets_ppm: Tensor) -> bool:
    """Whether one offset lies at the top of a peak, and two more on its flanks."""
    distance = (offsets_ppm - peak.center.start).abs() / peak.width.start
    return bool(distance.min() <= 0.3 and (distance <= 0.75).sum() >= 3)


def _is_seen(peak: Pool, typical: MeanFit) -> bool:
    """Whether a peak stands out of the noise. Guanidine that is not sharp is the amine pool."""
    if peak is SHARP_GUANIDINE and typical.values["guanidine_width"] > 0.9 * peak.width.upper:
        return False
    is_high = typical.values[f"{peak.name}_amplitude"] >= _MIN_PEAK_AMPLITUDE
    return is_high and typical.clearness(peak.name) >= _MIN_PEAK_ERRORS


def _sample(level: Spectra, size: int) -> tuple[Tensor, Tensor, float]:
    """Return up to `size` spectra from the darkest to the brightest, with their dips at 0 ppm.

    They come with the shift of each in ppm, and the noise of one before it was shifted.
    """
    z = level.z[level.status == Status.OK].float()
    if len(z) == 0:
        raise InputError("no voxel has a usable spectrum.")
    # This order does not depend on how the image is stored.
    order = z.mean(dim=1).argsort()
    z = z[order[torch.linspace(0, len(z) - 1, min(size, len(z))).round().long()]]
    noise_sd = float(noise_of(z, level.offsets_ppm).median())
    with suppress(InputError):  # A protocol that skips the dip is used as it is.
        shift_ppm = estimate_shift(z, level.offsets_ppm)
        if (has_dip := shift_ppm.isfinite()).any():
            shift_ppm = shift_ppm[has_dip]
            return apply_shift(z[has_dip], level.offsets_ppm, shift_ppm), shift_ppm, noise_sd
    return z, z.new_zeros(len(z)), noise_sd


def _fit(z: Tensor, offsets_ppm: Tensor, table: PoolTable, backend: str) -> Fit:
    return fit_by_method(z, offsets_ppm, table, Method(backend=backend))
