"""Which of several poses a mask, a label map or a field map was made in.

In the right pose, a voxel's signals tell on which side of a region's border it lies, or what a
field map reads there. So the file is predicted from the signals near its edges, and the pose that
leaves the smallest error wins. That needs no contrast in common, and a mask that is drawn well
inside the tissue is not pulled to the tissue's edge.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy
import torch
from torch import Tensor

from cestlearn.core.regridding import Kind
from cestlearn.core.tensors import some_rows
from cestlearn.preprocessing.poses import (
    STILL,
    Volume,
    in_plane,
    in_voxels,
    is_still,
    move_back,
    nearest_known,
    pose_of,
)

PLAUSIBLE = 0.15
"""A pose whose misfit is within this of the best one's fits about as well."""
CLEARLY_WORSE = 0.4
_BLUR_VOXELS = 0.8
_MAX_VOXELS = 3000
_MIN_VOXELS = 60
_N_COMPONENTS = 6
_N_CLASSES = 16
_MAX_REGIONS = 8
_MAX_UNEXPLAINED = 0.4
_MAX_UNEXPLAINED_IF_SMALL, _SMALL_VOXELS = 0.25, 200
"""A small region can match the anatomy by chance, as boxes placed at random in a brain show."""
_DECOY_VOXELS = 1.5


class Anatomy:
    """Frames (x, y, z, n) that lie on each other, against which a user's files are tried."""

    def __init__(self, frames: Tensor, voxel_size: Sequence[float]):
        self._frames, self._voxel_size = frames.nan_to_num(0, 0, 0).numpy(), voxel_size

    def misfits(self, volume: Tensor, kind: Kind, poses: Tensor, reach: float) -> Tensor:
        """Return the log of the error that a volume (x, y, z) leaves in each of `poses` (n, 4, 4).

        The best pose has 0, and so have all if the volume shows nothing that the frames show.
        `reach` is the largest displacement among the poses, in voxels.
        """
        total = np.zeros(len(poses))
        for picture in _pictures(volume.numpy(), kind):
            total += self._misfits(picture, poses, reach)
        return torch.from_numpy(total - total.min())

    def error(self, volume: Tensor, kind: Kind) -> float:
        """Return the log of the error that a volume (x, y, z) leaves where it lies."""
        pictures = _pictures(volume.numpy(), kind)
        return sum(float(self._errors(picture, reach=1)(STILL[None])[0]) for picture in pictures)

    def _errors(self, picture: Volume, reach: float) -> Callable[[Tensor], Volume]:
        """Return a function of poses: the log of the picture's share that stays unexplained."""
        picture = scipy.ndimage.gaussian_filter(picture, in_plane(picture.shape, _BLUR_VOXELS))
        slope = scipy.ndimage.gaussian_gradient_magnitude(picture, 0.5)
        window = 2 * int(reach + 1.5) + 1
        near = scipy.ndimage.maximum_filter(slope > 0.2 * slope.max() + 1e-6, window)
        voxels = some_rows(torch.from_numpy(np.argwhere(near)), _MAX_VOXELS).numpy().T
        if voxels.shape[1] < _MIN_VOXELS:
            return lambda poses: np.zeros(len(poses))
        basis = _basis(self._frames[tuple(voxels)].astype(float))

        def errors(tried: Tensor) -> Volume:
            maps = (in_voxels(pose, picture.shape, self._voxel_size) for pose in tried)
            places = np.stack([matrix @ voxels + offset[:, None] for matrix, offset in maps], -1)
            values = scipy.ndimage.map_coordinates(picture, places, order=1, mode="nearest")
            values -= values.mean(axis=0)
            explained = np.square(basis.T @ values).sum(axis=0)
            return np.asarray(np.log(1.01 - explained / (np.square(values).sum(axis=0) + 1e-12)))

        return errors

    def _misfits(self, picture: Volume, poses: Tensor, reach: float) -> Volume:
        errors = self._errors(picture, reach)
        found = errors(poses)
        # A box that only happens to lie near an edge fits still better where no frame ever was.
        sideways = np.diag(np.multiply(in_plane(picture.shape, _DECOY_VOXELS), self._voxel_size))
        shifts = torch.from_numpy(np.pad(np.vstack([sideways, -sideways]), [(0, 0), (0, 3)]))
        decoys = errors(poses[found.argmin()] @ pose_of(shifts))
        slack = 0.4 * np.clip(np.ptp(found), PLAUSIBLE, 1)  # No hand draws exactly.
        limit = _MAX_UNEXPLAINED_IF_SMALL if picture.sum() < _SMALL_VOXELS else _MAX_UNEXPLAINED
        fits = found.min() < min(np.log(limit), decoys.min() + slack)
        return found if fits else np.zeros(len(poses))


def _pictures(volume: Volume, kind: Kind) -> Iterator[Volume]:
    """Yield what a file shows: a mask, each region, or a map's outline and its values."""
    known = np.isfinite(volume) & (volume > 0 if kind == "mask" else volume != 0)
    if not known.any():
        return
    if kind == "labels":
        # An atlas' many regions share a few pictures.
        ranks = np.unique(np.where(known, volume, 0).round(), return_inverse=True)[1]
        groups = np.where(known, ranks.reshape(volume.shape) % _MAX_REGIONS, -1)
        yield from ((groups == group) * 1.0 for group in np.unique(groups[known]))
        return
    yield known * 1.0
    if kind == "values":
        low, high = np.quantile(volume[known], [0.01, 0.99])
        yield (volume[nearest_known(~known)].clip(low, high) - low) / (high - low + 1e-30)


def _basis(signals: Volume) -> Volume:
    """Return orthonormal predictors (voxels, n): the signals' main components and classes."""
    signals = signals - signals.mean(axis=0)
    components, sizes, _ = np.linalg.svd(signals, full_matrices=False)
    components, sizes = components[:, :_N_COMPONENTS], sizes[:_N_COMPONENTS]
    # A lesion can be faint beside the head's outline, so weak components get more than their share.
    points = components * np.sqrt(sizes)
    n_classes = min(_N_CLASSES, len(points) // 20)
    order = np.argsort(points[:, 0], kind="stable")
    centres = points[order[np.linspace(0, len(order) - 1, n_classes).astype(int)]]
    for _ in range(8):
        classes = np.eye(n_classes)[scipy.cluster.vq.vq(points, centres)[0]]
        centres = classes.T @ points / classes.sum(axis=0).clip(1)[:, None]
    real = sizes > 1e-5 * sizes[0]
    return np.asarray(scipy.linalg.orth(np.column_stack([components[:, real], classes])))


def move_file(volume: Tensor, kind: Kind, pose: Tensor, voxel_size: Sequence[float]) -> Tensor:
    """Move a mask, labels or a map (x, y, z) from `pose` to the reference.

    Maps mark the outside with 0 or NaN, and neither leaks into the rim.
    """
    if is_still(pose):
        return volume
    values = volume.numpy()
    moved = move_back(values, pose, voxel_size, order=0)
    if kind == "values":
        known = np.isfinite(values) & (values != 0)
        smooth = move_back(values[nearest_known(~known)], pose, voxel_size)
        moved = np.where(np.isfinite(moved) & (moved != 0), smooth, moved)
    return torch.from_numpy(moved)
