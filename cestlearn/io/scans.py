"""Read a subject's files into a `Scan`, and check that they belong together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.checks import MAX_B0_SHIFT_PPM, MAX_T1_S
from cestlearn.core.errors import InputError, about
from cestlearn.core.scan import Grid, Placement, Scan, Series
from cestlearn.core.tensors import content_hash
from cestlearn.io.arrays import Array, read_array
from cestlearn.io.offsets import read_offsets

MAX_LABELS = 1000
_SAME_GRID_VOXELS = 0.1
_MIN_T1_S = 0.05


@dataclass(frozen=True)
class SeriesFiles:
    """Each file is a path or `file.mat:Variable`."""

    images: str
    offsets: str
    b1_ut: float | None = None
    m0: str | None = None
    b0_map: str | None = None


@dataclass(frozen=True)
class SubjectFiles:
    subject: str
    series: tuple[SeriesFiles, ...]
    mask: str | None = None
    b1_map: str | None = None
    b1_readout_map: str | None = None
    labels: str | None = None
    role: str = "train"
    t1_map: str | None = None
    wassr: str | None = None
    wassr_offsets: str | None = None

    def __post_init__(self) -> None:
        if (self.wassr is None) != (self.wassr_offsets is None):
            raise InputError(
                f"subject '{self.subject}' needs both the WASSR images and their offsets (--wassr "
                "and --wassr-offsets, or the table's columns wassr and wassr_offsets)."
            )
        if self.wassr and any(series.b0_map for series in self.series):
            raise InputError(
                f"subject '{self.subject}' has both a B0 map and a WASSR series. Give one of them."
            )
        levels = {series.b1_ut for series in self.series}
        if len(self.series) > 1 and (None in levels or len(levels) < len(self.series)):
            raise InputError(
                f"subject '{self.subject}' has {len(self.series)} series, so each needs its own B1 "
                "level (the table's b1_ut column, or --b1-ut). If they are separate scans, give "
                "them separate names."
            )
        if len({series.images for series in self.series}) < len(self.series):
            raise InputError(
                f"subject '{self.subject}' has the same images at two B1 levels. Give each level "
                "its own."
            )


def read_scan(
    files: SubjectFiles,
    make_mask: Callable[[Tensor, Tensor], Tensor],
    offset_unit: str | None = None,
    frequency_mhz: float | None = None,
    known_ppm: Sequence[float] = (),
) -> Scan:
    """Without a mask file, `make_mask` gets the lowest B1 level's images and offsets."""
    space, grid, series = None, None, []
    for entry in sorted(files.series, key=lambda entry: entry.b1_ut or 0):
        companions = filter(None, (entry.offsets, entry.m0, entry.b0_map))
        source = f"{entry.images} with {', '.join(companions)}"
        offsets_ppm = read_offsets(entry.offsets, offset_unit, frequency_mhz, known_ppm)
        frames = _read_frames(entry.images, len(offsets_ppm), source)
        space = space or _Space(entry.images, frames.values.shape[:3], frames.placement)
        images = space.frames(entry.images, frames)
        if grid is None:
            if files.mask is None:
                with about(source):
                    mask = make_mask(images, offsets_ppm)
            else:
                mask = _read_mask(files.mask, space)
            grid, fingerprint = Grid(mask, space.placement), content_hash([images])
        m0 = _read_m0(entry.m0, space, len(offsets_ppm))[grid.mask] if entry.m0 else None
        b0_map = _read_b0_map(entry.b0_map, space, grid)
        series.append(Series(source, images[grid.mask], offsets_ppm, entry.b1_ut, m0, b0_map))
    assert space is not None and grid is not None
    wassr = None
    if files.wassr and files.wassr_offsets:
        source = f"{files.wassr} with {files.wassr_offsets}"
        offsets_ppm = read_offsets(files.wassr_offsets, offset_unit, frequency_mhz)
        images = space.frames(files.wassr, _read_frames(files.wassr, len(offsets_ppm), source))
        wassr = Series(source, images[grid.mask], offsets_ppm)
    return Scan(
        files.subject,
        grid,
        tuple(series),
        fingerprint,
        b1_map=_read_b1_map(files.b1_map, space, grid),
        b1_readout_map=_read_b1_map(files.b1_readout_map, space, grid),
        labels=_read_labels(files.labels, space, grid),
        wassr=wassr,
        t1_map_s=_read_t1_map(files.t1_map, space, grid),
    )


@dataclass(frozen=True)
class _Space:
    """The grid of a subject's first series, which all its other files must share."""

    source: str
    shape: tuple[int, ...]
    placement: Placement | None

    def frames(self, source: str, array: Array) -> Tensor:
        """`array` as (x, y, z, n). MATLAB files lose their axes of length 1 on reading."""
        own = [n for n in self.shape if n > 1]
        given = [n for n in array.values.shape if n > 1]
        if given[: len(own)] != own or len(given) > len(own) + 1:
            raise InputError(
                f"{source}: its shape {array.values.shape} is not the grid {self.shape} of "
                f"{self.source}. Resample it to that grid."
            )
        self._check_placement(source, array.placement)
        return torch.from_numpy(array.values.astype(np.float32).reshape(*self.shape, -1))

    def volume(self, source: str) -> Tensor:
        array = read_array(source)
        frames = self.frames(source, array)
        if frames.shape[3] > 1:
            raise InputError(
                f"{source}: its shape {array.values.shape} is not the grid {self.shape} of "
                f"{self.source}. Give one image on that grid."
            )
        return frames[..., 0]

    def _check_placement(self, source: str, other: Placement | None) -> None:
        # A space code of zero means that the header gives no position.
        if not (self.placement and self.placement.space_code and other and other.space_code):
            return
        corners = np.array([[*corner, 1] for corner in np.ndindex(2, 2, 2)])
        corners[:, :3] *= np.array(self.shape) - 1
        apart = np.linalg.norm(corners @ (other.affine - self.placement.affine).T, axis=1).max()
        voxel_size = np.linalg.norm(self.placement.affine[:3, :3], axis=0).min()
        if apart > _SAME_GRID_VOXELS * voxel_size:
            raise InputError(
                f"{source}: it lies on another grid than {self.source}: their affines put voxels "
                f"up to {apart:.3g} mm apart. Resample it to that grid."
            )


def _read_frames(images: str, n_offsets: int, source: str) -> Array:
    """A mismatch names `source`, since the offsets may be at fault as much as the images."""
    array = read_array(images)
    with about(source):
        return Array(_as_frames(array.values, n_offsets), array.placement)


def _as_frames(values: NDArray[Any], n_offsets: int) -> NDArray[Any]:
    """Images as (x, y, z, n_frames)."""
    shape = values.shape
    while values.ndim > 1 and values.shape[-1] == 1 and n_offsets > 1:
        values = values[..., 0]
    if values.ndim > 4:  # Some converters put the frames on NIfTI's fifth axis.
        values = values.squeeze(tuple(i for i in range(3, values.ndim - 1) if shape[i] == 1))
    if not 1 <= values.ndim <= 4:
        raise InputError(f"the images have shape {shape}. Save them as (x, y, z, frames).")
    if values.shape[-1] != n_offsets:
        remedy = (
            f"Save one series with the axis of length {n_offsets} last."
            if n_offsets in shape
            else "List one offset for each frame, M0 frames included (as -300 ppm)."
        )
        raise InputError(
            f"the images of shape {shape} have {values.shape[-1]} frames on their last axis, but "
            f"there are {n_offsets} offsets. {remedy}"
        )
    return values.reshape(*values.shape[:-1], *[1] * (4 - values.ndim), n_offsets)


def _read_mask(source: str, space: _Space) -> Tensor:
    mask = space.volume(source) > 0
    if not mask.any():
        raise InputError(f"{source}: the mask is empty. Mark the voxels to use with 1.")
    return mask


def _read_m0(source: str, space: _Space, n_frames: int) -> Tensor:
    m0 = space.frames(source, read_array(source))
    if m0.shape[3] not in (1, n_frames):
        raise InputError(
            f"{source}: it holds {m0.shape[3]} M0 images for {n_frames} frames. Give one, or one "
            "for each frame."
        )
    return m0


def _read_b0_map(source: str | None, space: _Space, grid: Grid) -> Tensor | None:
    if source is None:
        return None
    shift = space.volume(source)[grid.mask]
    typical = float(shift[shift != 0].abs().nanmedian())
    if typical > MAX_B0_SHIFT_PPM / 2:
        raise InputError(
            f"{source}: its typical shift is {typical:.3g}, too large for ppm. If the map is in "
            "Hz, divide it by the scanner's frequency in MHz."
        )
    return shift


def _read_b1_map(source: str | None, space: _Space, grid: Grid) -> Tensor | None:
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


def _read_t1_map(source: str | None, space: _Space, grid: Grid) -> Tensor | None:
    """In seconds. A map in milliseconds cannot be mistaken for one, so it is converted."""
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


def _read_labels(source: str | None, space: _Space, grid: Grid) -> Tensor | None:
    if source is None:
        return None
    labels = space.volume(source)[grid.mask].nan_to_num(0)
    # Scaled integer storage leaves labels a rounding error away from whole numbers.
    whole = labels.round()
    if (labels - whole).abs().max() > 0.01 or len(whole.unique()) > MAX_LABELS:
        raise InputError(
            f"{source}: labels must be whole numbers, for up to {MAX_LABELS} regions. Resample "
            "label maps with nearest-neighbour interpolation."
        )
    return whole.long()
