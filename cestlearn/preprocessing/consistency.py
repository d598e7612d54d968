"""Checks that a scan's series and maps are what their labels say."""

from collections.abc import Sequence
from itertools import pairwise

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError
from cestlearn.core.protocol import match_offsets
from cestlearn.core.scan import Scan, Spectra
from cestlearn.core.status import Status

_SATURATION_MARGIN = 0.01
_USUAL_RELATIVE_B1 = (0.8, 1.25)
_UNSATURATED_PPM = 50.0


def check_b1_order(levels: Sequence[Spectra]) -> None:
    """Refuse a level that is brighter than a lower one, because more power saturates more."""
    for low, high in pairwise(levels):
        nearest, matched = match_offsets(low.offsets_ppm, high.offsets_ppm)
        usable = (low.status == Status.OK) & (high.status == Status.OK)
        rise = high.z[:, nearest[matched]].mean(dim=1) - low.z[:, matched].mean(dim=1)
        if rise[usable].nanmedian() > _SATURATION_MARGIN:
            raise InputError(
                f"the series at {high.b1_ut:g} µT is less saturated than the one at "
                f"{low.b1_ut:g} µT. Check which B1 level belongs to which images."
            )


def check_scan(scan: Scan, m0_frames: Sequence[int]) -> None:
    """Caution about a B1 map or an M0 frame that is more often a mistake than not."""
    if scan.b1_map is not None:
        typical = float(scan.b1_map[scan.b1_map > 0].nanmedian())
        if not _USUAL_RELATIVE_B1[0] <= typical <= _USUAL_RELATIVE_B1[1]:
            caution(
                f"The B1 map's median is {typical:.2f}, far from 1. If the map is in µT, the "
                "results are wrong: divide it by its nominal B1."
            )
    numbered = [series for series in scan.series if series.short_scan is None]
    named = {float(series.offsets_ppm[number - 1]) for series in numbered for number in m0_frames}
    for offset in sorted(named):
        if 0 < abs(offset) < _UNSATURATED_PPM:  # Many lists mark a frame without saturation as 0.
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
