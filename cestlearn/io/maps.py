"""Masks, M0 and maps on a scan's grid, each checked for its unit."""

from torch import Tensor

from cestlearn.core.checks import MAX_B0_SHIFT_PPM, MAX_T1_S
from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid
from cestlearn.io.arrays import read_array
from cestlearn.io.sources import Source
from cestlearn.io.space import Space

MAX_LABELS = 1000
_MIN_T1_S = 0.05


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


def read_b0_map(source: Source | None, space: Space, grid: Grid) -> Tensor | None:
    """Read the B0 shift in ppm (n_voxels,), and refuse a map that looks like Hz."""
    if source is None:
        return None
    shift = space.volume(source)[grid.mask]
    typical = float(shift[shift != 0].abs().nanmedian())
    if typical > MAX_B0_SHIFT_PPM / 2:
        raise InputError(
            f"{source}: its typical shift is {typical:.3g}, too large for ppm. If the map is in "
            "Hz, divide it by the scanner's frequency in MHz. A B1 map goes with `b1_map`."
        )
    return shift


def read_b1_map(source: Source | None, space: Space, grid: Grid) -> Tensor | None:
    """Read the relative B1 (n_voxels,), which is 1 at the nominal B1."""
    if source is None:
        return None
    relative_b1 = space.volume(source)[grid.mask]
    typical = float(relative_b1[relative_b1 != 0].nanmedian())
    if not 0.4 <= typical <= 1.8:
        raise InputError(
            f"{source}: its typical value is {typical:.3g}, but a B1 map must be relative, with 1 "
            "for the nominal B1. Divide it by its nominal value (100 for per cent)."
        )
    return relative_b1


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
        f"{source}: its typical value is {typical:.3g}, which is no T1 in seconds or milliseconds."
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
