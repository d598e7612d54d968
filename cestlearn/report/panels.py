"""One slice of a map with its colour bar, and galleries of those."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Colormap
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from cestlearn.core.scan import Grid, ParameterMaps
from cestlearn.plot.slices import NO_VALUE, Slicer, style_of, title_of
from cestlearn.report.canvas import INK, blank, font, ticks, tiled

_SIDE, _TOP, _BAR, _LABELS, _TITLE = 215, 26, 12, 62, 235
_PAGE = 1250
_OUTLINE, _FAILED = (255, 215, 0), (255, 50, 25)


def map_gallery(slicer: Slicer, maps: ParameterMaps, names: Sequence[str]) -> Image.Image:
    return gallery([map_panel(slicer, name, maps[name]) for name in names])


def gallery(panels: Sequence[Image.Image]) -> Image.Image:
    n_rows = math.ceil(len(panels) / max(1, _PAGE // max(panel.width for panel in panels)))
    return tiled(panels, math.ceil(len(panels) / n_rows))


def map_panel(
    slicer: Slicer,
    name: str,
    values: Tensor,
    style: tuple[tuple[float, float], str | Colormap] | None = None,
    labels: Mapping[float, str] | None = None,
) -> Image.Image:
    (low, high), colours = style or style_of(name, values)
    to_colour = colormaps.get_cmap(colours).with_extremes(bad=NO_VALUE)
    pixels = to_colour((slicer.plane(values) - low) / (high - low), bytes=True)[..., :3]
    panel, (width, height) = _framed(_enlarged(pixels, slicer), title_of(name))
    bar = to_colour(np.linspace(1, 0, height)[:, None].repeat(_BAR, 1), bytes=True)[..., :3]
    panel.paste(Image.fromarray(bar), (width + 8, _TOP))
    pen, edge = ImageDraw.Draw(panel), width + 8 + _BAR
    for value, label in (labels or ticks(low, high)).items():
        y = _TOP + round((height - 1) * (high - value) / (high - low))
        pen.line([(edge, y), (edge + 3, y)], INK)
        pen.text((edge + 6, y), label, INK, font(12), anchor="lm")
    return panel


def label_map(slicer: Slicer, labels: Tensor) -> Image.Image:
    present, ranks = labels.unique(return_inverse=True)
    shown = range(0, len(present), math.ceil(len(present) / 12))
    style = ((-0.5, len(present) - 0.5), colormaps["turbo"].resampled(len(present)))
    return map_panel(
        slicer, "label", ranks.float(), style, {i: str(int(present[i])) for i in shown}
    )


def mask_panel(grid: Grid, backdrop: Tensor, failed: Tensor) -> Image.Image:
    """The whole slice, so that a mask that misses the object shows."""
    whole = Slicer(Grid(torch.ones_like(grid.mask), grid.placement), grid.mask.flatten())
    signal = whole.plane(backdrop.nan_to_num(0, 0, 0).flatten())
    marks = whole.plane(grid.to_volume(failed.float(), fill=-1).flatten())
    white = max(float(np.percentile(signal[marks >= 0], 99)) * 1.1, 1e-30)
    grey = (255 * (signal / white).clip(0, 1)).astype(np.uint8)
    pixels = np.array(_enlarged(grey, whole).convert("RGB"))
    marks = np.array(_enlarged(marks, whole))
    pixels[marks > 0] = _FAILED
    inside = marks >= 0
    pixels[np.diff(inside, axis=0, prepend=False) | np.diff(inside, axis=1, prepend=False)] = (
        _OUTLINE
    )
    return _framed(Image.fromarray(pixels), "mask" + "; red has no values" * bool(failed.any()))[0]


def _enlarged(pixels: NDArray[np.generic], slicer: Slicer) -> Image.Image:
    rows, columns = pixels.shape[:2]
    shape = rows * slicer.pixel_aspect / columns if min(rows, columns) > 1 else 1
    width, height = max(20, round(_SIDE / max(shape, 1))), max(60, round(_SIDE * min(shape, 1)))
    # Every voxel gets a pixel, or a thin lesion could vanish.
    growth = min(max(1, columns / width, rows / height), _PAGE / _SIDE)
    size = (round(growth * width), round(growth * height))
    return Image.fromarray(np.ascontiguousarray(pixels)).resize(size, Image.Resampling.NEAREST)


def _framed(picture: Image.Image, title: str) -> tuple[Image.Image, tuple[int, int]]:
    panel, pen = blank(max(picture.width + 8 + _BAR + _LABELS, _TITLE), _TOP + picture.height + 14)
    panel.paste(picture, (0, _TOP))
    pen.text((0, _TOP - 8), title, INK, font(), anchor="ls")
    return panel, picture.size
