"""Rigid motion: follow the subject through its frames, and move them to the one at 3.5 ppm."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy
import torch
from torch import Tensor

from cestlearn.core.scan import Track
from cestlearn.core.threads import run_tasks
from cestlearn.preprocessing.registration import MIN_SIDE, MIN_SLICES_FOR_3D, Reference, pose_of

REFERENCE_PPM = 3.5
STILL_VOXELS = 0.25
"""Changes of contrast alone shift the estimates by up to about half of this."""
_NEAR_WATER_PPM = 1.25
_DARK = 0.4
"""A frame's signal, as a share of the reference's."""
_MAX_ERROR_VOXELS = 0.1
_ERRORS_OF_DOUBT = 4
"""Neighbouring tiles err alike, so a pose is several standard errors off."""


def can_track(shape: Sequence[int]) -> bool:
    """Say whether images of this shape (x, y, z) are large enough to register."""
    return sorted(shape)[1] >= MIN_SIDE


def blank_voxels(frames: Tensor) -> Tensor:
    """Mark the voxels (x, y, z) that are zero in every frame, as in a masked image.

    The edge of such a mask stays in place however the subject moves.
    """
    return torch.from_numpy(~frames.numpy().any(axis=3))


def reference_frame(offsets_ppm: Tensor, kept: Tensor | bool = True) -> int:
    """Choose the kept frame nearest to 3.5 ppm, but a dark one only if there is no other."""
    dark = offsets_ppm.abs() < _NEAR_WATER_PPM
    unsuited = dark | ~torch.as_tensor(kept)
    return int(((offsets_ppm - REFERENCE_PPM).abs() + 1e6 * unsuited).argmin())


class Tracker:
    """Measures the motion of frames against one reference image (x, y, z)."""

    def __init__(self, image: Tensor, voxel_size: Sequence[float]):
        self._reference = Reference(image, voxel_size)
        self._shown = image.isfinite()
        self._signal = image[self._shown].mean()

    def follow(
        self,
        name: str,
        frames: Tensor,
        offsets_ppm: Tensor | None = None,
        kept: Tensor | bool = True,
    ) -> Track:
        """Find the motion of `frames` (x, y, z, n), given in the order of acquisition.

        `offsets_ppm` is None for M0 frames. Frames that are not `kept` do not count as motion.
        """
        bright = frames[::3, ::3][self._shown[::3, ::3]].nanmean(dim=0) > _DARK * self._signal
        bright &= kept
        if offsets_ppm is not None:
            bright &= offsets_ppm.abs() >= _NEAR_WATER_PPM
        scale_steps, scale_errors = self._reference.linear_estimate(frames)
        steps, errors = scale_steps[-1], scale_errors[-1]
        limits = self._reference.coarseness[:, None] * STILL_VOXELS * 0.6
        unsettled = self._exceeds(scale_steps, scale_errors, limits) | errors.isinf()
        if may_have_moved := bool((bright & unsettled).any()):
            poses, errors = self._reference.locate(frames)
            turns = scipy.spatial.transform.Rotation.from_matrix(poses[:, :3, :3].numpy())
            steps = torch.column_stack([poses[:, :3, 3], torch.from_numpy(turns.as_rotvec())])
        clear = bright & (errors < _MAX_ERROR_VOXELS)
        moved = may_have_moved and bool(self._exceeds(steps, errors, STILL_VOXELS)[clear].any())
        steps, measured = self._fill_in(steps, errors, clear)
        return Track(name, steps, self._reference.length(steps), measured, bright & ~clear, moved)

    def _exceeds(self, steps: Tensor, errors: Tensor, voxels: float | Tensor) -> Tensor:
        return self._reference.length(steps) > (_ERRORS_OF_DOUBT * errors).clamp_min(voxels)

    def _fill_in(self, steps: Tensor, errors: Tensor, clear: Tensor) -> tuple[Tensor, Tensor]:
        """Place unclear frames between their neighbours, unless their own estimate is surer."""
        known, numbers = clear.nonzero()[:, 0], torch.arange(len(steps))
        if len(known) < 2:
            return steps[known].sum(dim=0).expand_as(steps), clear
        columns = [np.interp(numbers, known, column) for column in steps[known].T]
        between = torch.from_numpy(np.column_stack(columns))
        jumps = self._reference.length(steps[known].diff(dim=0))
        across = jumps[(torch.searchsorted(known, numbers) - 1).clamp(0, len(jumps) - 1)]
        wander = jumps.median() * (numbers[:, None] - known).abs().amin(dim=1).sqrt()
        doubt = torch.maximum(across / 2, wander)
        plausible = self._reference.length(steps - between) < 3 * doubt
        measured = clear | (plausible & (_ERRORS_OF_DOUBT * errors < doubt))
        return torch.where(measured[:, None], steps, between), measured


def realign(frames: Tensor, track: Track, voxel_size: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Move the frames to the reference, and mark the voxels (x, y, z) that left the field of view.

    Splines are cubic, since linear ones would blur each frame by another amount.
    """
    shape, size = np.array(frames.shape[:3]), np.array(voxel_size)
    middle, places = (shape - 1) / 2, np.indices(frames.shape[:3], np.float32).reshape(3, -1)
    slides = shape >= MIN_SLICES_FOR_3D
    moved, lost = frames.numpy().copy(order="F"), np.zeros(places.shape[1], dtype=bool)

    blank = blank_voxels(frames).squeeze().float().numpy()

    def move(number: int) -> None:
        pose = pose_of(track.steps[number, None])[0]
        matrix = pose[:3, :3].numpy() * size / size[:, None]
        offset = middle - matrix @ middle + pose[:3, 3].numpy() / size
        frame = moved[..., number]
        missing = ~np.isfinite(frame)
        # Without its axes of length 1, a single slice takes a quarter of the time.
        axes = shape > 1
        transform = {"matrix": matrix[np.ix_(axes, axes)], "offset": offset[axes]}
        resample = partial(scipy.ndimage.affine_transform, **transform, mode="nearest")
        values = resample(np.where(missing, 0, frame).squeeze())
        if missing.any():
            values[resample(missing.squeeze() * 1.0, order=1) > 0] = np.nan
        frame[...] = values.reshape(frame.shape)
        if blank.any():
            lost[resample(blank, order=1).ravel() > 0.25] = True
        from_middle = np.abs(matrix @ places + (offset - middle)[:, None])
        lost[(from_middle > shape[:, None] / 2)[slides].any(axis=0)] = True

    run_tasks(move, range(frames.shape[3]))
    return torch.from_numpy(moved), torch.from_numpy(lost.reshape(frames.shape[:3]))
