"""What the viewer shows: subjects with time points, whose images are read when they are needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.core.map_names import headline_names
from cestlearn.core.scan import Grid, Placement
from cestlearn.core.status import Status
from cestlearn.evaluation.scan_maps import STATUS
from cestlearn.io.images import Image
from cestlearn.io.space import Space
from cestlearn.physics.signal_model import SignalModel
from cestlearn.report.viewer.planes import Planes

M0 = "m0"
Reader = Callable[[], Image]


def plain_name(name: str) -> str:
    """Return a map's name without the model that made it, as in "rowlasso/amide_amplitude"."""
    return name.rpartition("/")[2]


@dataclass(frozen=True, eq=False)
class TimePoint:
    """The images of one scan, which share a grid."""

    name: str
    readers: Mapping[str, Reader]
    """The function that reads each map (x, y, z) or series (x, y, z, n_frames)."""
    offsets_ppm: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """The offsets of each series."""
    measured: Sequence[str] = ()
    """The series to draw as a voxel's spectrum."""
    fitted: str | None = None
    """The series of fitted spectra, which stands in for a model without a formula."""
    model: SignalModel | None = None
    """The signal model, if the maps are its fitted parameters."""
    labels: Reader | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)
    cautions: Sequence[str] = ()
    lies_on: str | None = None
    """The frame that the maps lie on, if the subject moved."""

    @cached_property
    def first(self) -> Image:
        """The image that gives the grid: the status, if there is one."""
        return self.readers[min(self.readers, key=lambda name: plain_name(name) != STATUS)]()

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of voxels along x, y and z."""
        return (*self.first.values.shape, 1, 1)[:3]

    def frames(self, name: str) -> NDArray[Any]:
        """Return an image as (x, y, z, n_frames). A map has one frame."""
        if name not in self.readers:
            raise InputError(f"{self.name} has no image '{name}'. Choose another.")
        values = self.readers[name]().values
        if (*values.shape, 1, 1)[:3] != self.shape:
            raise InputError(f"{self.name}: '{name}' is no longer on the grid of the other images.")
        return values.reshape(*self.shape, -1, order="F")

    def volume(self, name: str, frame: int = 0) -> NDArray[Any]:
        """Return a map (x, y, z), or one frame of a series."""
        frames = self.frames(name)
        return frames[..., min(frame, frames.shape[3] - 1)]

    def brightest(self, name: str) -> NDArray[Any]:
        """Return the frame (x, y, z) of an image that has the most signal."""
        return self.volume(name, int(np.nansum(self.frames(name), axis=(0, 1, 2)).argmax()))

    def read_ahead(self) -> None:
        """Read what a click on a voxel needs, so that the click finds it in memory."""
        for name, read in self.readers.items():
            if name in self.measured or name not in self.offsets_ppm:
                read()

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """The voxels (x, y, z) that were mapped, or else those with a clear signal."""
        if status := next((name for name in self.readers if plain_name(name) == STATUS), None):
            mask = self.volume(status) != Status.OUTSIDE_MASK
        else:
            signal = np.nan_to_num(np.abs(self.brightest(next(iter(self.readers)))))
            mask = signal > 0.1 * np.percentile(signal, 99)
        return np.ascontiguousarray(mask if mask.any() else ~mask)


@dataclass(frozen=True, eq=False)
class Subject:
    """The time points of one subject, which share a grid."""

    name: str
    time_points: Sequence[TimePoint]
    run: Path = Path()
    """Where its results lie within the viewed folder, if that holds several runs."""

    @property
    def title(self) -> str:
        """What the list of subjects calls it."""
        return "/".join([*self.run.parts, self.name])

    @cached_property
    def names(self) -> list[str]:
        """The names of its images, with those that studies read first."""
        names = [*dict.fromkeys(name for point in self.time_points for name in point.readers)]
        first = self.time_points[0]
        order = headline_names(tuple(first.model.map_names if first.model else ()))
        order += headline_names(tuple(map(plain_name, names)))
        rank = {name: order.index(name) for name in order}
        return sorted(names, key=lambda name: (rank.get(plain_name(name), len(order)), name))

    @property
    def placement(self) -> Placement | None:
        """Where the grid lies, or None if the scan was a plain array."""
        placement = self.time_points[0].first.placement
        return placement if placement and placement.is_known else None

    @property
    def space(self) -> Space:
        """The grid, for bringing other files onto it."""
        return Space(f"the maps of {self.name}", self.time_points[0].shape, self.placement)

    @cached_property
    def planes(self) -> Planes:
        """How the grid is cut into slices and turned for the screen."""
        return Planes(Grid(torch.from_numpy(self.time_points[0].mask), self.placement))
