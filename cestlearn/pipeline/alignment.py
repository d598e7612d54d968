"""Bring a subject's frames, repeats and M0 images into one pose: the one that its masks fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError, listed
from cestlearn.core.scan import Track
from cestlearn.io.drawn_on import LIE_ON, FrameName
from cestlearn.io.space import Space
from cestlearn.pipeline import user_files
from cestlearn.pipeline.levels import SeriesImages
from cestlearn.pipeline.tracking import Motion, Run, runs_of, track_runs
from cestlearn.pipeline.user_files import Place, UserFile
from cestlearn.preprocessing.motion import can_track, realign
from cestlearn.preprocessing.normalised_motion import sudden_relief
from cestlearn.preprocessing.poses import STILL, is_still, pose_of, steps_of
from cestlearn.settings.scans import FitReading, Reading

_MAX_SHARE_LEFT_OUT = 0.1


@dataclass(frozen=True, eq=False)
class Aligned:
    """A subject's B1 levels without motion, and what was done to get them."""

    levels: Sequence[SeriesImages]
    skipped: Sequence[tuple[int, ...]]
    """The frames of each level, counted from 1, that the user left out or that are spoilt."""
    tracks: Sequence[Track] = ()
    left_view: Tensor | None = None
    """The voxels (x, y, z) that motion took out of the field of view."""
    steps: list[str] = field(default_factory=list)


def align(
    levels: Sequence[SeriesImages],
    space: Space,
    reading: Reading,
    files: Sequence[UserFile] = (),
    time_point: bool = False,
) -> Aligned:
    """Measure a subject's motion and undo it. Afterwards, `space` serves the `files` in that pose.

    A `time_point` gets the pose that all time points share, unless it has a mask of its own.
    """
    skipped, numbers = tuple(getattr(reading, "skip_frames", ())), levels[0].numbers
    aligned = Aligned(levels, [skipped] * len(levels))
    files = [file for file in files if file.repeat is None or file.repeat in numbers]
    poses = [STILL] * len(files)
    if can_track(space.shape):
        # A file that serves all repeats may have been made on one that is not chosen.
        every = any(file.repeat is None or file.drawn_on for file in files)
        every |= time_point and not files
        runs = runs_of(levels, reading.m0_frames, skipped, every)
        motion = track_runs(runs, space.voxel_size, time_point and every)
        aligned = replace(aligned, tracks=_tracks(levels, runs, motion, STILL))
        if reading.motion_correction:
            _check_repeats_overlap(runs, motion, levels)
            _check_normalised_in_one_pose(runs, motion, levels)
            aligned = _without_spoilt_frames(aligned, runs, motion, reading)
        if motion.has_moved and reading.motion_correction:
            target, places = _places(files, runs, motion, space, reading, time_point)
            aligned = _moved_to(target, aligned, runs, motion, space)
            poses = [place.pose @ target.pose.inverse() for place in places]
            aligned.steps.extend(user_files.described(files, places, target))
        elif any(track.has_moved for track in aligned.tracks):
            largest = _largest(aligned.tracks)
            caution(f"The subject moved by {largest}, and motion correction is off.")
    user_files.put_on_scan(files, poses, space, numbers)
    return aligned


def _places(
    files: Sequence[UserFile],
    runs: Sequence[Run],
    motion: Motion,
    space: Space,
    reading: Reading,
    time_point: bool,
) -> tuple[Place, list[Place]]:
    """Return the place that the frames are moved to, and the one that each file fits."""
    reference = user_files.place_of(runs, motion, motion.base, runs[motion.base].reference)
    named = None
    if number := reading.mask_frame:
        repeat_number, frame = divmod(number - 1, runs[0].frames.shape[3])
        if not (named := user_files.named_place(runs, motion, FrameName(frame, repeat_number))):
            raise InputError(f"`mask_frame` is {number}, but the scan has no such frame.")
    found, placer = dict[UserFile, Place](), None
    for file in files:
        if named and file.repeat is None:
            found[file] = named
        elif file.drawn_on and (place := user_files.named_place(runs, motion, file.drawn_on)):
            found[file] = place
    for repeat in dict.fromkeys(file.repeat for file in files if file not in found):
        group = [file for file in files if file.repeat == repeat and file not in found]
        among = [n for n, run in enumerate(runs) if repeat in (None, run.repeat)]
        among.sort(key=lambda n: n != motion.base)
        likely = [n for n in among if runs[n].chosen or time_point]
        places = user_files.places_of(runs, motion, likely, [n for n in among if n not in likely])
        own = user_files.place_of(runs, motion, likely[0], runs[likely[0]].reference)
        apart = motion.apart(torch.stack([place.pose for place in places]), own.pose)
        if apart.max() < user_files.SAME_POSE_VOXELS:
            found |= dict.fromkeys(group, own)
        else:
            placer = placer or user_files.Placer(
                user_files.frames_in_line(runs, motion, space.voxel_size), motion, space.voxel_size
            )
            usual = own.pose if time_point and _most_lie_at(own, likely, motion) else None
            found |= zip(group, placer.place(group, places, usual), strict=True)
    leader = min(files, key=lambda file: file.repeat is None, default=None)
    return found[leader] if leader else named or reference, [found[file] for file in files]


def _most_lie_at(place: Place, among: Sequence[int], motion: Motion) -> bool:
    """Say whether most of the runs `among` stay at `place` from start to end."""
    farthest = [motion.apart(motion.courses[index].poses, place.pose).max() for index in among]
    return 2 * sum(bool(one < user_files.SAME_POSE_VOXELS) for one in farthest) > len(among)


def _moved_to(
    target: Place, aligned: Aligned, runs: Sequence[Run], motion: Motion, space: Space
) -> Aligned:
    """Resample the chosen runs, once, into the pose of `target`."""
    left_view = torch.zeros(space.shape, dtype=torch.bool)
    back, touched = target.pose.inverse(), False

    def moved(indices: Sequence[int]) -> Tensor:
        nonlocal touched
        parts = []
        for index in indices:
            run, poses = runs[index], motion.courses[index].poses @ back
            touched |= not all(map(is_still, poses))
            frames, lost = realign(run.frames, poses, space.voxel_size, run.empty)
            left_view.logical_or_(lost)
            parts.append(frames)
        return torch.cat(parts, dim=3) if len(parts) > 1 else parts[0]

    levels = []
    for number, level in enumerate(aligned.levels):
        frames, m0 = (_chosen(runs, number, is_m0) for is_m0 in (False, True))
        stack = replace(level.stack, images=moved(frames))
        levels.append(replace(level, stack=stack, m0=moved(m0) if m0 else None))
    tracks = [replace(t, has_moved=touched) for t in _tracks(levels, runs, motion, target.pose)]
    if not touched:
        step = f"{LIE_ON} {target.name}"
        return replace(aligned, tracks=tracks, steps=[*aligned.steps, step])
    step = f"Motion of {_largest(tracks)} corrected, to {target.name}"
    return Aligned(levels, aligned.skipped, tracks, left_view, [*aligned.steps, step])


def _chosen(runs: Sequence[Run], level: int, is_m0: bool) -> list[int]:
    """List the runs that hold a level's chosen frames, or its M0 images."""
    return [
        index
        for index, run in enumerate(runs)
        if run.chosen and run.level == level and (run.offsets_ppm is None) == is_m0
    ]


def _tracks(
    levels: Sequence[SeriesImages], runs: Sequence[Run], motion: Motion, origin: Tensor
) -> list[Track]:
    """Join the chosen repeats to a track for each level and its M0, against the pose `origin`."""
    tracks = []
    for number, level in enumerate(levels):
        name = f"{level.files.b1_ut:g} µT" if len(levels) > 1 else "frames"
        for is_m0 in (False, True):
            if parts := [motion.courses[index].track for index in _chosen(runs, number, is_m0)]:
                steps = steps_of(pose_of(torch.cat([p.steps for p in parts])) @ origin.inverse())
                measured = torch.cat([part.measured for part in parts])
                lost = torch.cat([part.lost for part in parts])
                moved = any(part.has_moved for part in parts)
                called = "M0" if is_m0 else name
                tracks.append(Track(called, steps, motion.length(steps), measured, lost, moved))
    return tracks


def _largest(tracks: Sequence[Track]) -> str:
    return f"up to {max(float(track.distances.max()) for track in tracks):.1f} voxels"


def _check_repeats_overlap(
    runs: Sequence[Run], motion: Motion, levels: Sequence[SeriesImages]
) -> None:
    """Refuse to combine images that show different objects, or one that cannot be followed."""
    chosen = [index for index, run in enumerate(runs) if run.chosen]
    apart = [runs[index] for index in chosen if not motion.courses[index].overlaps]
    if 0 < len(apart) < len(chosen):
        raise InputError(
            f"{levels[apart[0].level].stack.source}: in repeat {apart[0].repeat + 1}, the object "
            "lies elsewhere than in the subject's other images, and cannot be registered to them. "
            "Fit them apart, as with `repeats='each'`."
        )


def _check_normalised_in_one_pose(
    runs: Sequence[Run], motion: Motion, levels: Sequence[SeriesImages]
) -> None:
    """Refuse Z-spectra whose subject moved before they were divided by M0."""
    for run, course in zip(runs, motion.courses, strict=True):
        still = bool((course.poses == course.poses[0]).all())
        if not (run.chosen and run.normalised and still) or run.offsets_ppm is None:
            continue
        if found := sudden_relief(run.frames, run.offsets_ppm, run.kept & ~run.is_m0, run.blank):
            raise InputError(
                f"{levels[run.level].stack.source}: the subject seems to have moved between the "
                f"frames {found[0]} and {found[1]}, where edges of the anatomy appear in Z or "
                "vanish. That cannot be undone after the division by M0, so give the images as "
                "they were acquired, with M0. `motion_correction=False` takes them as they are."
            )


def _without_spoilt_frames(
    aligned: Aligned, runs: Sequence[Run], motion: Motion, reading: Reading
) -> Aligned:
    """Leave out a few frames that do not show the subject in any pose, and refuse more."""
    skipped, steps = list(aligned.skipped), []
    for run, course in zip(runs, motion.courses, strict=True):
        lost = course.track.lost
        if not (run.chosen and lost.any()):
            continue
        source = aligned.levels[run.level].stack.source
        numbers = (lost.nonzero()[:, 0] + 1).tolist()
        frames = f"frame{'s' if len(numbers) > 1 else ''} {listed(list(map(str, numbers)))}"
        loses_m0 = run.is_m0.any() and not (run.is_m0 & run.kept & ~lost).any()
        few = lost.float().mean() <= _MAX_SHARE_LEFT_OUT and run.offsets_ppm is not None
        if loses_m0 or not few or not isinstance(reading, FitReading):
            raise InputError(
                f"{source}: {'the M0 image' if run.offsets_ppm is None else frames} cannot be "
                f"registered to frame {runs[motion.base].reference + 1}, as the images do not look "
                "alike. Check that they are of one subject and in one orientation. A fit can do "
                "without frames (`skip_frames`), and `motion_correction=False` takes all as is."
            )
        skipped[run.level] = tuple(sorted({*skipped[run.level], *numbers}))
        steps.append(f"Left out {frames}, which could not be registered to the others")
    return replace(aligned, skipped=skipped, steps=steps)
