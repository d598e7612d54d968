"""From a subject's files to a `Scan`: read, choose repeats, resample, undo motion and mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.cautions import collect_cautions
from cestlearn.core.errors import InputError, about
from cestlearn.core.header import Header
from cestlearn.core.scan import Grid, Provenance, Scan, Series
from cestlearn.core.tensors import content_hash
from cestlearn.io import maps
from cestlearn.io.images import Array
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.series import average_repeats, read_stack
from cestlearn.io.space import Space
from cestlearn.pipeline.alignment import (
    lost_frame_cautions,
    realign_levels,
    reference_of,
    track_levels,
)
from cestlearn.pipeline.levels import read_levels, with_m0_listed
from cestlearn.preprocessing.masking import mask_from_signal
from cestlearn.preprocessing.wasabi import Pulse, fit_wasabi
from cestlearn.settings.scans import Reading

MakeMask = Callable[[Tensor, Tensor], Tensor]


def load_scan(
    files: SubjectFiles,
    reading: Reading,
    make_mask: MakeMask = mask_from_signal,
    known_ppm: Sequence[float] = (),
    skipped: tuple[int, ...] = (),
    identify: bool = False,
) -> Scan:
    """Without a mask file, `make_mask` gets the lowest B1 level's images and offsets.

    Only with `identify` does the scan get its fingerprint.
    """
    with collect_cautions(silent=True) as found:
        space, levels, steps = read_levels(
            files, reading, known_ppm, reading.normalisation != "baseline"
        )
    fingerprint = content_hash([levels[0].stack.images]) if identify else ""
    cautions = [caution.text for caution in found]
    tracks, left_view = track_levels(levels, space, reading, skipped), None
    if any(track.has_moved for track in tracks):
        largest = f"up to {max(float(track.distances.max()) for track in tracks):.1f} voxels"
        if reading.motion_correction:
            levels, left_view = realign_levels(levels, tracks, space)
            number = 1 + reference_of(levels[0], skipped)
            steps.append(f"Motion of {largest} corrected, to frame {number}")
            if files.mask or files.b1_map or files.labels or files.t1_map:
                cautions.append(
                    f"The subject moved by {largest}, and the maps lie on frame {number}. Masks "
                    "and maps that you gave were not moved, so check that they fit that frame."
                )
        else:
            cautions.append(f"The subject moved by {largest}, and motion correction is off.")

    cautions += lost_frame_cautions(tracks)

    first, whole = levels[0].stack, [level.averaged for level in levels]
    if files.mask is None:
        with about(first.source):
            grid = Grid(make_mask(whole[0][0], first.offsets_ppm), space.placement)
    else:
        grid = Grid(maps.read_mask(files.mask, space), space.placement)
    b0_maps = {level.files.b0_map for level in levels}
    shifts = {source: maps.read_b0_map(source, space, grid) for source in b0_maps}
    b1_map = maps.read_b1_map(files.b1_map, space, grid)
    if files.wasabi:
        wasabi = _companion("wasabi", files, space, grid, reading, cautions)
        with about(wasabi.source):
            pulse = wasabi_pulse(
                wasabi.header.over(Header(frequency_mhz=first.header.frequency_mhz)), reading
            )
            fields = fit_wasabi(wasabi.signal, wasabi.offsets_ppm, pulse)
        steps.append(f"B0{' and B1' * (b1_map is None)} mapped from WASABI")
        shifts[None], b1_map = fields.shift_ppm, fields.relative_b1 if b1_map is None else b1_map
    series = tuple(
        Series(
            ", ".join(filter(None, (level.stack.source, level.files.m0, level.files.b0_map))),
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
        fingerprint,
        b1_map=b1_map,
        b1_readout_map=maps.read_b1_map(files.b1_readout_map, space, grid),
        labels=maps.read_labels(files.labels, space, grid),
        wassr=_companion("wassr", files, space, grid, reading, cautions) if files.wassr else None,
        t1_map_s=maps.read_t1_map(files.t1_map, space, grid),
    )
    steps = [*dict.fromkeys(space.steps), *steps]
    for step in steps:
        progress.say(f"  {files.subject}: {step}")
    steps += ["Mask made from the signal"] * (files.mask is None)
    backdrop = whole[0][0][..., int(first.offsets_ppm.abs().argmax())].clone()
    return replace(scan, provenance=Provenance(steps, [*dict.fromkeys(cautions)], tracks, backdrop))


def _companion(
    kind: str,
    files: SubjectFiles,
    space: Space,
    grid: Grid,
    reading: Reading,
    cautions: list[str],
) -> Series:
    """A WASSR or WASABI series in the scan's mask. Its repeats are averaged."""
    images, option = getattr(files, kind), f"{kind}_offsets"
    offsets = getattr(files, option)
    with collect_cautions(silent=True) as found:
        stack = read_stack(
            images, offsets, reading.offset_unit, reading.frequency_mhz, option=option
        )
    cautions += [caution.text for caution in found]
    averaged = average_repeats(stack.images, len(stack.offsets_ppm))
    frames = space.frames(images, Array(averaged.numpy(), stack.placement), "values")
    offsets_ppm = with_m0_listed(stack).offsets_ppm
    return Series(stack.source, frames[grid.mask], offsets_ppm, header=stack.header)


def wasabi_pulse(header: Header, reading: Reading) -> Pulse:
    duration_s = reading.wasabi_pulse_ms / 1000 if reading.wasabi_pulse_ms else header.pulse_s
    b1_ut = reading.wasabi_b1_ut or header.peak_b1_ut or header.b1_ut
    if b1_ut and duration_s and header.frequency_mhz:
        return Pulse(b1_ut, duration_s, header.frequency_mhz)
    values = {
        "wasabi-b1-ut": b1_ut,
        "wasabi-pulse-ms": duration_s,
        "frequency-mhz": header.frequency_mhz,
    }
    missing = [name for name, value in values.items() if not value]
    raise InputError(
        f"WASABI needs values that the files lack. Give --{' and --'.join(missing)} (in "
        f"experiments: data.{' data.'.join(missing).replace('-', '_')})."
    )
