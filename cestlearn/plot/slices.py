"""Slices of maps, with the colours, limits and units that suit each map."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from nibabel.orientations import io_orientation
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.scan import B0_SHIFT, Grid, ParameterMaps, unit_of
from cestlearn.core.status import Status
from cestlearn.core.tensors import quantiles_of, some_rows
from cestlearn.evaluation.metrics import OUTLIER, OUTLIER_SCORE
from cestlearn.evaluation.scan_maps import STATUS
from cestlearn.plot.grid import Panel, Scale, gallery

_VOXELS_FOR_LIMITS = 40_000
_DIRECTIONS = ("right", "anterior", "superior")
_IN_UNITS_OF_Z = re.compile(r".*_amplitude|baseline|residual|noise|(ld|mtr_asym)_.*ppm")
_FLAGGED_IN_RED = LinearSegmentedColormap.from_list(
    "flagged", [(0, "#08203c"), (0.5, "#6f9fc8"), (0.5, "#e8262d"), (1, "#ffe14d")]
)


class Slicer:
    """Cuts one slice out of the maps on a grid, cropped to the mask unless `whole` is set.

    By default it is the slice with the median voxel of the mask, or of `focus` (n_voxels,).
    Slices are turned as the affine says, so that right, anterior or superior is on the right and
    at the top. Arrays without a position are shown as MATLAB shows them.
    """

    def __init__(
        self, grid: Grid, focus: Tensor | None = None, index: int | None = None, whole: bool = False
    ):
        self.grid, mask = grid, grid.mask.numpy()
        self.axis = mask.shape.index(1) if mask.shape[2] > 1 and 1 in mask.shape else 2
        self.n_slices = mask.shape[self.axis]
        places = mask.nonzero()
        if index is None:
            along = places[self.axis] if focus is None else places[self.axis][focus.numpy()]
            index = int(np.bincount(along).cumsum().searchsorted(len(along) / 2))
        self.index = index
        self._window = [np.s_[:] if whole else np.s_[n.min() : n.max() + 1] for n in places]
        self._window[self.axis] = np.s_[index : index + 1]

        first, second = (axis for axis in range(3) if axis != self.axis)
        self._up, self._across = (first, second) if grid.placement is None else (second, first)
        self._signs, self.orientation = {self._up: -1 if grid.placement is None else 1}, ""
        if grid.placement and grid.placement.space_code:
            world, signs = io_orientation(grid.placement.affine).T.astype(int)
            self._across, self._up = sorted((first, second), key=lambda axis: world[axis])
            self._signs = dict(enumerate(signs))
            right, top = (_DIRECTIONS[world[axis]] for axis in (self._across, self._up))
            self.orientation = f"By the header, {top} is at the top and {right} on the right."

        rows = np.full(mask.shape, -1)
        rows[places] = np.arange(len(places[0]))
        self._rows = self.cut(rows)

    @property
    def caption(self) -> str:
        """The text that goes with a figure of this slice in a report."""
        number = f"Slice {self.index + 1} of {self.n_slices}. " if self.n_slices > 1 else ""
        return f"{number}Grey marks voxels without a value. {self.orientation}".strip()

    @property
    def pixel_aspect(self) -> float:
        """A voxel's height over its width in the picture."""
        sizes = self.grid.voxel_size or [1, 1, 1]
        return sizes[self._up] / sizes[self._across]

    def cut(self, volume: NDArray) -> NDArray:
        """Return the slice of a volume (x, y, z) as (rows, columns) from the top left."""
        plane = volume[tuple(self._window)].transpose(self.axis, self._up, self._across)[0]
        return plane[:: -self._signs[self._up], :: self._signs.get(self._across, 1)]

    def plane(self, values: Tensor) -> NDArray[np.float32]:
        """Return the slice of a map (n_voxels,), with NaN outside the mask."""
        return np.where(self._rows < 0, np.nan, values.numpy()[self._rows])

    def panel(self, values: Tensor, scale: Scale, title: str = "") -> Panel:
        """Return the slice of a map (n_voxels,) as a panel for `map_grid` or `gallery`."""
        return Panel(self.plane(values), scale, title, self.pixel_aspect)


def map_panel(slicer: Slicer, name: str, values: Tensor) -> Panel:
    """Return the slice of a map (n_voxels,) under its name, with a colour bar of its own."""
    ticks = {0.0: "no", 1.0: "yes"} if name == OUTLIER else None
    return slicer.panel(values, Scale(*style_of(name, values), unit_label(name), ticks), name)


def map_gallery(
    slicer: Slicer, maps: ParameterMaps | Mapping[str, Tensor], names: Sequence[str]
) -> Figure:
    """Draw one slice of each named map."""
    return gallery([map_panel(slicer, name, maps[name]) for name in names])


def label_map(slicer: Slicer, labels: Tensor) -> Figure:
    """Draw one slice of the labels (n_voxels,), with a colour for each."""
    present = np.unique(labels.numpy())
    count, ranks = len(present), torch.from_numpy(present.searchsorted(labels.numpy()))
    ticks = {float(rank): str(int(present[rank])) for rank in range(0, count, (count + 11) // 12)}
    scale = Scale((-0.5, count - 0.5), colormaps["turbo"].resampled(count), ticks=ticks)
    return gallery([slicer.panel(ranks.float(), scale, "label")])


@lru_cache(maxsize=4)
def _sample(n_voxels: int) -> NDArray[np.int64]:
    return some_rows(torch.arange(n_voxels), _VOXELS_FOR_LIMITS).numpy()


def value_range(values: Tensor, symmetric: bool = False) -> tuple[float, float]:
    """Return colour limits with room for a small lesion, but not for outliers such as scalp."""
    sample = torch.from_numpy(values.numpy()[_sample(len(values))])
    lowest, low, high, highest = np.nan_to_num(quantiles_of(sample, (0.0025, 0.05, 0.95, 0.9975)))
    low, high = max(lowest, 2 * low - high), min(highest, 2 * high - low)
    if symmetric:
        high = max(-low, high)
        low = -high
    margin = 0 if high - low > 1e-4 else 1e-3
    return float(low - margin), float(high + margin)


def style_of(name: str, values: Tensor) -> tuple[tuple[float, float], str | Colormap]:
    """Return the colour limits and the colour map that suit the map of this name."""
    if name == OUTLIER_SCORE:
        return (0.0, 2.0), _FLAGGED_IN_RED
    if name == OUTLIER:
        return (-0.5, 1.5), ListedColormap(_FLAGGED_IN_RED([0.0, 0.51]))
    if name == STATUS:
        return (-0.5, len(Status) - 0.5), colormaps["turbo"].resampled(len(Status))
    if name.endswith("_sd"):
        return (0.0, value_range(values)[1]), "magma"
    signed = name == B0_SHIFT or name.startswith("mtr_asym")
    return value_range(values, signed), "RdBu_r" if signed else "viridis"


def unit_label(name: str) -> str:
    """Return the unit of any map, or "" if it has none or none is known."""
    name = name.removesuffix("_sd").removesuffix("_se")
    if name.endswith("_arex"):
        return "1/s"
    return unit_of(name) if unit_of(name) == "ppm" or _IN_UNITS_OF_Z.fullmatch(name) else ""


def title_of(name: str) -> str:
    """Return a map's name, with its unit if that is ppm or 1/s."""
    unit = unit_label(name)
    return f"{name} ({unit})" if unit in ("ppm", "1/s") else name
