"""Motion over all of a subject's B1 levels and M0 images."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cestlearn.core.scan import Track
from cestlearn.io.space import Space
from cestlearn.pipeline.levels import SeriesImages
from cestlearn.preprocessing import motion
from cestlearn.preprocessing.normalisation import M0_MIN_OFFSET_PPM
from cestlearn.settings.scans import Reading


def reference_of(level: SeriesImages, skipped: Sequence[int]) -> int:
    """Return the frame, counted from 0, that all others are moved to."""
    offsets_ppm = level.stack.offsets_ppm
    return motion.reference_frame(offsets_ppm, _kept(offsets_ppm, skipped))


def _kept(offsets_ppm: Tensor, skipped: Sequence[int]) -> Tensor:
    return torch.tensor([number not in skipped for number in range(1, len(offsets_ppm) + 1)])


def track_levels(
    levels: Sequence[SeriesImages], space: Space, reading: Reading, skipped: Sequence[int]
) -> list[Track]:
    """Follow the motion through each level's frames, then through its M0 images.

    Normalised images have lost the anatomy that shows motion, and get no tracks.
    """
    first = levels[0].stack
    has_m0 = bool(reading.m0_frames) or bool((first.offsets_ppm.abs() >= M0_MIN_OFFSET_PPM).any())
    by_m0 = reading.normalisation == "auto" and (has_m0 or levels[0].m0 is not None)
    if not ((by_m0 or reading.normalisation == "baseline") and motion.can_track(space.shape)):
        return []
    reference = first.images[..., reference_of(levels[0], skipped)]
    reference = reference.masked_fill(motion.blank_voxels(first.images), torch.nan)
    tracker, tracks = motion.Tracker(reference, space.voxel_size), []
    for level in levels:
        stack = level.stack
        name = f"{level.files.b1_ut:g} µT" if len(levels) > 1 else "frames"
        offsets, used = (
            t.repeat(stack.n_repeats)
            for t in (stack.offsets_ppm, _kept(stack.offsets_ppm, skipped))
        )
        tracks.append(tracker.follow(name, stack.images, offsets, used))
        if level.m0 is not None:
            tracks.append(tracker.follow("M0", level.m0))
    return tracks


def realign_levels(
    levels: Sequence[SeriesImages], tracks: Sequence[Track], space: Space
) -> tuple[list[SeriesImages], Tensor]:
    """Undo the motion. Also return the voxels (x, y, z) that it took out of the field of view."""
    remaining, left_view = iter(tracks), torch.zeros(space.shape, dtype=torch.bool)

    def moved(frames: Tensor) -> Tensor:
        frames, lost = motion.realign(frames, next(remaining), space.voxel_size)
        left_view.logical_or_(lost)
        return frames

    realigned = [
        replace(
            level,
            stack=replace(level.stack, images=moved(level.stack.images)),
            m0=None if level.m0 is None else moved(level.m0),
        )
        for level in levels
    ]
    return realigned, left_view
