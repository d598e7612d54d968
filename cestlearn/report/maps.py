"""Figures of maps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Colormap
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.scan import B0_SHIFT, Grid, is_position, unit_of
from cestlearn.core.tensors import some_rows
from cestlearn.evaluation.metrics import Comparison
from cestlearn.report.page import new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

NO_VALUE = "#c8ccd0"
_PANEL, _GAP, _BAR, _MARGIN = 1.65, 0.08, 0.95, 0.45
"""In inches. A colour bar's room includes its labels."""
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


def comparison_maps(slicer: Slicer, comparison: Comparison, names: Sequence[str]) -> "Figure":
    """One row per target: the references, each prediction, and each prediction minus the fit."""
    fit = comparison.references["fit"]
    shown = {key: comparison.references[key] for key in sorted(comparison.references, reverse=True)}
    shown |= {f"{p.model}\n({p.n_inputs} inputs)": p.shown for p in comparison.predictions}
    figure, panels, bars = _map_grid(len(names), len(shown), len(comparison.predictions), slicer)
    for row, (left_bar, right_bar), name in zip(panels, bars, names, strict=True):
        style = style_of(name, fit[name])
        for axes, maps in zip(row, shown.values(), strict=False):
            image = slicer.show(axes, maps[name], *style)
        figure.colorbar(image, cax=left_bar)
        row[0].set_ylabel(title_of(name), fontsize=9)

        # Against the mean, as NRMSE is: a voxel's own value is near zero in CSF.
        mean = abs(float(fit[name].nanmean()))
        relative = mean > 0 and not is_position(name)
        scale = 100 / mean if relative else 1
        differences = [scale * (p.shown[name] - fit[name]) for p in comparison.predictions]
        middle = comparison.predictions[len(differences) // 2]
        limits = value_range(scale * (middle.maps[name] - fit[name]), symmetric=True)
        for axes, difference in zip(row[len(shown) :], differences, strict=True):
            image = slicer.show(axes, difference, limits, "RdBu_r")
        label = "% of the mean" if relative else unit_of(name)
        figure.colorbar(image, cax=right_bar, label=label)
    titles = [*shown, *(f"{p.model}\nminus fit" for p in comparison.predictions)]
    for axes, title in zip(panels[0], titles, strict=True):
        axes.set_title(title, fontsize=10)
    return figure


def _map_grid(
    n_rows: int, n_left: int, n_right: int, slicer: Slicer
) -> tuple["Figure", list[list["Axes"]], list[list["Axes"]]]:
    """Lay out two blocks of panels, each with a colour bar for every row.

    They are placed by hand, because matplotlib's layout takes longer than all the drawing.
    """
    step, panel_height = _PANEL + _GAP, _PANEL * max(slicer.aspect, 0.9)
    width = _MARGIN + (n_left + n_right) * step + 2 * _BAR
    height = _MARGIN + n_rows * (panel_height + _GAP)
    figure = new_figure(width, height)
    figure.set_layout_engine("none")

    def place(left: float, row: int, across: float, inset: float = 0) -> "Axes":
        bottom = _GAP + (n_rows - 1 - row) * (panel_height + _GAP) + inset
        up = panel_height - 2 * inset
        return figure.add_axes((left / width, bottom / height, across / width, up / height))

    lefts = [_MARGIN + n * step + (_BAR if n >= n_left else 0) for n in range(n_left + n_right)]
    ends = (lefts[n_left - 1] + step, lefts[-1] + step)
    panels = [[place(left, row, _PANEL) for left in lefts] for row in range(n_rows)]
    bars = [[place(left, row, 0.1, inset=0.12) for left in ends] for row in range(n_rows)]
    return figure, panels, bars
