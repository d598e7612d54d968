"""From a subject's files to a `Scan`: read, choose repeats, resample, undo motion and mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.errors import about
from cestlearn.core.header import Header
from cestlearn.core.precision import full_precision
from cestlearn.core.scan import Grid, Provenance, Scan, Series
from cestlearn.io import maps
from cestlearn.io.images import Image
from cestlearn.io.label_names import read_label_names
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.series import Stack, average_repeats, read_stack
from cestlearn.io.space import Space
from cestlearn.pipeline.alignment import align
from cestlearn.pipeline.levels import read_levels, with_m0_listed
from cestlearn.pipeline.orientation import check_orientation
from cestlearn.pipeline.screening import without_bad_repeats
from cestlearn.pipeline.user_files import UserFile, read_user_files
from cestlearn.preprocessing.masking import mask_from_signal
from cestlearn.preprocessing.normalisation import counts_as_m0, numbered_frames
from cestlearn.preprocessing.wasabi import map_fields
from cestlearn.settings.scans import Reading

MakeMask = Callable[[Tensor, Tensor], Tensor]


@full_precision()
def read_scan(
    files: SubjectFiles,
    reading: Reading,
    make_mask: MakeMask = mask_from_signal,
    known_ppm: Sequence[float] = (),
    identify: bool = False,
) -> Scan:
    """Read one time point of a subject onto one grid, without motion, and cut it to its mask.

    Without a mask file, `make_mask` gets the lowest B1 level's images and offsets. Offsets among
    `known_ppm` need not look like a whole protocol. With `identify`, the scan gets fingerprints.
    """
    space, as_read, steps = read_levels(
        files, reading, known_ppm, reading.normalisation != "baseline", identify
    )
    acquired = (as_read[0].every_repeat or as_read[0].averaged)[0].shape[3]
    given = read_user_files(files, space, acquired // len(as_read[0].stack.offsets_ppm))
    field_series = _field_series(files, space, reading)
    given += [field_series[0]] if field_series else []
    aligned = align(as_read, space, reading, given, files.time_point is not None)
    levels, left_view = aligned.levels, aligned.left_view
    steps += aligned.steps
    first, whole = levels[0].stack, [level.averaged for level in levels]
    check_orientation(given, whole[0][0], space)
    if files.mask is None:
        with about(first.source):
            grid = Grid(make_mask(whole[0][0], first.offsets_ppm), space.placement)
    else:
        grid = Grid(maps.read_mask(files.mask, space), space.placement)
    if reading.frame_check:
        mended = [without_bad_repeats(level, grid, steps) for level in levels]
        whole = [w if a is b else b.averaged for a, b, w in zip(levels, mended, whole, strict=True)]
    b0_maps = {level.files.b0_map for level in levels}
    how = (reading, first.header.frequency_mhz)
    shifts = {source: maps.read_b0_map(source, space, grid, *how) for source in b0_maps}
    levels_ut = [level.files.b1_ut for level in levels if level.files.b1_ut]
    b1_map = maps.read_b1_map(files.b1_map, space, grid, reading, levels_ut)
    mapping = None
    if field_series:
        file, stack = field_series
        signal = space.placed[file.source, file.kind][grid.mask]
        mapping = Series(stack.source, signal, stack.offsets_ppm, header=stack.header)
    if files.wasabi and mapping:
        header = mapping.header.over(Header(frequency_mhz=first.header.frequency_mhz))
        fields, how_fitted = map_fields(replace(mapping, header=header), grid, reading)
        steps.append(how_fitted)
        steps.append(f"{'B0 and B1' if b1_map is None else 'B0'} mapped from WASABI")
        shifts[None], b1_map = fields.shift_ppm, fields.relative_b1 if b1_map is None else b1_map
    series = tuple(
        Series(
            ", ".join(
                str(s) for s in (level.stack.source, level.files.m0, level.files.b0_map) if s
            ),
            grid.rows_of(images),
            level.stack.offsets_ppm,
            level.files.b1_ut,
            None if m0 is None else grid.rows_of(m0),
            shifts[level.files.b0_map],
            skipped=skipped,
            left_view=None if left_view is None else left_view[grid.mask],
            header=level.stack.header,
        )
        for level, (images, m0), skipped in zip(levels, whole, aligned.skipped, strict=True)
    )
    scan = Scan(
        files.subject,
        grid,
        series,
        levels[0].fingerprints,
        b1_map=b1_map,
        b1_readout_map=maps.read_readout_map(files.b1_readout_map, space, grid, reading),
        labels=maps.read_labels(files.labels, space, grid),
        label_names=read_label_names(files.labels),
        wassr=mapping if files.wassr else None,
        t1_map_s=maps.read_t1_map(files.t1_map, space, grid),
    )
    steps = [*dict.fromkeys(space.steps), *steps]
    for step in steps:
        progress.say(f"  {files.subject}: {step}")
    if files.mask is None:
        steps.append("Mask made from the signal")
    m0_images = _m0_images(*whole[0], first.offsets_ppm, reading.m0_frames, aligned.skipped[0])
    return replace(scan, provenance=Provenance(steps, aligned.tracks, m0_images))


def _m0_images(
    images: Tensor,
    m0: Tensor | None,
    offsets_ppm: Tensor,
    m0_frames: Sequence[int],
    skipped: Sequence[int],
) -> dict[int, Tensor]:
    """Return `Provenance.m0_images`."""
    if m0 is not None:
        return {0: m0.mean(dim=3)}
    kept = ~numbered_frames(offsets_ppm, skipped)
    chosen = (counts_as_m0(offsets_ppm, m0_frames) & kept).nonzero()[:, 0].tolist()
    farthest = int((offsets_ppm.abs() * kept).argmax())
    return {index + 1: images[..., index].clone() for index in chosen or [farthest]}


def _field_series(
    files: SubjectFiles, space: Space, reading: Reading
) -> tuple[UserFile, Stack] | None:
    """Read the WASSR or WASABI series onto the scan's grid, with its repeats averaged."""
    if (images := files.wassr or files.wasabi) is None:
        return None
    option = "wassr_offsets" if files.wassr else "wasabi_offsets"
    stack = read_stack(images, getattr(files, option), reading, option=option)
    if files.wassr:
        stack.check_one_reading()
    averaged = average_repeats(stack.images, len(stack.offsets_ppm))
    frames = space.frames(images, Image(averaged.numpy(), stack.placement), "values")
    return UserFile(images, "values", frames), with_m0_listed(stack)
