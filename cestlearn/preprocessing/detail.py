"""A second opinion on a pose: does it bring the fine detail of two images together?

Smooth shading, as from B0, changes with the offset, and registration can take that for a shift.
Anatomy has edges and texture, which shading lacks.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy
from torch import Tensor

from cestlearn.preprocessing.poses import Volume, in_plane, move_back

_MIN_VOXELS = 40


class Detail:
    """The edges and texture of an image (x, y, z), which is NaN where it shows nothing."""

    def __init__(self, image: Tensor, voxel_size: Sequence[float]):
        self._image, self._voxel_size = image, voxel_size

    @cached_property
    def values(self) -> Volume:
        """The difference of two blurs within the plane. It is NaN near what is not shown."""
        image = self._image.double().numpy()
        fine, coarse = (
            scipy.ndimage.gaussian_filter(image, in_plane(image.shape, sigma), truncate=2 / sigma)
            for sigma in (0.8, 1.6)
        )
        return np.asarray(fine - coarse)

    @cached_property
    def strength(self) -> float:
        """The detail's standard deviation, as a share of the image's mean signal."""
        known = self.values[np.isfinite(self.values)]
        return (
            float(known.std() / self._image.nanmean().abs().clamp_min(1e-30)) if len(known) else 0
        )

    def matches(self, other: "Detail", poses: Sequence[Tensor]) -> list[float]:
        """Return the correlation with `other` in each of its possible `poses`."""
        unknown = ~np.isfinite(other.values)
        known = np.where(unknown, 0, other.values)
        found = []
        for pose in poses:
            both = np.isfinite(self.values)
            if unknown.any():
                both &= move_back(unknown * 1.0, pose, self._voxel_size) < 0.01
            moved = move_back(known, pose, self._voxel_size)
            found.append(correlation(self.values[both], moved[both]))
        return found


def correlation(first: Volume, second: Volume) -> float:
    """Return Pearson's r of two lists of voxels, or 0 if they are too few or one is flat."""
    if len(first) < _MIN_VOXELS:
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-30))
