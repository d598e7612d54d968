"""Slices of maps, with the colours, limits and units that suit each map."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from nibabel.orientations import io_orientation
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.scan import Grid, ParameterMaps
from cestlearn.core.status import Status
from cestlearn.core.tensors import quantiles_of, some_rows
from cestlearn.evaluation.metrics import OUTLIER, OUTLIER_SCORE
from cestlearn.evaluation.scan_maps import STATUS
from cestlearn.physics.signal_model import SignalModel
from cestlearn.plot.drawing import Drawing
from cestlearn.plot.labels import unit_label
from cestlearn.plot.panels import Colours, Panel, Scale

_VOXELS_FOR_LIMITS = 40_000
_DIRECTIONS = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))
_OBLIQUE = 0.5
"""A direction also names each axis that it follows half as far as its main one, from 27°."""


class Slicer:
    """Cuts one slice out of the maps on a grid, cropped to the mask unless `whole` is set.

    By default it is the slice with the median voxel of the mask, or of `focus` (n_voxels,).
    Slices are turned as the affine says, so that right, anterior or superior is on the right and
    at the top. `radiological` puts the subject's right on the left. Arrays without a position are
    shown as MATLAB shows them. `crop_to` is a mask (x, y, z) to crop to in place of the grid's.
    """

    def __init__(
        self,
        grid: Grid,
        focus: Tensor | None = None,
        index: int | None = None,
        whole: bool = False,
        radiological: bool = False,
        crop_to: NDArray[np.bool_] | None = None,
    ):
        self.grid, mask = grid, grid.mask.numpy()
        self.axis = mask.shape.index(1) if mask.shape[2] > 1 and 1 in mask.shape else 2
        self.n_slices = mask.shape[self.axis]
        places = mask.nonzero()
        if index is None:
            along = places[self.axis] if focus is None else places[self.axis][focus.numpy()]
            index = int(np.bincount(along).cumsum().searchsorted(len(along) / 2))
        self.index = index
        kept = places if crop_to is None else crop_to.nonzero()
        self.window = [
            np.s_[0:length] if whole else np.s_[n.min() : n.max() + 1]
            for n, length in zip(kept, mask.shape, strict=True)
        ]
        self.window[self.axis] = np.s_[index : index + 1]

        placement = grid.placement if grid.placement and grid.placement.is_known else None
        first, second = (axis for axis in range(3) if axis != self.axis)
        self._up, self._across = (first, second) if placement is None else (second, first)
        self._signs, self.orientation = {self._up: -1 if placement is None else 1}, ""
        self.sides: tuple[str, str] | None = None
        """The letters of the picture's left and right edge, if the header gives a position."""
        if placement and placement.space_code:
            world, signs = io_orientation(placement.affine).T.astype(int)
            self._across, self._up = sorted((first, second), key=lambda axis: world[axis])
            self._signs = dict(enumerate(signs))
            if radiological and world[self._across] == 0:
                self._signs[self._across] *= -1
            right, top = (
                self._signs[n] * placement.affine[:3, n] for n in (self._across, self._up)
            )
            self.sides = _letters(-right), _letters(right)
            self.orientation = (
                f"By the header, {_words(top)} is at the top and {_words(right)} on the right."
            )

        rows = np.full(mask.shape, -1)
        rows[places] = np.arange(len(places[0]))
        self._rows = self.cut(rows)

    @property
    def caption(self) -> str:
        """The text that goes with a figure of this slice in a report."""
        number = f"Slice {self.index + 1} of {self.n_slices}, with the index {self.index}. "
        number = number if self.n_slices > 1 else ""
        return f"{number}Grey marks voxels without a value. {self.orientation}".strip()

    @property
    def pixel_aspect(self) -> float:
        """A voxel's height over its width in the picture."""
        sizes = self.grid.voxel_size or [1, 1, 1]
        return sizes[self._up] / sizes[self._across]

    def cut(self, volume: NDArray) -> NDArray:
        """Return the slice of a volume (x, y, z) as (rows, columns) from the top left."""
        return self.turn(volume[tuple(self.window)])

    def turn(self, block: NDArray) -> NDArray:
        """Return the part (x, y, z) of a volume that lies in `window` as (rows, columns)."""
        plane = block.transpose(self.axis, self._up, self._across)[0]
        return plane[:: -self._signs[self._up], :: self._signs.get(self._across, 1)]

    def plane(self, values: Tensor) -> NDArray[np.float32]:
        """Return the slice of a map (n_voxels,), with NaN outside the mask."""
        return np.where(self._rows < 0, np.nan, values.numpy()[self._rows])

    def panel(self, values: Tensor, scale: Scale, title: str = "") -> Panel:
        """Return the slice of a map (n_voxels,) as a panel for `map_grid` or `gallery`."""
        return Panel(self.plane(values), scale, title, self.pixel_aspect, sides=self.sides)


def _words(direction: NDArray) -> str:
    """Name a direction (3,) in the scanner: "right", or "right-anterior" if it is oblique."""
    shares = np.abs(direction) / np.abs(direction).max()
    axes = (n for n in np.argsort(-shares, kind="stable") if shares[n] >= _OBLIQUE)
    return "-".join(_DIRECTIONS[n][int(direction[n] > 0)] for n in axes)


def _letters(direction: NDArray) -> str:
    return "".join(word[0].upper() for word in _words(direction).split("-"))


def scale_of(name: str, values: Tensor, model: SignalModel | None = None) -> Scale:
    """Return the colours, limits and unit that suit a map (n_voxels,), which `model` may name."""
    ticks = {0.0: "no", 1.0: "yes"} if name == OUTLIER else None
    return Scale(*style_of(name, values), unit_label(name, model), ticks)


def map_panel(slicer: Slicer, name: str, values: Tensor, model: SignalModel | None = None) -> Panel:
    """Return the slice of a map (n_voxels,) under its name, with a colour bar of its own."""
    return slicer.panel(values, scale_of(name, values, model), name)


def map_gallery(
    slicer: Slicer,
    maps: ParameterMaps | Mapping[str, Tensor],
    names: Sequence[str],
    model: SignalModel | None = None,
) -> Drawing:
    """Lay out one slice of each named map. A `model` knows the units of its own."""
    return Drawing("grid:gallery", [map_panel(slicer, name, maps[name], model) for name in names])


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
    size = max(abs(low), abs(high))  # Maps range from 0.00001 s to 10,000 per second.
    margin = 0 if high - low > 1e-4 * size else 0.01 * size or 1e-3
    return float(low - margin), float(high + margin)


def style_of(name: str, values: Tensor) -> tuple[tuple[float, float], Colours]:
    """Return the colour limits and the colour map that suit the map of this name."""
    if name == OUTLIER_SCORE:
        return (0.0, 2.0), "flagged"
    if name == OUTLIER:
        return (-0.5, 1.5), ("#08203c", "#e8292d")
    if name == STATUS:
        return (-0.5, len(Status) - 0.5), f"turbo:{len(Status)}"
    if name.endswith("_sd"):
        return (0.0, value_range(values)[1]), "magma"
    signed = name == B0_SHIFT or name.startswith("mtr_asym")
    return value_range(values, signed), "RdBu_r" if signed else "viridis"
