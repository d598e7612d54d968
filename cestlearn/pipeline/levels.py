"""A subject's series as whole images on one grid, with the repeats that the user chose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from cestlearn.core.cautions import collect_cautions
from cestlearn.core.errors import InputError, listed
from cestlearn.core.header import M0_LISTED_PPM
from cestlearn.core.tensors import content_hash
from cestlearn.core.threads import run_tasks
from cestlearn.io import maps
from cestlearn.io.images import Image
from cestlearn.io.scans import SeriesFiles, SubjectFiles
from cestlearn.io.series import Stack, average_repeats, pick_repeats, read_stack
from cestlearn.io.sidecars import m0_named_by_sidecars
from cestlearn.io.sources import is_thread_safe
from cestlearn.io.space import Space
from cestlearn.preprocessing.normalisation import M0_MIN_OFFSET_PPM
from cestlearn.settings.scans import Reading


@dataclass(frozen=True, eq=False)
class SeriesImages:
    """One B1 level's whole images on the subject's grid, with the chosen repeats."""

    files: SeriesFiles
    stack: Stack
    m0: Tensor | None
    m0_per_repeat: int
    fingerprints: frozenset[str]
    """Hashes of the chosen repeats and of all of them, if the scan is to be recognised later."""
    numbers: tuple[int, ...] = (0,)
    """The chosen repeats, counted from 0."""
    every_repeat: tuple[Tensor, Tensor | None] | None = None
    """The frames and the M0 images (x, y, z, n) before the repeats were chosen."""

    @property
    def averaged(self) -> tuple[Tensor, Tensor | None]:
        """The frames and the M0 images (x, y, z, n), each averaged over the repeats."""
        images = average_repeats(self.stack.images, len(self.stack.offsets_ppm))
        return images, None if self.m0 is None else average_repeats(self.m0, self.m0_per_repeat)


def each_repeat(files: SubjectFiles, reading: Reading) -> dict[int | None, SubjectFiles]:
    """Return the files of each time point by its number, or under None the subject as it is."""
    split = [entry for entry in files.series if (entry.repeats or reading.repeats) == "each"]
    with collect_cautions(silent=True):  # Each time point raises them again, as its own.
        counts = {read_stack(entry.images, entry.offsets, reading).n_repeats for entry in split}
    if len(counts) > 1:
        raise InputError(
            f"the series of '{files.subject}' have {min(counts)} and {max(counts)} repeats, so "
            "they cannot be paired. Choose the repeats by number."
        )

    def only(number: int) -> SubjectFiles:
        series = (replace(e, repeats=(number,)) if e in split else e for e in files.series)
        name = f"{files.subject}_repeat_{number}"
        return replace(files, subject=name, series=tuple(series), time_point=number)

    return {n: only(n) for count in counts for n in range(1, count + 1)} or {None: files}


def read_levels(
    files: SubjectFiles,
    reading: Reading,
    known_ppm: Sequence[float] = (),
    list_m0: bool = True,
    identify: bool = False,
    one_reading: bool = True,
) -> tuple[Space, list[SeriesImages], list[str]]:
    """Read the series by ascending B1. Return their grid, the series, and the steps taken.

    With `one_reading`, a sequence file for another frequency needs the user's word on how it ran.
    """

    def read(entry: SeriesFiles) -> list[tuple[SeriesFiles, Stack]]:
        stack = read_stack(entry.images, entry.offsets, reading, known_ppm, b1_ut=entry.b1_ut)
        if one_reading:
            stack.check_one_reading()
        m0_file = entry.m0 or m0_named_by_sidecars(entry.images, entry.offsets)
        return [
            (replace(entry, b1_ut=entry.b1_ut or level.header.b1_ut, m0=m0_file), level)
            for level in stack.by_level(entry.b1_ut)
        ]

    in_threads = all(is_thread_safe(entry.images) for entry in files.series)
    by_file = run_tasks(read, files.series) if in_threads else list(map(read, files.series))
    pairs = [pair for of_file in by_file for pair in of_file]
    files.check_levels([entry.b1_ut for entry, _ in pairs])
    pairs.sort(key=lambda pair: pair[0].b1_ut or 0)
    entry, stack = pairs[0]
    space = Space(entry.images, tuple(stack.images.shape[:3]), stack.placement)
    levels, steps = list[SeriesImages](), []
    if len(pairs) > len(by_file):
        levels_ut = listed([f"{entry.b1_ut:g}" for entry, _ in pairs])
        steps.append(f"The sequence file's B1 levels of {levels_ut} µT, as separate series")
    for entry, stack in pairs:
        n_frames = len(stack.offsets_ppm)
        numbers = stack.repeat_numbers(entry.repeats or reading.repeats)
        if stack.n_repeats > 1:
            chosen = ", ".join(str(number + 1) for number in numbers)
            which = f"Average of the repeats {chosen}" if len(numbers) > 1 else f"Repeat {chosen}"
            steps.append(f"{which}, of {stack.n_repeats}")
        m0, every_m0, per_repeat = None, None, 1
        if entry.m0:
            m0, per_repeat = maps.read_m0(entry.m0, space, n_frames, stack.n_repeats)
            every_m0 = m0
            m0 = m0 if m0.shape[3] == per_repeat else pick_repeats(m0, per_repeat, numbers)
        images = space.frames(entry.images, Image(stack.images.numpy(), stack.placement))
        stack = replace(
            stack, images=pick_repeats(images, n_frames, numbers), placement=space.placement
        )
        chosen_and_all = [stack.images, images] if images.shape[3] > n_frames else [stack.images]
        hashes = frozenset(content_hash([one]) for one in chosen_and_all if identify and not levels)
        stack = with_m0_listed(stack) if list_m0 else stack
        levels.append(
            SeriesImages(entry, stack, m0, per_repeat, hashes, tuple(numbers), (images, every_m0))
        )
    return space, levels, list(dict.fromkeys(steps))


def with_m0_listed(stack: Stack) -> Stack:
    """List the frames that a header names as M0 at M0's offset, as a typed list would."""
    offsets = stack.offsets_ppm.clone()
    for number in stack.header.m0_frames:
        if offsets[number - 1].abs() < M0_MIN_OFFSET_PPM:
            offsets[number - 1] = M0_LISTED_PPM
    return replace(stack, offsets_ppm=offsets)
