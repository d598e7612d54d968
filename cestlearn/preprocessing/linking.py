"""The motion between two repeats or B1 levels, from one mean image of each.

Images that were masked one by one show motion in their outlines. But two masks of a still subject
differ too, so the texture inside has the last word wherever it is clear.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.preprocessing.detail import Detail
from cestlearn.preprocessing.motion import STILL_VOXELS
from cestlearn.preprocessing.poses import STILL, move_back, soft, steps_of
from cestlearn.preprocessing.registration import Reference

_MAX_ERROR_VOXELS = 0.2
_MIN_OUTLINE_VOXELS = 0.75
_MAX_OUTLINE_MISMATCH = 0.15
"""The voxels in only one of two outlines, as a share of those in either."""
_CLEAR_DETAIL = 0.6
_MIN_OVERLAP = 0.6


class Anchor:
    """An image (x, y, z) that others are linked to. NaN marks what an image does not show."""

    def __init__(self, image: Tensor, voxel_size: Sequence[float]):
        self._image, self._voxel_size = image, voxel_size
        self._texture, self._detail = Reference(image, voxel_size), Detail(image, voxel_size)

    def locate(self, image: Tensor) -> Tensor:
        """Return the pose (4, 4) of `image`, which is exactly `STILL` unless it clearly moved."""
        by_outline = self._by_outline(image)
        by_texture = self._search(self._texture, image, STILL_VOXELS)
        if by_outline is STILL and by_texture is STILL:
            return STILL
        poses = [STILL, by_outline, by_texture]
        still, outline, texture = self._detail.matches(Detail(image, self._voxel_size), poses)
        # Interpolation alone gains a little, since it smooths the noise.
        if texture > _CLEAR_DETAIL and 1 - texture < min(0.75 * (1 - still), 0.9 * (1 - outline)):
            return by_texture
        return STILL if still > max(outline, _CLEAR_DETAIL / 2) else by_outline

    def overlaps(self, image: Tensor, pose: Tensor) -> bool:
        """Say whether most of the smaller of the two objects lies within the other."""
        ours, theirs = _object(self._image), _object(image)
        both = ours & (move_back(theirs * 1.0, pose, self._voxel_size) > 0.5)
        return bool(both.sum() >= _MIN_OVERLAP * min(ours.sum(), theirs.sum()))

    def _search(self, reference: Reference, image: Tensor, min_voxels: float) -> Tensor:
        poses, errors = reference.locate(image[..., None])
        if errors[0] >= _MAX_ERROR_VOXELS:
            poses, errors = reference.locate_turned(image[..., None])
        far = reference.length(steps_of(poses))[0] > max(min_voxels, 4 * float(errors[0]))
        return poses[0] if far and errors[0] < _MAX_ERROR_VOXELS else STILL

    def _by_outline(self, image: Tensor) -> Tensor:
        ours, theirs = self._image.isfinite().numpy(), image.isfinite().numpy()
        before = (ours != theirs).sum()
        # A shift uncovers voxels on one side and covers others. A smaller mask does not.
        if min((ours & ~theirs).sum(), (theirs & ~ours).sum()) <= 0.1 * before:
            return STILL
        whole = Reference(soft(self._image.isfinite().float()), self._voxel_size)
        pose = self._search(whole, soft(image.isfinite().float()), _MIN_OUTLINE_VOXELS)
        moved = move_back(theirs * 1.0, pose, self._voxel_size) > 0.5
        limit = min(0.6 * before, _MAX_OUTLINE_MISMATCH * (ours | moved).sum())
        return pose if (ours != moved).sum() < limit else STILL


def _object(image: Tensor) -> NDArray[np.bool_]:
    values = image.nan_to_num(0).numpy()
    bright = np.quantile(values[values > 0], 0.9) if (values > 0).any() else 0
    return np.asarray(values > 0.2 * bright)
