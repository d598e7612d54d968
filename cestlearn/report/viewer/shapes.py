"""Polygons, circles, outlines and the midline, in the coordinates of `planes`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.path import Path
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.report.viewer.planes import Planes, Point

Mask = NDArray[np.bool_]
_TILTS = np.radians(np.arange(-30, 31))
_CLEARLY_BETTER = 0.6
"""A tilted midline must leave less than this share of the mismatch that an upright one leaves."""
_POINTS_FOR_TILT = 4000


def polygon(planes: Planes, corners: Sequence[Point]) -> Mask:
    """Return the pixels (n_rows, n_columns) whose centres lie within the corners."""
    centres = planes.centres
    return Path(corners).contains_points(centres.reshape(-1, 2)).reshape(centres.shape[:2])


def circle(planes: Planes, centre: Point, rim: Point) -> Mask:
    """Return the pixels (n_rows, n_columns) whose centres lie within a circle through `rim`."""
    return np.linalg.norm(planes.centres - centre, axis=-1) <= math.dist(centre, rim)


def outline(planes: Planes, mask: Mask) -> NDArray[np.float64]:
    """Return the edges around a mask (n_rows, n_columns) as points (n, 2), with NaN between."""

    def runs(pixels: Mask) -> NDArray[np.float64]:
        # Browsers draw one long edge much faster than an edge for each pixel.
        edges = np.diff(np.pad(pixels, 1), axis=0)
        ends = np.argwhere(np.diff(edges, axis=1))[:, ::-1].reshape(-1, 2, 2).astype(float)
        return np.pad(ends, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)

    return np.vstack([runs(mask), runs(mask.T)[:, ::-1]]) * (1, planes.aspect)


@dataclass(frozen=True)
class Midline:
    """A line in a slice."""

    point: Point
    tilt: float
    """The angle from upright, clockwise in radians."""

    @classmethod
    def through(cls, start: Point, end: Point) -> Self:
        """Make the line through two points."""
        if math.dist(start, end) < 1:
            raise InputError("the two ends of the midline are too close. Set them further apart.")
        return cls(start, math.atan2(end[0] - start[0], end[1] - start[1]))

    def ends(self, reach: float) -> NDArray[np.float64]:
        """Return the points (2, 2) that lie `reach` away along the line, to either side."""
        along = np.array([math.sin(self.tilt), math.cos(self.tilt)])
        return self.point + np.outer([-reach, reach], along)

    def reflect(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the mirror images of points (..., 2)."""
        normal = np.array([math.cos(self.tilt), -math.sin(self.tilt)])
        return points - 2 * ((points - self.point) @ normal)[..., None] * normal


def mirrored(planes: Planes, mask: Mask, midline: Midline) -> Mask:
    """Return the mirror image of a mask (n_rows, n_columns)."""
    # Each pixel looks up its twin. Moving the mask's own pixels would leave holes under a tilt.
    rows, columns, inside = planes.pixels(midline.reflect(planes.centres))
    return mask[rows, columns] & inside


def estimate_midlines(planes: Planes, mask: Mask) -> list[Midline]:
    """Return the line of each slice about which a stack of masks is most symmetric.

    The lines lie in one plane through the mask's centre, within 30° of upright.
    """
    slices, rows, columns = np.nonzero(mask)
    points, everywhere = planes.centres[rows, columns], np.arange(planes.n_slices)
    # A head that is rolled has its centre in another place in each slice.
    slope = np.polyfit(slices, points, 1)[0] if np.ptp(slices) else np.zeros(2)
    centres = points.mean(axis=0) + np.outer(everywhere - slices.mean(), slope)
    some: Any = np.random.default_rng(0).permutation(len(slices))[:_POINTS_FOR_TILT]
    slices, around = slices[some], points[some] - centres[slices[some]]

    def mismatch(tilt: float) -> float:
        twins = Midline((0, 0), tilt).reflect(around) + centres[slices]
        rows, columns, inside = planes.pixels(twins)
        return 1 - float((mask[slices, rows, columns] & inside).mean())

    best = float(min(_TILTS, key=mismatch))
    tilt = best if mismatch(best) < _CLEARLY_BETTER * mismatch(0) else 0.0
    return [Midline((x, y), tilt) for x, y in centres]
