"""Checks that a scan's series and maps are what their labels say."""

from collections.abc import Sequence
from itertools import pairwise

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError
from cestlearn.core.protocol import match_offsets
from cestlearn.core.scan import Scan, Spectra
from cestlearn.core.status import Status
from cestlearn.core.tensors import some_rows
from cestlearn.preprocessing.normalisation import kept_frames

_SATURATION_MARGIN = 0.01
_VOXELS_FOR_ORDER = 4000
_M0_SHARE = 0.95
"""A first frame can be some 4% brighter than the other M0 frames."""
_UNSATURATED_PPM = 50.0


def check_b1_order(levels: Sequence[Spectra]) -> None:
    """Refuse a level that is brighter than a lower one, because more power saturates more."""
    for low, high in pairwise(levels):
        nearest, matched = match_offsets(low.offsets_ppm, high.offsets_ppm)
        usable = (low.status == Status.OK) & (high.status == Status.OK)
        rows = some_rows(usable.nonzero()[:, 0], _VOXELS_FOR_ORDER)
        rise = high.z[rows][:, nearest[matched]].mean(dim=1) - low.z[rows][:, matched].mean(dim=1)
        if rise.nanmedian() > _SATURATION_MARGIN:
            raise InputError(
                f"the series at {high.b1_ut:g} µT is less saturated than the one at "
                f"{low.b1_ut:g} µT. Check which B1 level belongs to which images."
            )


def check_scan(scan: Scan, m0_frames: Sequence[int]) -> None:
    """Refuse a saturated frame that is named as M0, and caution about one that may be."""
    for series in (series for series in scan.series if series.short_scan is None):
        for number in m0_frames:
            offset = float(series.offsets_ppm[number - 1])
            if not 0 < abs(offset) < _UNSATURATED_PPM:  # Many lists mark M0 frames as 0.
                continue
            signal = series.signal.nanmean(dim=0)
            if (share := float(signal[number - 1] / signal[kept_frames(series)].max())) < _M0_SHARE:
                raise InputError(
                    f"{series.source}: frame {number} is named as M0, but it is listed at "
                    f"{offset:g} ppm and has {share:.0%} of the brightest frame's signal. Check "
                    "`m0_frames`, which counts from 1. If it is M0, list it as -300 ppm."
                )
            caution(
                f"An M0 frame is listed at {offset:g} ppm. If it was saturated there, every "
                "amplitude is biased."
            )


def check_coverage(scan: Scan) -> None:
    """Caution about a map that misses the mask, as a transposed one or another scan's does."""
    if scan.t1_map_s is not None and (missing := 1 - (scan.t1_map_s > 0).float().mean()) > 0.05:
        caution(f"The T1 map has no value in {missing:.0%} of the mask. Check that it fits.")
    if scan.labels is not None and not scan.regions:
        caution("No label lies inside the mask. Check that the label map fits.")
