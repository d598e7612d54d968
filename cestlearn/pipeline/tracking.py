"""Where a subject lay in each frame of all its B1 levels, repeats and M0 images.

Frames are tracked within their repeat, and the repeats are then linked by their mean images. A
repeat in which nothing moved thus gets a single pose, or is not touched at all.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import scipy
import torch
from torch import Tensor

from cestlearn.core.scan import Track
from cestlearn.core.tensors import content_hash
from cestlearn.pipeline.levels import SeriesImages
from cestlearn.preprocessing import motion
from cestlearn.preprocessing.linking import Anchor
from cestlearn.preprocessing.masking import smooth_spectra
from cestlearn.preprocessing.normalisation import counts_as_m0, numbered_frames
from cestlearn.preprocessing.poses import STILL, pose_of, soft, steps_of


@dataclass(frozen=True, eq=False)
class Run:
    """One repeat of one B1 level: its frames, or its M0 images."""

    level: int
    repeat: int
    frames: Tensor
    offsets_ppm: Tensor | None
    """None for M0 images."""
    kept: Tensor
    is_m0: Tensor
    normalised: bool
    chosen: bool
    """Whether the maps are made from it."""

    @cached_property
    def blank(self) -> Tensor:
        """The voxels (x, y, z) without an object: masked ones, or noise divided by noise."""
        blank = motion.blank_voxels(self.frames)
        if self.normalised and self.offsets_ppm is not None and blank.float().mean() < 0.05:
            smooth = smooth_spectra(self.frames, self.offsets_ppm).float().numpy()
            blank |= torch.from_numpy(scipy.ndimage.uniform_filter(smooth, 3) < 0.5)
        return blank

    @cached_property
    def empty(self) -> Tensor:
        """The voxels without an object: (x, y, z, n) if the outline moves, or else `blank`."""
        if not self.normalised or self.offsets_ppm is None:
            return self.blank
        empty = self.blank[..., None] | ~(self.frames.abs() > 0)
        bright = empty[..., self.kept & (self.offsets_ppm.abs() > 2)]
        changes = (bright != empty[..., self.reference, None]).sum(dim=(0, 1, 2))
        return empty if (changes > 0.02 * (~self.blank).sum()).any() else self.blank

    def to_track(self) -> Tensor:
        """Return the frames as registration is to see them: with the outline, if it moves."""
        return self.frames if self.empty.ndim == 3 else soft(self.frames.masked_fill(self.empty, 0))

    @property
    def reference(self) -> int:
        """The frame, counted from 0, that the others are tracked against."""
        return (
            0 if self.offsets_ppm is None else motion.reference_frame(self.offsets_ppm, self.kept)
        )


@dataclass(frozen=True, eq=False)
class Course:
    """The motion of a run, against the reference frame of the subject's base run."""

    track: Track
    """What was measured, which includes the noise of a still subject's estimates."""
    poses: Tensor
    """What is to be undone: (n, 4, 4)."""
    overlaps: bool = True
    """False if the object lies elsewhere than in the base run, and could not be registered."""


@dataclass(frozen=True, eq=False)
class Motion:
    """The course of each of a subject's runs."""

    courses: Sequence[Course]
    base: int
    """The run that lies most like the others."""
    length: Callable[[Tensor], Tensor]
    """How far steps (n, 6) displace the object, in voxels."""

    @property
    def has_moved(self) -> bool:
        """Whether any run has motion to undo."""
        return any(course.track.has_moved for course in self.courses)

    def apart(self, poses: Tensor, other: Tensor = STILL) -> Tensor:
        """Return how many voxels each of `poses` (n, 4, 4) lies from the `other` pose."""
        return self.length(steps_of(poses @ other.inverse()))


def runs_of(
    levels: Sequence[SeriesImages],
    m0_frames: Sequence[int],
    skipped: Sequence[int],
    every_repeat: bool,
) -> list[Run]:
    """Split the levels into runs: those of the chosen repeats, or of `every_repeat`."""
    normalised = _is_normalised(levels[0], m0_frames)

    def split(index: int, level: SeriesImages) -> Iterator[Run]:
        offsets = level.stack.offsets_ppm
        images, m0 = level.every_repeat or (level.stack.images, level.m0)
        kept, is_m0 = ~numbered_frames(offsets, skipped), counts_as_m0(offsets, m0_frames)
        repeats = images.split(len(offsets), dim=3)
        numbers = range(len(repeats)) if every_repeat else level.numbers
        for n in numbers:
            yield Run(index, n, repeats[n], offsets, kept, is_m0, normalised, n in level.numbers)
        parts = [] if m0 is None else list(m0.split(level.m0_per_repeat, dim=3))
        for n in numbers if len(parts) > 1 else numbers[: len(parts)]:
            part, chosen = (parts[n], n in level.numbers) if len(parts) > 1 else (parts[0], True)
            every = torch.ones(part.shape[3], dtype=torch.bool)
            yield Run(index, n, part, None, every, every, normalised, chosen)

    return [run for index, level in enumerate(levels) for run in split(index, level)]


def _is_normalised(level: SeriesImages, m0_frames: Sequence[int]) -> bool:
    """Tell whether the images are Z already: they have no M0, or one without any anatomy."""
    offsets = level.stack.offsets_ppm.abs()
    images, m0 = level.every_repeat or (level.stack.images, level.m0)
    is_m0 = counts_as_m0(offsets, m0_frames)
    if m0 is None:
        m0 = images[..., (is_m0 if is_m0.any() else offsets == offsets.max()).nonzero()[:, 0]]
    for image in (m0.mean(dim=3), m0[..., 0], m0[..., -1]):
        values = image[::2, ::2][image[::2, ::2] > 0]
        if len(values) and ((values / values.median() - 1).abs() < 1e-3).float().mean() > 0.9:
            return True
    # Raw frames without M0 are on the scanner's scale.
    return level.m0 is None and not is_m0.any() and bool(m0[m0 > 0].median() < 1.5)


_last: dict[str, Motion] = {}
"""The last motion of a scan with time points, which each of them needs again."""


def track_runs(runs: Sequence[Run], voxel_size: Sequence[float], time_points: bool) -> Motion:
    """Measure the motion of all runs. With `time_points`, it is the same whichever is chosen."""
    if not time_points:
        return _track(runs, voxel_size, [run.chosen for run in runs])
    contents = (
        part for run in runs for part in (run.frames.permute(3, 2, 1, 0), run.offsets_ppm, run.kept)
    )
    key = content_hash(contents, [*voxel_size, *((r.level, r.repeat, r.normalised) for r in runs)])
    if (found := _last.get(key)) is None:
        found = _track(runs, voxel_size, [True] * len(runs))
        _last.clear()
        _last[key] = found
    return found


def _track(runs: Sequence[Run], voxel_size: Sequence[float], wanted: Sequence[bool]) -> Motion:
    groups, tracks, images, lengths = _groups(runs), dict[int, Track](), [], []
    for group in groups:
        first = runs[group[0]]
        reference = first.to_track()[..., first.reference]
        if first.empty.ndim == 3:
            reference = reference.masked_fill(first.blank, torch.nan)
        tracker = motion.Tracker(reference, voxel_size, first.normalised)
        lengths.append(tracker.length)
        for index in group:
            run = runs[index]
            tracks[index] = tracker.follow("", run.to_track(), run.offsets_ppm, run.kept)
        if len(groups) > 1:
            alike = tracker.bright_frames(first.frames, first.offsets_ppm) & first.kept
            if tracks[group[0]].has_moved:
                alike &= tracks[group[0]].distances < motion.STILL_VOXELS
            alike[first.reference] = True
            mean = first.frames[..., alike].nan_to_num(0, 0, 0).mean(dim=3)
            empty = first.blank if first.empty.ndim == 3 else first.empty[..., first.reference]
            images.append(mean.masked_fill(empty, torch.nan))
    among = [n for n, group in enumerate(groups) if wanted[group[0]]] or [0]
    base, links = _link(images, among, voxel_size, lengths[among[0]])
    courses = {}
    for group, (link, overlaps) in zip(groups, links, strict=True):
        moved = any(tracks[index].has_moved for index in group)
        for index in group:
            measured = pose_of(tracks[index].steps) @ link
            track = replace(
                tracks[index], steps=steps_of(measured), has_moved=moved or link is not STILL
            )
            courses[index] = Course(
                track, measured if moved else link.expand_as(measured), overlaps
            )
    return Motion([courses[index] for index in range(len(runs))], groups[base][0], lengths[base])


def _groups(runs: Sequence[Run]) -> list[list[int]]:
    """Gather the runs that share a reference frame: raw ones of one repeat and with one mask."""
    groups: list[list[int]] = []
    for index, run in enumerate(runs):
        for group in groups:
            first = runs[group[0]]
            if run.offsets_ppm is None:
                joins = any(
                    (runs[n].level, runs[n].repeat) == (run.level, run.repeat) for n in group
                )
            else:
                joins = first.repeat == run.repeat and not run.normalised
                joins = joins and (first.blank != run.blank).float().mean().item() < 0.002
            if joins:
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _link(
    images: Sequence[Tensor],
    among: Sequence[int],
    voxel_size: Sequence[float],
    length: Callable[[Tensor], Tensor],
) -> tuple[int, list[tuple[Tensor, bool]]]:
    """Choose the most central image `among`. Return it, and each image's pose and overlap."""
    if not images:
        return 0, [(STILL, True)]

    def links_to(base: int) -> list[tuple[Tensor, bool]]:
        anchor = Anchor(images[base], voxel_size)
        poses = [STILL if one is images[base] else anchor.locate(one) for one in images]
        return list(zip(poses, map(anchor.overlaps, images, poses), strict=True))

    links = links_to(among[0])
    steps = steps_of(torch.stack([links[n][0] for n in among]))
    totals = length(steps[:, None] - steps).sum(dim=1)
    base = among[int((totals < totals.min() + motion.STILL_VOXELS).nonzero()[0])]
    return base, links if base == among[0] else links_to(base)
