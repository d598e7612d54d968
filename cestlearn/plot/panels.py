"""The pictures of a grid of maps, and their colours, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

Colours: TypeAlias = "str | tuple[str, ...] | Colormap"
"""A colour map, its name in matplotlib or in `colour_maps`, or one colour for each class."""


@dataclass(frozen=True, eq=False)
class Scale:
    """How values become colours. `label` is written along the colour bar."""

    limits: tuple[float, float]
    colours: Colours = "viridis"
    label: str = ""
    ticks: Mapping[float, str] | None = None
    """The colour bar's labels by their value. None gives round numbers, and {} no bar."""


@dataclass(frozen=True, eq=False)
class Outline:
    """A line around some pixels (rows, columns) of a panel, with a `label` in their middle."""

    inside: NDArray[np.bool_]
    colour: str
    label: str = ""


@dataclass(frozen=True, eq=False)
class Panel:
    """One picture of a grid. `Slicer.panel` makes it from a map."""

    pixels: NDArray
    """Values (rows, columns) from the top left, with NaN where there is none."""
    scale: Scale
    title: str = ""
    pixel_aspect: float = 1
    """A pixel's height over its width."""
    underlay: NDArray | None = None
    """Anatomy of the same extent, from 0 for black to 1 for white. It may have more pixels."""
    outlined: NDArray | None = None
    """A mask or labels (rows, columns), around which a yellow line is drawn."""
    outlines: Sequence[Outline] = ()
    sides: tuple[str, str] | None = None
    """The letters of the left and the right edge, such as L and R, if the position is known."""
    opacity: float = 1
    is_gap: bool = False
    """Whether it only keeps a place in its row empty."""
