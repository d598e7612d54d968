"""Scans and maps. Voxel data are matrices with one row per voxel of the mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.header import Header
from cestlearn.core.status import Status
from cestlearn.core.threads import run_tasks

_ROWS_IN_CPU_CACHE, _FRAMES_PER_TASK = 2048, 8


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a grid lies in space, as a NIfTI header says it."""

    affine: NDArray[np.float64]
    space_code: int = 1
    unit: str = "mm"
    slices_may_be_reversed: bool = False
    """True for a mosaic that has lost the header with the order of its slices."""

    @property
    def is_known(self) -> bool:
        """False for the identity without a unit, which we write for arrays without a position."""
        return self.unit != "unknown" or not np.array_equal(self.affine, np.eye(4))

    @property
    def affine_mm(self) -> NDArray[np.float64]:
        """The affine (4, 4) from voxel indices to millimetres."""
        scale = {"meter": 1000, "micron": 0.001}.get(self.unit, 1)
        return np.diag([scale, scale, scale, 1.0]) @ self.affine

    @property
    def voxel_size(self) -> list[float]:
        """The voxels' three lengths, in `unit`."""
        return list(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())


@dataclass(frozen=True, eq=False)
class Grid:
    """The mask and position of an image, which turn its volumes into rows and back."""

    mask: Tensor
    """The voxels that have rows, as booleans (x, y, z)."""
    placement: Placement | None = None
    """Where the grid lies, or None for plain arrays."""

    def __str__(self) -> str:
        return f"{' × '.join(map(str, self.mask.shape))} with {self.n_voxels:,} voxels in the mask"

    @property
    def n_voxels(self) -> int:
        """The number of voxels in the mask."""
        return int(self.mask.sum())

    @property
    def is_image(self) -> bool:
        """Whether two or more axes are longer than 1, unlike those of a list of spectra."""
        return sum(length > 1 for length in self.mask.shape) > 1

    @property
    def voxel_size(self) -> list[float] | None:
        """The voxels' three lengths, or None without a position."""
        return None if self.placement is None else self.placement.voxel_size

    @cached_property
    def file_indices(self) -> NDArray[np.intp]:
        """Each voxel's place in a file, where x runs fastest."""
        return np.ravel_multi_index(self.mask.numpy().nonzero(), tuple(self.mask.shape), order="F")

    def rows_of(self, images: Tensor) -> Tensor:
        """Return `images[mask]`, quickly for images (x, y, z, n) in the order of a file."""
        frames = images.permute(3, 2, 1, 0)
        if not frames.is_contiguous():
            return images[self.mask]
        by_frame, indices = frames.flatten(1).numpy(), self.file_indices
        rows = np.empty((len(indices), len(by_frame)), by_frame.dtype)

        def fill(first: int) -> None:
            # One frame at a time stays in the cache, though the mask's order jumps between slices.
            some = slice(first, first + _FRAMES_PER_TASK)
            rows[:, some] = by_frame[some].take(indices, axis=1).T

        run_tasks(fill, range(0, len(by_frame), _FRAMES_PER_TASK))
        return torch.from_numpy(rows)

    def to_volume(self, values: Tensor, fill: float = torch.nan) -> Tensor:
        """Put `values` (n_voxels, ...) on the grid, as (x, y, z, ...)."""
        volume = values.new_full((*self.mask.shape, *values.shape[1:]), fill)
        volume[self.mask] = values
        return volume


@dataclass(frozen=True, eq=False)
class ShortScanFrames:
    """Where the frames of a shortened series lie in the full protocol, and which are M0."""

    positions: Tensor
    is_m0: Tensor
    typical_top: float
    """The largest mean Z among the frames that the model retains, in training."""


@dataclass(frozen=True, eq=False)
class Series:
    """One B1 level as it was acquired: in acquisition order, with M0 frames and repeats."""

    source: str
    """What messages call it, usually its files."""
    signal: Tensor
    """The measured signal (n_voxels, n_frames)."""
    offsets_ppm: Tensor
    b1_ut: float | None = None
    m0: Tensor | None = None
    """M0 from a file of its own, as (n_voxels, 1) or (n_voxels, n_frames)."""
    b0_map_ppm: Tensor | None = None
    short_scan: ShortScanFrames | None = None
    skipped: tuple[int, ...] = ()
    """The frames that are left out, counted from 1."""
    left_view: Tensor | None = None
    """The voxels that motion took out of the field of view."""
    header: Header = field(default_factory=Header)


@dataclass(frozen=True, eq=False)
class Track:
    """Where the subject lay in each frame of a series, relative to the reference frame."""

    name: str
    steps: Tensor
    """(n_frames, 6): shifts along the array's axes, then a rotation vector in radians."""
    distances: Tensor
    """How far the object is displaced, as an RMS in voxels."""
    measured: Tensor
    """False for a frame that is placed between its neighbours in time."""
    lost: Tensor
    """The frames that have signal, but look like the reference frame in no pose."""
    has_moved: bool


@dataclass(frozen=True, eq=False)
class Provenance:
    """What happened between the files and a scan."""

    steps: Sequence[str] = ()
    tracks: Sequence[Track] = ()
    m0_images: Mapping[int, Tensor] = field(default_factory=dict)
    """The first series' whole M0 images (x, y, z) by their frame's number, or 0 for an M0 file.

    In a scan without M0, the frame farthest from water stands in.
    """


@dataclass(frozen=True, eq=False)
class Scan:
    """Everything acquired from one subject."""

    subject: str
    grid: Grid
    series: tuple[Series, ...]
    """The B1 levels, in ascending order."""
    fingerprints: frozenset[str]
    """Hashes of the first series' images, which recognise the scan under any mask or repeats."""
    b1_map: Tensor | None = None
    """The saturation's B1 relative to its nominal value."""
    b1_readout_map: Tensor | None = None
    labels: Tensor | None = None
    """Integer regions, with 0 for none."""
    label_names: dict[int, str] = field(default_factory=dict)
    wassr: Series | None = None
    """A low-power series around water, from which B0 is mapped."""
    t1_map_s: Tensor | None = None
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def regions(self) -> dict[str, Tensor]:
        """The voxels of each label that occurs in the mask."""
        return regions_of(self.labels, self.label_names)


def regions_of(labels: Tensor | None, names: Mapping[int, str]) -> dict[str, Tensor]:
    """Return the voxels of each label that occurs, under its name or as `label_N`."""
    if labels is None:
        return {}
    numbers = np.unique(labels.numpy()).tolist()
    return {names.get(n, f"label_{n}"): labels == n for n in numbers if n}


@dataclass(frozen=True, eq=False)
class Spectra:
    """Normalised Z-spectra at one B1 level, over distinct ascending offsets."""

    z: Tensor
    offsets_ppm: Tensor
    status: Tensor
    b1_ut: float | None = None

    def to(self, device: torch.device | str) -> "Spectra":
        """Move the spectra to a device. The offsets stay on the CPU, where splines are built."""
        return Spectra(self.z.to(device), self.offsets_ppm, self.status.to(device), self.b1_ut)


@dataclass(frozen=True, eq=False)
class ParameterMaps:
    """Named maps, which are NaN wherever `status` is not OK."""

    names: tuple[str, ...]
    values: Tensor
    """One column for each name: (n_voxels, n_maps)."""
    status: Tensor

    @property
    def usable(self) -> Tensor:
        """Which voxels (n_voxels,) have values."""
        return self.status == Status.OK

    @property
    def by_name(self) -> dict[str, Tensor]:
        """Each map (n_voxels,) by its name."""
        return dict(zip(self.names, self.values.T, strict=True))

    def __getitem__(self, name: str) -> Tensor:
        return self.values[:, self.names.index(name)]

    def select(self, names: tuple[str, ...]) -> "ParameterMaps":
        """Return the maps of `names`, in that order."""
        if names == self.names:
            return self
        columns = [self.names.index(name) for name in names]
        return ParameterMaps(names, self.values[:, columns], self.status)

    def column_major(self) -> "ParameterMaps":
        """Return the maps with each one's values side by side in memory, which is quick to read."""
        values = np.empty(self.values.shape, self.values.numpy().dtype, order="F")
        for first in range(0, len(values), _ROWS_IN_CPU_CACHE):
            rows = slice(first, first + _ROWS_IN_CPU_CACHE)
            values[rows] = self.values.numpy()[rows]
        return ParameterMaps(self.names, torch.from_numpy(values), self.status)
