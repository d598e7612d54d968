"""Rigid motion: follow the subject through its frames, and move them back."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.scan import Track
from cestlearn.core.threads import run_tasks
from cestlearn.preprocessing.detail import Detail, correlation
from cestlearn.preprocessing.poses import (
    STILL,
    in_voxels,
    is_still,
    move_back,
    nearest_known,
    pose_of,
    steps_of,
)
from cestlearn.preprocessing.registration import MIN_SIDE, MIN_SLICES_FOR_3D, Reference

REFERENCE_PPM = 3.5
STILL_VOXELS = 0.25
"""Changes of contrast alone shift the estimates by up to about half of this."""
_STILL_VOXELS_NORMALISED = 0.5
"""Normalised images are all contrast, so theirs shift further."""
_NEAR_WATER_PPM = 1.25
_FRAMES_TO_CONFIRM = 8
_FAINT_DETAIL, _STRONG_DETAIL = 0.0005, 0.015
_FAT_PPM = (-5.0, 2.5)
_DARK = 0.4
"""A frame's signal, as a share of the reference's."""
_MAX_ERROR_VOXELS = 0.1
_ERRORS_OF_DOUBT = 4
"""Neighbouring tiles err alike, so a pose is several standard errors off."""


def can_track(shape: Sequence[int]) -> bool:
    """Say whether images of this shape (x, y, z) are large enough to register."""
    return sorted(shape)[1] >= MIN_SIDE


def blank_voxels(frames: Tensor) -> Tensor:
    """Mark the voxels (x, y, z) that are zero or NaN in every frame, as in a masked image.

    The edge of such a mask stays in place however the subject moves.
    """
    values = frames.numpy()
    highest, lowest = run_tasks(lambda pick: pick.reduce(values, axis=-1), [np.fmax, np.fmin])
    return torch.from_numpy(np.ascontiguousarray(~((highest > 0) | (lowest < 0))))


def is_plain(offsets_ppm: Tensor) -> Tensor:
    """Mark the offsets (n,) at which neither fat nor water is saturated directly."""
    return (offsets_ppm < _FAT_PPM[0]) | (offsets_ppm > _FAT_PPM[1])


def reference_frame(offsets_ppm: Tensor, kept: Tensor | bool = True) -> int:
    """Choose the kept frame nearest to 3.5 ppm, but a dark one only if there is no other."""
    dark = offsets_ppm.abs() < _NEAR_WATER_PPM
    unsuited = dark | ~torch.as_tensor(kept)
    return int(((offsets_ppm - REFERENCE_PPM).abs() + 1e6 * unsuited).argmin())


class Tracker:
    """Measures the motion of frames against one reference image (x, y, z).

    `normalised` images show little anatomy, so their motion needs stronger evidence.
    """

    def __init__(self, image: Tensor, voxel_size: Sequence[float], normalised: bool = False):
        self._reference, self._detail = Reference(image, voxel_size), Detail(image, voxel_size)
        self._image, self._voxel_size, self._normalised = image, voxel_size, normalised
        self._shown = image.isfinite()
        self._signal = image[self._shown].mean()
        self._still = _STILL_VOXELS_NORMALISED if normalised else STILL_VOXELS
        self.length = self._reference.length

    def bright_frames(self, frames: Tensor, offsets_ppm: Tensor | None) -> Tensor:
        """Mark the frames (n,) that have signal enough to show where the subject lay."""
        bright = frames[::3, ::3][self._shown[::3, ::3]].nanmean(dim=0) > _DARK * self._signal
        return bright if offsets_ppm is None else bright & (offsets_ppm.abs() >= _NEAR_WATER_PPM)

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
        bright = self.bright_frames(frames, offsets_ppm) & kept
        scale_steps, scale_errors = self._reference.linear_estimate(frames)
        steps, errors = scale_steps[-1], scale_errors[-1]
        limits = self._reference.coarseness[:, None] * self._still * 0.6
        unsettled = self._exceeds(scale_steps, scale_errors, limits) | errors.isinf()
        may_have_moved = bool((bright & unsettled).any())
        if may_have_moved and not self._has_strong_anatomy:
            # Such frames are mostly too plain to register, so a few decide for all.
            some = _spread(bright & unsettled, self.length(steps))
            poses, errors_of_some = self._reference.locate(frames[..., some])
            found = steps_of(poses)
            displaced = self._exceeds(found, errors_of_some, self._still)
            may_have_moved = self._confirms(frames[..., some], found, displaced)
        if may_have_moved:
            poses, errors = self._reference.locate(frames)
            steps = steps_of(poses)
        unlike = self._unlike(frames, offsets_ppm, bright & (errors >= _MAX_ERROR_VOXELS))
        if unlike.any():
            retried = bright & (errors >= _MAX_ERROR_VOXELS)
            poses, errors[retried] = self._reference.locate_turned(frames[..., retried])
            steps[retried], may_have_moved = steps_of(poses), True
        clear = bright & (errors < _MAX_ERROR_VOXELS)
        displaced = clear & self._exceeds(steps, errors, self._still)
        moved = may_have_moved and self._confirms(frames, steps, displaced)
        steps, measured = self._fill_in(steps, errors, clear)
        if self._normalised and not moved:  # Such estimates are mostly noise and contrast.
            steps, measured = torch.zeros_like(steps), bright
        if unlike.any():
            unlike = self._unlike(frames, offsets_ppm, unlike & ~clear, pose_of(steps), 0.5)
        return Track(name, steps, self.length(steps), measured, unlike, moved)

    @property
    def _has_strong_anatomy(self) -> bool:
        return not self._normalised and self._detail.strength > _STRONG_DETAIL

    def _confirms(self, frames: Tensor, steps: Tensor, displaced: Tensor) -> bool:
        """Say whether moving the `displaced` frames back restores the fine detail.

        Strong anatomy needs no such proof, since shading cannot outweigh it.
        """
        if not displaced.any() or self._detail.strength < _FAINT_DETAIL:
            return False
        if self._has_strong_anatomy:
            return True
        proofs = 0.0
        for number in _spread(displaced, self.length(steps)):
            frame = Detail(frames[..., number].where(self._shown, torch.nan), self._voxel_size)
            before, after = self._detail.matches(frame, [STILL, pose_of(steps[number, None])[0]])
            as_strong = 0.5 < frame.strength / self._detail.strength < 2
            if as_strong and after > 0.6 and after - before > max(0.25 * (1 - before), 0.01):
                # Smooth noise can match a little by chance, but hardly in two frames.
                proofs += 1 if after > 0.85 else 0.5
        return proofs >= 1

    def _unlike(
        self,
        frames: Tensor,
        offsets_ppm: Tensor | None,
        among: Tensor,
        poses: Tensor | None = None,
        least: float = 0.95,
    ) -> Tensor:
        """Mark the frames `among` whose correlation with the reference is below `least`."""
        unlike = torch.zeros_like(among)
        if offsets_ppm is not None:
            among = among & is_plain(offsets_ppm)
        if self._normalised or not among.any():
            return unlike
        shown, image = self._shown.numpy(), self._image.double().numpy()
        # Only an object against a dark background looks alike in every contrast.
        dark, bright = np.quantile(image[shown], [0.1, 0.9])
        if dark > 0.2 * bright:
            return unlike
        for number in among.nonzero()[:, 0].tolist():
            frame = frames[..., number].nan_to_num(0, 0, 0).double().numpy()
            frame = frame if poses is None else move_back(frame, poses[number], self._voxel_size)
            unlike[number] = correlation(image[shown], frame[shown]) < least
        return unlike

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


def _spread(among: Tensor, distances: Tensor) -> list[int]:
    """Choose a few of the frames `among`, from the one that is displaced most to the least."""
    numbers = among.nonzero()[:, 0]
    numbers = numbers[distances[numbers].argsort(descending=True)]
    return numbers[:: 1 + len(numbers) // _FRAMES_TO_CONFIRM].tolist()


def realign(
    frames: Tensor, poses: Tensor, voxel_size: Sequence[float], blank: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Move frames (x, y, z, n) from their `poses` (n, 4, 4) to the reference.

    Also mark the voxels (x, y, z) that left the field of view, or went behind the `blank` ones
    (x, y, z) or (x, y, z, n). Splines are cubic, since linear ones would blur each frame by another
    amount.
    """
    shape = np.array(frames.shape[:3])
    middle, places = (shape - 1) / 2, np.indices(frames.shape[:3], np.float32).reshape(3, -1)
    slides = shape >= MIN_SLICES_FOR_3D
    moved, lost = frames.numpy().copy(order="F"), np.zeros(frames.shape[:3], dtype=bool)
    blanks = (blank_voxels(frames) if blank is None else blank).numpy()
    shared = nearest_known(blanks) if blanks.ndim == 3 and blanks.any() else None
    # Where the frames move against each other, a rim that is partly made up would distort Z.
    rim = 0.5 if bool((poses == poses[0]).all()) else 0.25

    def move(number: int) -> None:
        pose, frame = poses[number], moved[..., number]
        if is_still(pose):
            return
        empty = blanks if blanks.ndim == 3 else blanks[..., number]
        broken = ~np.isfinite(frame) & ~empty
        values = np.where(np.isfinite(frame), frame, 0)
        if empty.any():  # The step down to zero would ring into the tissue.
            values = values[shared or nearest_known(empty)]
        frame[...] = move_back(values, pose, voxel_size, order=3)
        if broken.any():
            frame[move_back(broken * 1.0, pose, voxel_size) > 0] = np.nan
        if empty.any():
            share = move_back(empty * 1.0, pose, voxel_size)
            frame[share > 0.5] = 0
            lost[share > rim] = True
        matrix, offset = in_voxels(pose, frames.shape, voxel_size)
        from_middle = np.abs(matrix @ places + (offset - middle)[:, None])
        lost[(from_middle > shape[:, None] / 2)[slides].any(axis=0).reshape(lost.shape)] = True

    run_tasks(move, range(frames.shape[3]))
    return torch.from_numpy(moved), torch.from_numpy(lost)
