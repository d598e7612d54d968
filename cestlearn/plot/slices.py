"""Figures of maps."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Colormap
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.scan import B0_SHIFT, Grid, unit_of
from cestlearn.core.tensors import some_rows
from cestlearn.plot.grid import NO_VALUE, Panel, Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

_VOXELS_FOR_LIMITS = 40_000


class Slicer:
    """Shows the slice with the median voxel of the mask, or of `focus`, cropped to the mask."""

    def __init__(self, grid: Grid, focus: Tensor | None = None):
        self.grid = grid
        coordinates = grid.mask.nonzero()
        shape = grid.mask.shape
        self.axis = shape.index(1) if shape[2] > 1 and 1 in shape else 2
        self.index = int(
            (coordinates if focus is None else coordinates[focus])[:, self.axis].median()
        )
        self._window = tuple(
            self.index if axis == self.axis else slice(int(along.min()), int(along.max()) + 1)
            for axis, along in enumerate(coordinates.T)
        )
        self._rows = grid.to_volume(torch.arange(len(coordinates)), fill=-1)[self._window]

    @property
    def caption(self) -> str:
        n_slices = self.grid.mask.shape[self.axis]
        where = f"Slice {self.index + 1} of {n_slices}. " * (n_slices > 1)
        return f"{where}Grey marks voxels without a value."

    @property
    def aspect(self) -> float:
        """The picture's height over its width, within what suits a page."""
        sizes = self.grid.voxel_size
        first, second = (
            (window.stop - window.start) * size
            for window, size in zip(self._window, sizes or (1, 1, 1), strict=True)
            if isinstance(window, slice)
        )
        return min(max(second / first if sizes else first / second, 0.6), 1.4)

    @property
    def pixel_aspect(self) -> float:
        across, up = np.delete(self.grid.voxel_size or (1, 1, 1), self.axis)
        return float(up / across)

    def plane(self, values: Tensor) -> NDArray[np.float32]:
        """As NIfTI viewers show it, or without a position as MATLAB does."""
        plane = values[self._rows].masked_fill(self._rows < 0, torch.nan).numpy()
        return plane if self.grid.placement is None else plane.T[::-1]

    def panel(self, values: Tensor, scale: Scale, title: str = "") -> Panel:
        """Return the slice of a map (n_voxels,) as a panel for `map_grid` or `gallery`."""
        return Panel(self.plane(values), scale, title, self.pixel_aspect)

    def show(
        self, axes: "Axes", values: Tensor, limits: tuple[float, float], colours: str | Colormap
    ) -> "AxesImage":
        plane = self.plane(values)
        axes.set(xticks=[], yticks=[])
        if np.isnan(plane).all():
            axes.text(0.5, 0.5, "no map", transform=axes.transAxes, ha="center", va="center")
        return axes.imshow(
            plane,
            cmap=colormaps.get_cmap(colours).with_extremes(bad=NO_VALUE),
            vmin=limits[0],
            vmax=limits[1],
            aspect=self.pixel_aspect if min(plane.shape) > 1 else "auto",
            interpolation="nearest",
        )


def value_range(values: Tensor, symmetric: bool = False) -> tuple[float, float]:
    """Limits that leave room for a small lesion, but not for outliers such as scalp."""
    sample = some_rows(values, _VOXELS_FOR_LIMITS).numpy()
    finite: NDArray[np.float32] = sample[np.isfinite(sample)]
    percentiles = np.percentile(finite, [0.25, 5, 95, 99.75]) if finite.size else np.zeros(4)
    lowest, low, high, highest = percentiles
    low, high = max(lowest, 2 * low - high), min(highest, 2 * high - low)
    if symmetric:
        high = max(-low, high)
        low = -high
    margin = 0 if high - low > 1e-4 else 1e-3
    return float(low - margin), float(high + margin)


def style_of(name: str, values: Tensor) -> tuple[tuple[float, float], str]:
    signed = name == B0_SHIFT or name.startswith("mtr_asym")
    return value_range(values, signed), "RdBu_r" if signed else "viridis"


def title_of(name: str) -> str:
    if name.endswith("_arex"):
        return f"{name} (1/s)"
    return f"{name} (ppm)" if unit_of(name.removesuffix("_sd")) == "ppm" else name
