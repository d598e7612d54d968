"""A subject's series as whole images on one grid, with the repeats that the user chose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.paths import user_path
from cestlearn.core.threads import run_tasks
from cestlearn.io import maps
from cestlearn.io.images import Array
from cestlearn.io.scans import SeriesFiles, SubjectFiles
from cestlearn.io.series import Stack, average_repeats, pick_repeats, read_stack
from cestlearn.io.sidecars import m0_file_of
from cestlearn.io.sources import format_of, sidecar_of, split_source
from cestlearn.io.space import Space
from cestlearn.preprocessing.normalisation import M0_LISTED_PPM, M0_MIN_OFFSET_PPM
from cestlearn.settings.scans import Reading


@dataclass(frozen=True, eq=False)
class SeriesImages:
    """One B1 level's whole images on the subject's grid, with the chosen repeats."""

    files: SeriesFiles
    stack: Stack
    m0: Tensor | None
    m0_per_repeat: int

    @property
    def averaged(self) -> tuple[Tensor, Tensor | None]:
        images = average_repeats(self.stack.images, len(self.stack.offsets_ppm))
        return images, None if self.m0 is None else average_repeats(self.m0, self.m0_per_repeat)


def each_repeat(files: SubjectFiles, reading: Reading) -> list[tuple[int | None, SubjectFiles]]:
    """The subject as it is, or with the choice `each` once for each repeat, by its number."""
    split = [entry for entry in files.series if (entry.repeats or reading.repeats) == "each"]
    counts = {
        read_stack(
            entry.images, entry.offsets, reading.offset_unit, reading.frequency_mhz
        ).n_repeats
        for entry in split
    }
    if len(counts) > 1:
        raise InputError(
            f"the series of '{files.subject}' have {min(counts)} and {max(counts)} repeats, so "
            "they cannot be paired. Choose the repeats by number."
        )

    def only(number: int) -> SubjectFiles:
        series = (replace(e, repeats=(number,)) if e in split else e for e in files.series)
        return replace(files, subject=f"{files.subject}_repeat_{number}", series=tuple(series))

    return [(n, only(n)) for count in counts for n in range(1, count + 1)] or [(None, files)]


def read_levels(
    files: SubjectFiles, reading: Reading, known_ppm: Sequence[float] = (), list_m0: bool = True
) -> tuple[Space, list[SeriesImages], list[str]]:
    """The series by ascending B1, with what their headers add, and what was done to them."""

    def read(entry: SeriesFiles) -> tuple[SeriesFiles, Stack]:
        stack = read_stack(
            entry.images, entry.offsets, reading.offset_unit, reading.frequency_mhz, known_ppm
        )
        as_offsets = [user_path(f) for f in [entry.offsets] if f and f.lower().endswith(".json")]
        sidecars = filter(None, (*as_offsets, sidecar_of(entry.images)))
        m0_file = entry.m0 or next(filter(None, map(m0_file_of, sidecars)), None)
        return replace(entry, b1_ut=entry.b1_ut or stack.header.b1_ut, m0=m0_file), stack

    # Only NIfTI's reader is safe in threads, and it spends its time in zlib.
    is_nifti = all(format_of(split_source(e.images)[0]) == "NIfTI" for e in files.series)
    pairs = run_tasks(read, files.series) if is_nifti else list(map(read, files.series))
    files.check_levels([entry.b1_ut for entry, _ in pairs])
    pairs.sort(key=lambda pair: pair[0].b1_ut or 0)
    entry, stack = pairs[0]
    space, levels, steps = (
        Space(entry.images, tuple(stack.images.shape[:3]), stack.placement),
        [],
        [],
    )
    for entry, stack in pairs:
        n_frames, numbers = (
            len(stack.offsets_ppm),
            stack.repeat_numbers(entry.repeats or reading.repeats),
        )
        if stack.n_repeats > 1:
            listed = ", ".join(str(number + 1) for number in numbers)
            which = f"Average of the repeats {listed}" if len(numbers) > 1 else f"Repeat {listed}"
            steps.append(f"{which}, of {stack.n_repeats}")
        m0, per_repeat = None, 1
        if entry.m0:
            m0, per_repeat = maps.read_m0(entry.m0, space, n_frames, stack.n_repeats)
            m0 = m0 if m0.shape[3] == per_repeat else pick_repeats(m0, per_repeat, numbers)
        images = space.frames(entry.images, Array(stack.images.numpy(), stack.placement))
        stack = replace(
            stack, images=pick_repeats(images, n_frames, numbers), placement=space.placement
        )
        levels.append(
            SeriesImages(entry, with_m0_listed(stack) if list_m0 else stack, m0, per_repeat)
        )
    return space, levels, list(dict.fromkeys(steps))


def with_m0_listed(stack: Stack) -> Stack:
    """The frames that a header names as M0 become M0 by their offset, as in a typed list."""
    offsets = stack.offsets_ppm.clone()
    for number in stack.header.m0_frames:
        if offsets[number - 1].abs() < M0_MIN_OFFSET_PPM:
            offsets[number - 1] = M0_LISTED_PPM
    return replace(stack, offsets_ppm=offsets)
