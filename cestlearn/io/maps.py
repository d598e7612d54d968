"""Masks, M0 and maps on a scan's grid, each checked for its unit."""

import math
import statistics
from collections.abc import Mapping

from torch import Tensor

from cestlearn.core.checks import MAX_B0_SHIFT_PPM, MAX_T1_S
from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid
from cestlearn.io.arrays import read_array
from cestlearn.io.sidecars import read_sidecar, unit_in_sidecar
from cestlearn.io.sources import Source, sidecar_of
from cestlearn.io.space import Space
from cestlearn.settings.scans import Reading

MAX_LABELS = 1000
_MIN_T1_S = 0.05
_USUAL_RELATIVE_B1 = (0.8, 1.25)
_PER_HZ = {"hz": 1, "rad/s": math.tau}
_B0_UNITS = {"ppm": "ppm", "hz": "hz", "hertz": "hz", "rad/s": "rad/s"}
_B1_UNITS = {
    **dict.fromkeys(("relative", "ratio", "fraction", "1"), "relative"),
    **dict.fromkeys(("percent", "per cent", "%", "p.u."), "percent"),
    **dict.fromkeys(("ut", "microtesla"), "ut"),
}
_NO_UNIT = ("arbitrary", "a.u.", "au", "n/a", "none", "unitless", "dimensionless")
"""What sidecars say in place of a unit. BIDS asks for "arbitrary" in B1 maps."""


def read_mask(source: Source, space: Space) -> Tensor:
    """Read a mask (x, y, z), which holds the voxels above zero."""
    mask = space.volume(source, "mask") > 0
    if not mask.any():
        raise InputError(f"{source}: the mask is empty. Mark the voxels to use with 1.")
    return mask


def read_m0(source: Source, space: Space, n_frames: int, n_repeats: int) -> tuple[Tensor, int]:
    """Read M0 images (x, y, z, n), and count how many of them belong to one repeat."""
    m0 = space.frames(source, read_array(source))
    count = m0.shape[3]
    if count not in (1, n_frames, n_repeats, n_frames * n_repeats):
        raise InputError(
            f"{source}: it holds {count} M0 images for {n_frames} frames. Give one, or one for "
            "each frame."
        )
    return m0, n_frames if count in (n_frames, n_frames * n_repeats) else 1


def read_b0_map(
    source: Source | None, space: Space, grid: Grid, reading: Reading, frequency_mhz: float | None
) -> Tensor | None:
    """Read the B0 shift in ppm (n_voxels,). Without a unit, refuse a map that looks like Hz."""
    if source is None:
        return None
    shift, unit = (
        space.volume(source)[grid.mask],
        _unit(source, space, _B0_UNITS, "b0_map_unit", reading),
    )
    if per_hz := _PER_HZ.get(unit or ""):
        frequency_mhz = frequency_mhz or space.headers[source].frequency_mhz
        if not frequency_mhz and (sidecar := sidecar_of(source)):
            frequency_mhz = read_sidecar(sidecar).frequency_mhz
        if not frequency_mhz:
            raise InputError(f"{source}: to convert it to ppm, give the scanner's `frequency_mhz`.")
        shift = shift / (per_hz * frequency_mhz)
    typical = float(shift[shift != 0].abs().nanmedian())
    if typical > MAX_B0_SHIFT_PPM:
        raise InputError(
            f"{source}: its typical shift is {typical:.3g}, too large for ppm. If the map is in "
            "Hz, add `b0_map_unit='hz'`. A B1 map goes with `b1_map`."
        )
    if unit is None and typical > MAX_B0_SHIFT_PPM / 2:
        raise InputError(
            f"{source}: its typical shift is {typical:.3g}, which is large for ppm. State its unit "
            "with `b0_map_unit='ppm'` or `b0_map_unit='hz'`. A B1 map goes with `b1_map`."
        )
    return shift


def _stated_unit(source: Source, space: Space) -> str | None:
    """Return the unit that a map's sidecar states, or else its header. The map has been read."""
    return unit_in_sidecar(source) or space.headers[source].value_unit


def _unit(
    source: Source, space: Space, units: Mapping[str, str], option: str, reading: Reading
) -> str | None:
    """Return a map's unit from the setting `option` or from its file, and refuse a conflict."""
    given, stated = getattr(reading, option), _stated_unit(source, space)
    if stated is None or stated in _NO_UNIT or (given and reading.override_header):
        return given and str(given)
    if stated not in units:
        raise InputError(
            f"{source}: its file states the unit '{stated}', which does not suit this map. Convert "
            f"the map or, if that unit is wrong, give `{option}` and `override_header=True`."
        )
    if given and given != units[stated]:
        raise InputError(
            f"{source}: `{option}` is '{given}', but its file states the unit '{stated}'. Leave "
            "that option out or, if the file is wrong, add `override_header=True`."
        )
    return units[stated]


def read_b1_map(
    source: Source | None, space: Space, grid: Grid, reading: Reading, levels_ut: list[float]
) -> Tensor | None:
    """Read the saturation's B1 relative to its nominal value (n_voxels,).

    If neither `reading` nor a sidecar states the unit, the map must look like a relative B1 map.
    """
    if source is None:
        return None
    whole, unit = space.volume(source), _unit(source, space, _B1_UNITS, "b1_map_unit", reading)
    convert = "add `b1_map_unit='uT'`"
    if len(levels_ut) != 1:
        convert = "divide it by the nominal B1 that it was measured with"
        if unit == "ut":
            raise InputError(f"{source}: the scan has no single known `b1_ut`, so {convert}.")
    nominal = levels_ut[0] if unit == "ut" else 100 if unit == "percent" else 1
    relative_b1 = whole[grid.mask] / nominal
    remedy = f"If it is in per cent, add `b1_map_unit='percent'`. If it is in µT, {convert}"
    typical = _check_relative(source, relative_b1, remedy)
    if unit is None and (doubt := _unlike_b1(whole, relative_b1, typical, levels_ut)):
        raise InputError(
            f"{source}: {doubt}. If it is the relative B1, add `b1_map_unit='relative'`. If it is "
            f"in µT, {convert}."
        )
    return relative_b1


def read_readout_map(
    source: Source | None, space: Space, grid: Grid, reading: Reading
) -> Tensor | None:
    """Read the readout's B1 relative to its nominal value (n_voxels,).

    It is in per cent if its sidecar or `b1_map_unit` says so, and its values agree.
    """
    if source is None:
        return None
    relative_b1 = space.volume(source)[grid.mask]
    units = (reading.b1_map_unit, _B1_UNITS.get(_stated_unit(source, space) or ""))
    if units[1] == "ut" and not reading.override_header:
        raise InputError(f"{source}: it is in µT. Divide `b1_readout_map` by its nominal value.")
    if "percent" in units and relative_b1[relative_b1 != 0].nanmedian() > 10:
        relative_b1 = relative_b1 / 100
    remedy = "If it is in per cent, add `b1_map_unit='percent'`. If not, divide it by that B1"
    _check_relative(source, relative_b1, remedy)
    return relative_b1


def _check_relative(source: Source, relative_b1: Tensor, remedy: str) -> float:
    """Return a map's median, and refuse one that no coil gives."""
    typical = float(relative_b1[relative_b1 != 0].nanmedian())
    if not 0.4 <= typical <= 1.8:
        raise InputError(
            f"{source}: its typical value is {typical:.3g}, but a B1 map must be relative, with 1 "
            f"for the nominal B1. {remedy}."
        )
    return typical


def _unlike_b1(whole: Tensor, inside: Tensor, typical: float, levels_ut: list[float]) -> str | None:
    """Say why a map may be something other than the relative B1, if it may."""
    if (whole == 0).any() and ((whole == 0) | (whole == 1)).all():
        return "it holds only 0 and 1, as a mask does"
    if (inside > 2 * typical).float().mean() > 0.02:
        return "many voxels have over twice its median, as CSF has in a T1 map"
    # Only with several levels does the map correct the spectra.
    nominals = [*levels_ut, statistics.mean(levels_ut)] if len(levels_ut) > 1 else []
    # The nearer to 1 the median is, the more closely it must match a level to raise a doubt.
    off = abs(typical - 1)
    margin = 0.05 if off > 0.1 else off / 3
    near_nominal = off > 0.05 and any(abs(typical / b1 - 1) < margin for b1 in nominals)
    if near_nominal or not _USUAL_RELATIVE_B1[0] <= typical <= _USUAL_RELATIVE_B1[1]:
        return f"its median is {typical:.2f} and not near 1, as if it were in µT"
    return None


def read_t1_map(source: Source | None, space: Space, grid: Grid) -> Tensor | None:
    """Read T1 in seconds (n_voxels,). A map in milliseconds is recognised and converted."""
    if source is None:
        return None
    t1 = space.volume(source)[grid.mask]
    typical = float(t1[t1 > 0].median().nan_to_num(0))
    for per_second in (1, 1000):
        if _MIN_T1_S <= typical / per_second <= MAX_T1_S:
            return t1 / per_second
    raise InputError(
        f"{source}: its typical value is {typical:.3g}, which is not a plausible T1 in seconds or "
        "in milliseconds."
    )


def read_labels(source: Source | None, space: Space, grid: Grid) -> Tensor | None:
    """Read the number of each voxel's region (n_voxels,)."""
    if source is None:
        return None
    labels = space.volume(source, "labels")[grid.mask].nan_to_num(0)
    # Scaled integer storage leaves labels a rounding error away from whole numbers.
    whole = labels.round()
    if (labels - whole).abs().max() > 0.01 or len(whole.unique()) > MAX_LABELS:
        raise InputError(
            f"{source}: labels must be whole numbers, for up to {MAX_LABELS} regions. Resample "
            "label maps with nearest-neighbour interpolation."
        )
    return whole.long()
