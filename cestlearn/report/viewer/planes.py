"""Between the voxels of a file and the pixels on the screen.

A stack is (n_slices, n_rows, n_columns), with rows counted from the bottom. A point (x, y) is
measured from the slice's bottom left corner in voxel widths, so a circle is round in the subject.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.scan import Grid
from cestlearn.plot.slices import Slicer

Point = tuple[float, float]
Voxel = tuple[int, ...]
_LETTERS = ("LR", "PA", "IS")


class Planes:
    """The slices of a grid, turned as the figures turn them."""

    def __init__(self, grid: Grid):
        slicer, self.shape = Slicer(grid, whole=True), tuple(grid.mask.shape)
        self.placement, self.axis, self.middle = grid.placement, slicer.axis, slicer.index
        self.aspect = slicer.pixel_aspect
        indices = np.indices(self.shape, sparse=True)
        self._voxels = [slicer.cut(np.broadcast_to(along, self.shape))[::-1] for along in indices]
        self.n_slices, (self.n_rows, self.n_columns) = slicer.n_slices, self._voxels[0].shape

    @property
    def size(self) -> Point:
        """The width and the height of a slice, in voxel widths."""
        return self.n_columns, self.n_rows * self.aspect

    @cached_property
    def centres(self) -> NDArray[np.float64]:
        """The point at the centre of each pixel, (n_rows, n_columns, 2)."""
        rows, columns = np.indices((self.n_rows, self.n_columns)) + 0.5
        return np.stack([columns, rows * self.aspect], axis=-1)

    def voxels(self, slices: Any, rows: Any, columns: Any) -> tuple[Any, ...]:
        """Return the indices x, y and z of places in a stack."""
        within = [along[rows, columns] for along in self._voxels]
        within[self.axis] = slices
        return tuple(np.broadcast_arrays(*within))

    def cut(self, volume: NDArray[Any], index: int) -> NDArray[Any]:
        """Return one slice (n_rows, n_columns) of a volume (x, y, z)."""
        return volume[self.voxels(index, np.s_[:], np.s_[:])]

    def stack(self, volume: NDArray[Any]) -> NDArray[Any]:
        """Return every slice of a volume (x, y, z)."""
        return np.stack([self.cut(volume, index) for index in range(self.n_slices)])

    def volume(self, stack: NDArray[Any]) -> NDArray[Any]:
        """Put a stack back in the order of the file, (x, y, z)."""
        volume = np.empty(self.shape, stack.dtype)
        for index, plane in enumerate(stack):
            volume[self.voxels(index, np.s_[:], np.s_[:])] = plane
        return volume

    def pixels(self, points: Any) -> tuple[Any, Any, Any]:
        """Return the rows and the columns of points (..., 2), and which lie in the slice."""
        # Rounding puts all points that lie on an edge on the same side of it.
        places = np.floor(np.round(np.divide(points, (1, self.aspect)), 6)).astype(int)
        inside = ((places >= 0) & (places < (self.n_columns, self.n_rows))).all(axis=-1)
        return places[..., 1] * inside, places[..., 0] * inside, inside

    def centre_of(self, voxel: Voxel) -> Point:
        """Return the point at the centre of a voxel, within its slice."""
        matches = [along == voxel[n] for n, along in enumerate(self._voxels) if n != self.axis]
        row, column = np.argwhere(matches[0] & matches[1])[0].tolist()
        return column + 0.5, (row + 0.5) * self.aspect

    def position_mm(self, voxel: Voxel) -> NDArray[np.float64] | None:
        """Return where a voxel lies in the scanner (3,), if the header says so."""
        if not (self.placement and self.placement.space_code):
            return None
        return self.placement.affine_mm[:3] @ (*voxel, 1)

    @property
    def sides(self) -> tuple[str, str]:
        """The letters of the left and right edges, and of the bottom and top, as in ("LR", "PA").

        They are empty if the header gives no position.
        """

        start = self.position_mm(self.voxels(0, 0, 0))

        def letters(row: int, column: int) -> str:
            if start is None or row >= self.n_rows or column >= self.n_columns:
                return ""
            step = np.asarray(self.position_mm(self.voxels(0, row, column))) - start
            axis = np.abs(step).argmax()
            return _LETTERS[axis][:: 1 if step[axis] > 0 else -1]

        return letters(0, 1), letters(1, 0)
