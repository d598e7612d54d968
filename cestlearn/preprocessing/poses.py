"""Rigid poses, and images that are moved by them.

A pose is a 4 × 4 matrix that takes a place in a reference image to the same tissue in another
image. Places are in the unit of the voxel size, from the middle of the image.
"""

from collections.abc import Sequence

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

Volume = NDArray[np.floating]
STILL = torch.eye(4, dtype=torch.float64)
"""The pose of an image that has not moved."""


def pose_of(steps: Tensor) -> Tensor:
    """Build poses (n, 4, 4) from steps (n, 6): three shifts and a rotation vector in radians."""
    poses = STILL.repeat(len(steps), 1, 1)
    skew = torch.linalg.cross(torch.eye(3).double()[None], steps[:, None, 3:])
    poses[:, :3, :3], poses[:, :3, 3] = torch.linalg.matrix_exp(skew), steps[:, :3]
    return poses


def steps_of(poses: Tensor) -> Tensor:
    """Return the shifts and rotation vectors (n, 6) of poses (n, 4, 4) that turn by under 180°."""
    turn = poses[:, :3, :3]
    sine = (turn - turn.mT)[:, [2, 0, 1], [1, 2, 0]] / 2  # Along the axis.
    angle = torch.atan2(sine.norm(dim=1), (turn.diagonal(dim1=1, dim2=2).sum(dim=1) - 1) / 2)
    return torch.column_stack([poses[:, :3, 3], sine / (angle / torch.pi).sinc()[:, None]])


def is_still(pose: Tensor) -> bool:
    """Say whether a pose is no motion at all, up to rounding."""
    return bool((pose - STILL).abs().max() < 1e-9)


def in_voxels(
    pose: Tensor, shape: Sequence[int], voxel_size: Sequence[float]
) -> tuple[Volume, Volume]:
    """Return the matrix (3, 3) and the offset (3,) with which a pose maps voxel indices."""
    size, middle = np.array(voxel_size), (np.array(shape[:3]) - 1) / 2
    matrix = pose[:3, :3].numpy() * size / size[:, None]
    return matrix, middle - matrix @ middle + pose[:3, 3].numpy() / size


def move_back(volume: Volume, pose: Tensor, voxel_size: Sequence[float], order: int = 1) -> Volume:
    """Resample a volume (x, y, z) in `pose` to the reference, by a spline of this `order`."""
    matrix, offset = in_voxels(pose, volume.shape, voxel_size)
    # Without its axes of length 1, a single slice takes a quarter of the time.
    axes = np.array(volume.shape) > 1
    moved = scipy.ndimage.affine_transform(
        volume.squeeze(), matrix[np.ix_(axes, axes)], offset[axes], order=order, mode="nearest"
    )
    return np.reshape(moved, volume.shape)


def nearest_known(missing: NDArray[np.bool_]) -> tuple[NDArray[np.integer], ...]:
    """Return indices with which each `missing` voxel takes the value of the nearest other one."""
    find = scipy.ndimage.distance_transform_edt
    return tuple(find(missing, return_distances=False, return_indices=True))


def in_plane(shape: Sequence[int], value: float, across: float = 0) -> list[float]:
    """Return `value` for the two longest axes of `shape`, and `across` for the thinnest."""
    thinnest = min((2, 1, 0), key=lambda axis: shape[axis])
    return [across if axis == thinnest else value for axis in range(3)]


def soft(images: Tensor) -> Tensor:
    """Blur images (x, y, z, ...) within their plane, as the steps of an outline are no anatomy."""
    sigmas = in_plane(images.shape, 1.0)
    return torch.from_numpy(scipy.ndimage.gaussian_filter(images.numpy(), sigmas, axes=(0, 1, 2)))
