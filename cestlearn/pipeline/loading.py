"""From a subject's files to a `Scan`: read, choose repeats, resample, undo motion and mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.cautions import (
    caution,
)
from cestlearn.core.errors import InputError, about, listed
from cestlearn.core.header import Header
from cestlearn.core.scan import Grid, Provenance, Scan, Series
from cestlearn.io import maps
from cestlearn.io.images import Image
from cestlearn.io.label_names import read_label_names
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.series import average_repeats, read_stack
from cestlearn.io.space import Space
from cestlearn.pipeline.alignment import (
    realign_levels,
    reference_of,
    track_levels,
)
from cestlearn.pipeline.levels import read_levels, with_m0_listed
from cestlearn.preprocessing.masking import mask_from_signal
from cestlearn.preprocessing.normalisation import M0_MIN_OFFSET_PPM
from cestlearn.preprocessing.wasabi import Pulse, fit_wasabi
from cestlearn.settings.scans import Reading

MakeMask = Callable[[Tensor, Tensor], Tensor]


def read_scan(
    files: SubjectFiles,
    reading: Reading,
    make_mask: MakeMask = mask_from_signal,
    known_ppm: Sequence[float] = (),
    identify: bool = False,
    follow_motion: bool = True,
) -> Scan:
    """Read one time point of a subject onto one grid, without motion, and cut it to its mask.

    Without a mask file, `make_mask` gets the lowest B1 level's images and offsets. Offsets among
    `known_ppm` need not look like a whole protocol. With `identify`, the scan gets fingerprints.
    """
    skipped = getattr(reading, "skip_frames", ())
    space, levels, steps = read_levels(
        files, reading, known_ppm, reading.normalisation != "baseline", identify
    )
    tracks = track_levels(levels, space, reading, skipped) if follow_motion else []
    left_view = None
    if any(track.has_moved for track in tracks):
        largest = f"up to {max(float(track.distances.max()) for track in tracks):.1f} voxels"
        if reading.motion_correction:
            levels, left_view = realign_levels(levels, tracks, space)
            number = 1 + reference_of(levels[0], skipped)
            steps.append(f"Motion of {largest} corrected, to frame {number}")
            if files.mask or files.b1_map or files.labels or files.t1_map:
                caution(
                    f"The subject moved by {largest}, and the maps lie on frame {number}. Masks "
                    "and maps that you gave were not moved, so check that they fit that frame."
                )
        else:
            caution(f"The subject moved by {largest}, and motion correction is off.")

    if n_lost := sum(int(track.lost.sum()) for track in tracks):
        caution(
            f"{n_lost} bright frames or M0 images could not be registered to the frame nearest 3.5 "
            "ppm, so their motion is unknown. Look at all of these for artefacts."
        )

    first, whole = levels[0].stack, [level.averaged for level in levels]
    if files.mask is None:
        with about(first.source):
            grid = Grid(make_mask(whole[0][0], first.offsets_ppm), space.placement)
    else:
        grid = Grid(maps.read_mask(files.mask, space), space.placement)
    b0_maps = {level.files.b0_map for level in levels}
    how = (reading, first.header.frequency_mhz)
    shifts = {source: maps.read_b0_map(source, space, grid, *how) for source in b0_maps}
    levels_ut = [level.files.b1_ut for level in levels if level.files.b1_ut]
    b1_map = maps.read_b1_map(files.b1_map, space, grid, reading, levels_ut)
    if files.wasabi:
        wasabi = _field_series("wasabi", files, space, grid, reading)
        with about(wasabi.source):
            pulse = wasabi_pulse(
                wasabi.header.over(Header(frequency_mhz=first.header.frequency_mhz)), reading
            )
            fields = fit_wasabi(wasabi.signal, wasabi.offsets_ppm, pulse)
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
        for level, (images, m0) in zip(levels, whole, strict=True)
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
        wassr=_field_series("wassr", files, space, grid, reading) if files.wassr else None,
        t1_map_s=maps.read_t1_map(files.t1_map, space, grid),
    )
    steps = [*dict.fromkeys(space.steps), *steps]
    for step in steps:
        progress.say(f"  {files.subject}: {step}")
    if files.mask is None:
        steps.append("Mask made from the signal")
    backdrop = _m0_image(*whole[0], first.offsets_ppm, reading.m0_frames, skipped)
    return replace(scan, provenance=Provenance(steps, tracks, backdrop))


def _m0_image(
    images: Tensor,
    m0: Tensor | None,
    offsets_ppm: Tensor,
    m0_frames: Sequence[int],
    skipped: Sequence[int],
) -> Tensor:
    """Return the mean M0 (x, y, z) or, if the scan has none, the frame farthest from water."""
    if m0 is not None:
        return m0.mean(dim=3)
    chosen = [
        index
        for index, offset in enumerate(offsets_ppm.abs().tolist())
        if (offset >= M0_MIN_OFFSET_PPM or index + 1 in m0_frames) and index + 1 not in skipped
    ]
    return images[..., chosen or [int(offsets_ppm.abs().argmax())]].mean(dim=3)


def _field_series(
    kind: str,
    files: SubjectFiles,
    space: Space,
    grid: Grid,
    reading: Reading,
) -> Series:
    """Read a WASSR or WASABI series into the scan's mask, with its repeats averaged."""
    images, option = getattr(files, kind), f"{kind}_offsets"
    offsets = getattr(files, option)
    stack = read_stack(images, offsets, reading, option=option)
    averaged = average_repeats(stack.images, len(stack.offsets_ppm))
    frames = space.frames(images, Image(averaged.numpy(), stack.placement), "values")
    offsets_ppm = with_m0_listed(stack).offsets_ppm
    return Series(stack.source, frames[grid.mask], offsets_ppm, header=stack.header)


def wasabi_pulse(header: Header, reading: Reading) -> Pulse:
    """Return the WASABI pulse, from the user's settings or else from the series' header."""
    duration_s = reading.wasabi_pulse_ms / 1000 if reading.wasabi_pulse_ms else header.pulse_s
    b1_ut = reading.wasabi_b1_ut or header.peak_b1_ut or header.b1_ut
    if b1_ut and duration_s and header.frequency_mhz:
        return Pulse(b1_ut, duration_s, header.frequency_mhz)
    values = {
        "`wasabi_b1_ut`": b1_ut,
        "`wasabi_pulse_ms`": duration_s,
        "`frequency_mhz`": header.frequency_mhz,
    }
    missing = [name for name, value in values.items() if not value]
    raise InputError(f"WASABI needs values that the files lack. Give {listed(missing)}.")
