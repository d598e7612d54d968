"""The regions of one subject while they are drawn.

A voxel belongs to one region at most, so a shape, a copy or a mirror image takes it from any other.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.io.label_names import check_label_names
from cestlearn.report.viewer import shapes
from cestlearn.report.viewer.contents import Subject
from cestlearn.report.viewer.shapes import Mask, Midline

MIRROR_SUFFIX = "_contralateral"
_UNDO_STEPS = 100


class Drawing:
    """A label map with names. `times` says which time points a change applies to, from 0."""

    def __init__(self, subject: Subject):
        self.subject, self.planes = subject, subject.planes
        stack = (self.planes.n_slices, self.planes.n_rows, self.planes.n_columns)
        self.labels = np.zeros((len(subject.time_points), *stack), np.int32)
        """A stack for each time point, with 0 for no region."""
        self.names: dict[int, str] = {}
        self.is_saved = True
        self.revision = 0
        """It grows with every change."""
        self._drawn_midlines: dict[int, dict[int, Midline]] = {}
        self._estimated_midlines: dict[int, list[Midline]] = {}
        self._history: deque[tuple[Any, Any, dict[int, str]]] = deque(maxlen=_UNDO_STEPS)
        self._last: tuple[Any, Any] = ([], np.empty(0, int))

    def fits(self, subject: Subject) -> bool:
        """Tell whether a subject that was read again still has this grid and these time points."""
        affines: list[Any] = [p and p.affine for p in (subject.placement, self.planes.placement)]
        sizes = (len(subject.time_points), subject.planes.shape)
        return sizes == (len(self.labels), self.planes.shape) and np.array_equal(*affines)

    def start_here(self) -> None:
        """Count the present regions as saved, with nothing to undo."""
        self._history.clear()
        self.is_saved = True

    @contextmanager
    def step(self) -> Iterator[None]:
        """Make the block's changes one step for `undo`, or take them back if the block fails."""
        labels, names, earlier = self.labels.copy(), dict(self.names), self._history
        self._history = deque()  # Steps within this one do not count.
        try:
            yield
            check_label_names(self.names)
        except BaseException:
            self.labels, self.names = labels, names
            raise
        finally:
            self._history = earlier
        changed = np.flatnonzero(labels != self.labels)
        if len(changed) or names != self.names:
            self._history.append((changed, labels.flat[changed], names))
            self.is_saved, self.revision = False, self.revision + 1
        self._last = changed, labels.flat[changed]

    def undo(self) -> None:
        """Take the last step back."""
        if not self._history:
            raise InputError("there is nothing to undo.")
        changed, values, self.names = self._history.pop()
        self.labels.flat[changed] = values
        self.is_saved, self.revision = False, self.revision + 1

    def taken_by(self, number: int) -> list[str]:
        """Return the regions that lost voxels to a region in the last step."""
        changed, earlier = self._last
        losers = np.unique(earlier[self.labels.flat[changed] == number]).tolist()
        return [self.names[other] for other in losers if other]

    def add(self, name: str | None = None) -> int:
        """Add a region without voxels, and return its number."""
        free = (n for n in count(1) if n not in self.names)
        number = next(n for n in free if f"region_{n}" not in self.names.values())
        with self.step():
            self.names[number] = name or f"region_{number}"
        return number

    def rename(self, number: int, name: str) -> None:
        """Name a region. Its mirror image follows."""
        with self.step():
            twin, self.names[number] = self._twin_of(number), name.strip()
            if twin:
                self.names[twin] = name.strip() + MIRROR_SUFFIX

    def delete(self, number: int) -> None:
        """Remove a region from every slice and time point."""
        with self.step():
            self.labels[self.labels == number] = 0
            del self.names[number]

    def replace(self, volumes: NDArray[Any], names: Mapping[int, str]) -> None:
        """Take the regions of a label map (x, y, z, n), with one volume or one per time point."""
        with self.step():
            self.labels[:] = [self.planes.stack(one) for one in np.moveaxis(volumes, 3, 0)]
            present = np.unique(self.labels).tolist()
            self.names = {n: names.get(n, f"label_{n}") for n in present if n}

    def volumes(self) -> NDArray[np.int32]:
        """Return the label map (x, y, z), with a fourth axis only if the time points differ."""
        if (self.labels == self.labels[0]).all():
            return self.planes.volume(self.labels[0])
        return np.stack([self.planes.volume(stack) for stack in self.labels], axis=3)

    def voxels(self, number: int, time: int) -> tuple[Any, ...]:
        """Return the indices x, y and z of a region's voxels at one time point."""
        stack = self.labels[time]
        return self.planes.voxels(*np.unravel_index(np.flatnonzero(stack == number), stack.shape))

    def paint(self, number: int, mask: Mask, index: int, times: Sequence[int]) -> None:
        """Add pixels of one slice to a region."""
        with self.step():
            for time in times:
                self.labels[time, index][mask] = number

    def erase(self, number: int, mask: Mask, index: int, times: Sequence[int]) -> None:
        """Take pixels of one slice out of a region."""
        with self.step():
            for time in times:
                plane = self.labels[time, index]
                plane[mask & (plane == number)] = 0

    def copy_slice(
        self, number: int, index: int, targets: Sequence[int], times: Sequence[int]
    ) -> None:
        """Give a region, in the slices `targets`, the shape that it has in the slice `index`."""
        sources = {time: self.labels[time, index] == number for time in times}
        drawn = [time for time in times if sources[time].any()]
        if not drawn:
            raise InputError(f"'{self.names[number]}' has no voxels in this slice to copy.")
        with self.step():
            for time, target in product(drawn, targets):
                _fill(self.labels[time, target], sources[time], number)

    def copy_time(self, number: int, time: int, targets: Sequence[int]) -> None:
        """Give a region, at the time points `targets`, the shape that it has at `time`."""
        source = self.labels[time] == number
        if not source.any():
            raise InputError(f"'{self.names[number]}' has no voxels at this time point to copy.")
        with self.step():
            for target in targets:
                _fill(self.labels[target], source, number)

    def take(self, name: str, mask: Mask) -> int:
        """Make a stack of masks the region of this name at every time, and return its number."""
        with self.step():
            number = self._number_of(name) or self.add(name)
            for stack in self.labels:
                _fill(stack, mask, number)
        return number

    def move(self, number: int, right: int, up: int, times: Sequence[int]) -> None:
        """Shift a region in all of its slices by whole pixels."""
        with self.step():
            for time in times:
                stack = self.labels[time]
                slices, rows, columns = np.nonzero(stack == number)
                rows, columns = rows + up, columns + right
                inside = (rows % stack.shape[1] == rows) & (columns % stack.shape[2] == columns)
                stack[stack == number] = 0
                if not inside.all() or stack[slices, rows, columns].any():
                    raise InputError(
                        f"'{self.names[number]}' cannot move there: another region or the edge of "
                        "the image is in the way."
                    )
                stack[slices, rows, columns] = number

    def midline(self, time: int, index: int) -> Midline:
        """Return a slice's midline: that of the nearest slice with a drawn one, or the estimate."""
        if drawn := self._drawn_midlines.get(time):
            return drawn[min(drawn, key=lambda other: abs(other - index))]
        if time not in self._estimated_midlines:
            mask = self.planes.stack(self.subject.time_points[time].mask)
            self._estimated_midlines[time] = shapes.estimate_midlines(self.planes, mask)
        return self._estimated_midlines[time][index]

    def set_midline(self, midline: Midline, index: int, times: Sequence[int]) -> None:
        """Draw the midline of one slice."""
        for time in times:
            self._drawn_midlines.setdefault(time, {})[index] = midline

    def mirror(self, number: int, shown: int, times: Sequence[int]) -> tuple[int, int]:
        """Mirror a region about the midlines of the time point `shown`, in all of its slices.

        Returns the number of the region `<name>_contralateral`, and how many voxels are left out
        of it because they are the region's own.
        """
        name = self.names[number]
        if name.endswith(MIRROR_SUFFIX):
            raise InputError(f"'{name}' is a mirror image itself. Choose the region to mirror.")
        if self.planes.sides[0] not in ("", "LR", "RL") and not self._drawn_midlines.get(shown):
            raise InputError(
                "by the header these slices are sagittal, so the other side lies in other slices. "
                "Draw it there. If the header is wrong, draw the midline first."
            )
        if not (self.labels[times] == number).any():
            raise InputError(f"'{name}' has no voxels to mirror. Draw it first.")
        with self.step():
            twin, left_out = self._twin_of(number) or self.add(name + MIRROR_SUFFIX), 0
            for time in times:
                mask = self.labels[time] == number
                for index in np.flatnonzero(mask.any(axis=(1, 2))).tolist():
                    midline = self.midline(shown, index)
                    mask[index] = shapes.mirrored(self.planes, mask[index], midline)
                own = mask & (self.labels[time] == number)
                _fill(self.labels[time], mask & ~own, twin)
                left_out = max(left_out, int(own.sum()))
        return twin, left_out

    def _twin_of(self, number: int) -> int | None:
        return self._number_of(self.names[number] + MIRROR_SUFFIX)

    def _number_of(self, wanted: str) -> int | None:
        return next((number for number, name in self.names.items() if name == wanted), None)


def _fill(labels: NDArray[np.int32], mask: Mask, number: int) -> None:
    """Make `mask` the voxels of a region."""
    labels[labels == number] = 0
    labels[mask] = number
