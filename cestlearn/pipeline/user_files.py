"""The masks, labels and maps that come with a scan, and the pose of the subject that each fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError
from cestlearn.core.regridding import Kind
from cestlearn.io.drawn_on import FrameName, read_drawn_on
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.sources import Source, short_name
from cestlearn.io.space import Space
from cestlearn.pipeline.tracking import Motion, Run
from cestlearn.preprocessing.motion import STILL_VOXELS, realign
from cestlearn.preprocessing.placing import CLEARLY_WORSE, PLAUSIBLE, Anatomy, move_file
from cestlearn.preprocessing.poses import is_still

SAME_POSE_VOXELS = 0.5
"""A mask of whole voxels fits poses that are this close equally well."""
_MAX_PLACES = 32
_MAX_FRAMES = 32
_DOUBTFUL_VOXELS = 0.75
_DOUBTFUL_Z = 0.005


@dataclass(frozen=True, eq=False)
class UserFile:
    """A mask, label map, field map or field mapping series on the scan's grid."""

    source: Source
    kind: Kind
    images: Tensor
    """(x, y, z, n), where only a series has several."""
    repeat: int | None = None
    """The repeat that it was made for, counted from 0, or None if it serves all."""
    drawn_on: FrameName | None = None
    """The frame that its sidecar names."""


@dataclass(frozen=True, eq=False)
class Place:
    """A pose in which the subject lay, with the first frame that shows it."""

    pose: Tensor
    name: str
    usual: bool = False
    """Whether people draw on that frame: the first, an M0 image, or the one at 3.5 ppm."""
    number: int | None = None
    """What `mask_frame` calls the frame, if it is one of the lowest B1 level's."""
    assumed: bool = False
    """Whether a file fits a distant place as well, so that this one is only the likelier."""


def read_user_files(files: SubjectFiles, space: Space, n_repeats: int) -> list[UserFile]:
    """Read a subject's labels, mask and maps, in that order. The first two may be per repeat."""
    found = []
    drawn: list[tuple[Source | None, Kind]] = [(files.labels, "labels"), (files.mask, "mask")]
    for source, kind in drawn:
        if source is None:
            continue
        volumes = space.volumes(source, kind, n_repeats).split(1, dim=3)
        frames = read_drawn_on(source, len(volumes))
        # One image that is only copied for each repeat cannot follow a subject that moves.
        if len(set(frames)) == 1 and all(torch.equal(one, volumes[0]) for one in volumes[1:]):
            found.append(UserFile(source, kind, volumes[0], None, frames[0]))
        else:
            found += [UserFile(source, kind, one, n, frames[n]) for n, one in enumerate(volumes)]
    maps = [files.t1_map, *(s.b0_map for s in files.series), files.b1_map, files.b1_readout_map]
    for source in dict.fromkeys(filter(None, maps)):
        found.append(UserFile(source, "values", space.volumes(source, "values")))
    return found


def place_of(runs: Sequence[Run], motion: Motion, index: int, frame: int) -> Place:
    """Return the place of a frame, counted from 0, of the run `index`."""
    run = runs[index]
    name = FrameName(frame, run.repeat, run.level, run.offsets_ppm is None)
    counts = run.level == 0 and run.offsets_ppm is not None
    number = run.repeat * run.frames.shape[3] + frame + 1 if counts else None
    usual = frame in (0, run.reference) or bool(run.is_m0[frame])
    return Place(
        motion.courses[index].poses[frame], name.text(any(r.repeat for r in runs)), usual, number
    )


def named_place(runs: Sequence[Run], motion: Motion, name: FrameName) -> Place | None:
    """Return the place of a frame, or None if the runs have no such frame."""
    for index, run in enumerate(runs):
        same = name[1:] == (run.repeat, run.level, run.offsets_ppm is None)
        if same and 0 <= name.frame < run.frames.shape[3]:
            return place_of(runs, motion, index, name.frame)
    return None


def places_of(
    runs: Sequence[Run], motion: Motion, likely: Sequence[int], unlikely: Sequence[int]
) -> list[Place]:
    """List the distinct poses of some runs, starting with the first `likely` one's first frame."""
    every = [
        replace(place, usual=place.usual and index in likely)
        for index in (*likely, *unlikely)
        for frame in runs[index].kept.nonzero()[:, 0].tolist()
        for place in [place_of(runs, motion, index, frame)]
    ]
    every.sort(key=lambda place: not place.usual)
    poses, radius = torch.stack([place.pose for place in every]), STILL_VOXELS
    while True:
        found, left = list[Place](), torch.ones(len(every), dtype=torch.bool)
        while left.any() and len(found) <= _MAX_PLACES:
            found.append(every[int(left.nonzero()[0])])
            left &= motion.apart(poses, found[-1].pose) > radius
        if len(found) <= _MAX_PLACES:
            return found
        radius *= 1.3


def frames_in_line(runs: Sequence[Run], motion: Motion, voxel_size: Sequence[float]) -> Tensor:
    """Return some frames (x, y, z, n) from all over the lowest B1 level, without their motion."""
    series = [i for i, run in enumerate(runs) if run.level == 0 and run.offsets_ppm is not None]
    series = list(dict.fromkeys([motion.base, *series[:: 1 + len(series) // 5]]))

    def some(index: int) -> Tensor:
        run, course = runs[index], motion.courses[index]
        usable = (run.kept & ~course.track.lost).nonzero()[:, 0]
        spread = torch.linspace(0, len(usable) - 1, _MAX_FRAMES // len(series)).long()
        frames = torch.cat([usable[spread], torch.tensor([run.reference])]).unique()
        empty = run.blank if run.empty.ndim == 3 else run.empty[..., frames]
        return realign(run.frames[..., frames], course.poses[frames], voxel_size, empty)[0]

    return torch.cat([some(index) for index in series], dim=3)


class Placer:
    """Finds the pose that each of a user's files fits."""

    def __init__(self, frames: Tensor, motion: Motion, voxel_size: Sequence[float]):
        self._frames, self._motion, self._voxel_size = frames, motion, voxel_size
        self._anatomy = Anatomy(frames, voxel_size)

    def place(
        self, files: Sequence[UserFile], places: Sequence[Place], usual: Tensor | None = None
    ) -> Iterator[Place]:
        """Yield each file's place. Files share one, unless their contents clearly say otherwise.

        Among places that fit alike, the earliest counts, since masks and maps usually come from
        the first frame or from a scan before it. `usual` is the pose of most time points, if the
        scan has those and most of them share one.
        """
        poses = torch.stack([place.pose for place in places])
        reach = float(self._motion.apart(poses).max())
        misfits = [
            self._anatomy.misfits(file.images.mean(dim=3), file.kind, poses, reach)
            for file in files
        ]
        together = torch.stack(misfits).sum(dim=0)
        common = _earliest_fit(together, places)
        apart = self._motion.apart(poses, poses[common])
        alike = (together < together.min() + PLAUSIBLE) & (apart > _DOUBTFUL_VOXELS)
        rivals = [place for place, ok in zip(places, alike, strict=True) if ok and place.usual]
        chosen = replace(places[common], assumed=bool(rivals))
        for file, own in zip(files, misfits, strict=True):
            if own[common] > CLEARLY_WORSE:
                yield places[_earliest_fit(own, places)]
                continue
            if file.kind == "labels":
                self._check_labels(file, chosen, rivals, usual)
            yield chosen

    def _check_labels(
        self, file: UserFile, chosen: Place, rivals: Sequence[Place], usual: Tensor | None
    ) -> None:
        """Refuse labels that fit another pose as well, in which a region has another spectrum.

        They pass in the `usual` pose, in which the maps of all time points lie without labels too.
        """
        for rival in rivals:
            distance = float(self._motion.apart(rival.pose[None], chosen.pose))
            if self._regions_differ(file, chosen, rival):
                options = [f"`mask_frame={p.number}`" for p in (chosen, rival) if p.number]
                doubt = (
                    f"{file.source}: the subject moved by {distance:.1f} voxels between "
                    f"{chosen.name} and {rival.name}, and the labels do not show on which they "
                    "were drawn."
                )
                if usual is not None and rival.number and self._is_at(chosen, usual):
                    caution(
                        f"{doubt} They are taken to fit the maps, which lie as most time points "
                        f"do. If you drew them on {rival.name}, use {options[-1]}."
                    )
                    return
                raise InputError(
                    f"{doubt} Name that frame, counting from 1 through all repeats, as in "
                    f"{' or '.join(options) or '`mask_frame=1`'}."
                )

    def _is_at(self, place: Place, pose: Tensor) -> bool:
        return bool(self._motion.apart(place.pose[None], pose) < SAME_POSE_VOXELS)

    def _regions_differ(self, file: UserFile, *places: Place) -> bool:
        brightness = self._frames.nan_to_num(0, 0, 0).median(dim=3).values
        shown = brightness > 0.3 * brightness[brightness > brightness.mean() / 2].median()
        signals = self._frames[shown].nan_to_num(0, 0, 0)
        brightest = signals[:, signals.mean(dim=0).argmax(), None]
        labels = [
            move_file(file.images[..., 0], "labels", place.pose, self._voxel_size)[shown].round()
            for place in places
        ]
        for number in labels[0][labels[0] > 0].unique():
            first, second = (one == number for one in labels)
            if min(first.sum(), second.sum()) < 2:
                continue
            z = [signals[one] / brightest[one].mean() for one in (first, second)]
            scaled = signals[first] / brightest[first].clamp_min(1e-30)
            rough = 1.5 * (scaled - scaled.median(dim=0).values).abs().median()
            noise = rough * (first ^ second).sum().sqrt() / first.sum()
            if (z[0].mean(dim=0) - z[1].mean(dim=0)).abs().max() > _DOUBTFUL_Z + 3 * noise:
                return True
        return False


def _earliest_fit(misfits: Tensor, places: Sequence[Place]) -> int:
    """Return the first usual place that fits about as well as the best, or else the best."""
    usual = torch.tensor([place.usual for place in places])
    fitting = (usual & (misfits < misfits.min() + PLAUSIBLE)).nonzero()
    return int(fitting[0] if len(fitting) else misfits.argmin())


def put_on_scan(
    files: Sequence[UserFile], poses: Sequence[Tensor], space: Space, repeats: Sequence[int]
) -> None:
    """Move each file from its pose, so that `space` serves it in line with the frames.

    Of the files of several `repeats`, the voxels count on which they agree.
    """
    for file, pose in zip(files, poses, strict=True):
        if file.repeat is not None and file.repeat not in repeats:
            continue
        moved = [move_file(one, file.kind, pose, space.voxel_size) for one in file.images.unbind(3)]
        images = torch.stack(moved, dim=3)
        if file.repeat is not None and file.repeat != repeats[0]:
            earlier = space.placed[file.source, file.kind]
            agree = images > 0 if file.kind == "mask" else images == earlier
            images = earlier.where(agree, 0)
        space.placed[file.source, file.kind] = images


def described(files: Sequence[UserFile], places: Sequence[Place], target: Place) -> Iterator[str]:
    """Yield a line for the log about each file that is moved, or whose place is a guess."""
    for file, place in zip(files, places, strict=True):
        name = short_name(file.source)
        name += "" if file.repeat is None else f" of repeat {file.repeat + 1}"
        if place.assumed:
            yield f"Took {name} to fit {place.name}, as its contents do not show which it fits"
        if not is_still(place.pose @ target.pose.inverse()):
            yield f"Moved {name} from {place.name}, which it fits, to {target.name}"
