"""Line widths that all voxels share, for scans whose offsets cannot tell MT from NOE.

MT is some 30 ppm wide. Without offsets on its wings, a narrow MT line under a low baseline fits as
well as a broad one, and takes over most of NOE. Small misfits then decide between the two, such as
the NOE at -1.6 ppm, which the five pools lack and a stroke removes. Voxels jump from one solution
to the other, and a change in one pool shows in the map of another.

A bound on MT's width alone passes the misfit on to amide, which broadens and hides its lesion. So
every pool but water gets one width, measured on the scan. A line of fixed width cannot follow a
small peak beside it, so the two that the brain has get pools of their own where the scan shows
them. Amplitudes and centres stay free in each voxel, and the voxels are still fitted one by one.
"""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Spectra
from cestlearn.core.status import Status
from cestlearn.fitting.fit import Method, fit_by_method
from cestlearn.fitting.result import Fit
from cestlearn.physics.pools import WATER, Parameter, Pool, PoolTable
from cestlearn.physics.presets import SECOND_NOE, SHARP_GUANIDINE
from cestlearn.preprocessing.b0 import apply_shift, estimate_shift

_MIN_MT_WIDTH_PPM = 20.0
"""Scans with far offsets give 25 to 40 ppm in the brain at 7 T. A narrower line is not MT."""
_GUIDING_WIDTHS_PPM = {"mt": Parameter(25, _MIN_MT_WIDTH_PPM, 100), "amine": Parameter(1.5, 1, 2.5)}
"""Amine's upper bound is that of five_pool_kale. A broader line takes signal from amide."""
_WING_PPM = (15, 60)
_FAR_PPM = 30
_BEYOND_PEAKS_PPM = 4.9
_MT_WIDTH_3T_PPM = 50.0
_MIN_MT_AMPLITUDE = 0.02
_MIN_PEAK_AMPLITUDE = 0.005
_AT_ONE = Parameter.fixed(1.0)
_SAMPLE_SIZE, _N_GROUPS, _N_SINGLE_VOXELS = 2048, 32, 256


def determines_mt(offsets_ppm: Tensor) -> bool:
    """Whether an offset lies on a wing of MT, and one far enough out to give the baseline."""
    distance = offsets_ppm.abs()
    on_wing = (distance >= _WING_PPM[0]) & (distance <= _WING_PPM[1])
    return bool(on_wing.any() and distance.max() >= _FAR_PPM)


def undetermined_mt_share(level: Spectra, table: PoolTable, backend: str) -> float:
    """Return the share of a sample of voxels in which `table` makes MT implausibly narrow.

    It is 1 if the offsets cannot tell the typical voxel's MT from the baseline.
    """
    fit = _fit(_sample(level, _N_SINGLE_VOXELS), level.offsets_ppm, table, backend)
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


def with_shared_widths(level: Spectra, table: PoolTable, backend: str) -> PoolTable:
    """Return `table` with the scan's typical widths fixed, or as it is if the scan has no MT."""
    offsets_ppm = level.offsets_ppm
    reach_ppm = float(offsets_ppm.abs().max())
    # Noise drives the width of a weak pool to its bounds, so similar voxels are averaged first.
    z = _sample(level, _SAMPLE_SIZE)
    means = torch.stack([group.mean(dim=0) for group in z.tensor_split(min(_N_GROUPS, len(z)))])

    def measure(peaks: list[Pool]) -> dict[str, float]:
        """Return the median parameters of the groups that have MT, or nothing if none has."""
        # Z is 1 far from water. That stands in for the far offsets which the scan lacks.
        baseline = table.baseline if reach_ppm >= _FAR_PPM else _AT_ONE
        guide = replace(table, baseline=baseline, pools=(*map(_kept_apart, table.pools), *peaks))
        fit = _fit(means, offsets_ppm, guide, backend)
        has_mt = fit["mt_amplitude"] >= _MIN_MT_AMPLITUDE
        return {name: float(fit[name][has_mt].median()) for name in fit} if has_mt.any() else {}

    has_offsets_to_spare = len(offsets_ppm) >= 1.5 * len(table.free_names)
    candidates = (SECOND_NOE, SHARP_GUANIDINE) if has_offsets_to_spare else ()
    peaks = [peak for peak in candidates if _is_sampled(peak, offsets_ppm)]
    typical = measure(peaks)
    while typical and (unseen := [peak for peak in peaks if not _is_seen(peak, typical)]):
        peaks.remove(unseen[-1])
        typical = measure(peaks)
    if not typical:
        return table

    def shared(pool: Pool) -> Pool:
        width = Parameter.fixed(round(typical[f"{pool.name}_width"], 2))
        return pool if pool.name == WATER else replace(pool, width=width)

    baseline = _AT_ONE if _is_flat(typical["mt_width"], offsets_ppm) else table.baseline
    return replace(table, baseline=baseline, pools=tuple(map(shared, (*table.pools, *peaks))))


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


def _is_seen(peak: Pool, typical: dict[str, float]) -> bool:
    """Whether the scan shows a peak. Guanidine that is not sharp is the amine pool itself."""
    if peak is SHARP_GUANIDINE and typical["guanidine_width"] > 0.9 * peak.width.upper:
        return False
    return typical[f"{peak.name}_amplitude"] >= _MIN_PEAK_AMPLITUDE


def _sample(level: Spectra, size: int) -> Tensor:
    """Return up to `size` spectra from the darkest to the brightest, with their dips at 0 ppm."""
    z = level.z[level.status == Status.OK]
    if len(z) == 0:
        raise InputError("no voxel has a usable spectrum.")
    # This order does not depend on how the image is stored.
    order = z.mean(dim=1).argsort()
    z = z[order[torch.linspace(0, len(z) - 1, min(size, len(z))).round().long()]]
    with suppress(InputError):  # A protocol that skips the dip is used as it is.
        shift_ppm = estimate_shift(z, level.offsets_ppm)
        has_dip = shift_ppm.isfinite()
        if has_dip.any():
            return apply_shift(z[has_dip], level.offsets_ppm, shift_ppm[has_dip])
    return z


def _fit(z: Tensor, offsets_ppm: Tensor, table: PoolTable, backend: str) -> Fit:
    return fit_by_method(z, offsets_ppm, table, Method(backend=backend))
