"""`convert`: any series as NIfTI, with a sidecar that makes further flags needless."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cestlearn.core import progress
from cestlearn.core.errors import InputError, about
from cestlearn.core.header import Header
from cestlearn.io.output_folders import CONFIG, Outcome, results_folder
from cestlearn.io.replacing import Scope
from cestlearn.io.scans import SubjectFiles, paths_of
from cestlearn.io.series import read_described
from cestlearn.io.sidecars import unit_in_sidecar, write_sidecar
from cestlearn.io.writers import write_volume
from cestlearn.pipeline.alignment import align
from cestlearn.pipeline.arguments import ScanRequest
from cestlearn.pipeline.levels import SeriesImages, each_repeat, read_levels
from cestlearn.pipeline.scans import one_subject
from cestlearn.preprocessing.normalisation import find_m0_frames
from cestlearn.settings.scans import Output, Reading


def run(request: ScanRequest, output: Output) -> Outcome:
    """Write each B1 level and time point of a scan as NIfTI, with its sidecar."""
    if output.out.name.lower().endswith((".nii", ".nii.gz")):
        raise InputError(f"`out` is {output.out}, but must name a folder, which gets cest.nii.gz.")
    files, reading, table = one_subject(request), request.reading, [["file", "shape", "B1 (µT)"]]
    # The sources' paths are left out, since scanners name folders after patients and dates.
    config = {"reading": reading.model_dump(mode="json")}
    scope = Scope(lambda: paths_of([files.to_dict()]), _series_of)
    with results_folder(output, "convert", config, scope=scope) as folder:
        if row := _write_lone_image(folder, files):
            return Outcome("Converted", [*table, row], output.out / row[0])
        for number, repeat in each_repeat(files, reading).items():
            space, levels, _ = read_levels(repeat, reading, list_m0=False, one_reading=False)
            left_view = None
            if any(len(level.numbers) > 1 for level in levels):
                # No later fit could undo the blur of repeats that were averaged out of line.
                aligned = align(levels, space, reading)
                levels, left_view = list(aligned.levels), aligned.left_view
                for step in aligned.steps:
                    progress.say(f"  {repeat.subject}: {step}")
            for index, level in enumerate(levels, 1):
                name = f"cest_{index}" if len(levels) > 1 else "cest"
                name += f"_repeat_{number}" if number else ""
                table.append(_write_level(folder, name, level, reading, left_view))
    return Outcome("Converted", table, output.out / table[1][0])


def _series_of(name: str) -> str:
    """Name the series that a file belongs to, together with its sidecar and its M0."""
    return "" if name == CONFIG else name.partition(".")[0].removesuffix("_m0")


def _write_lone_image(folder: Path, files: SubjectFiles) -> list[str]:
    """Write a field map or an anatomical image, which has no offsets, and return its row."""
    if len(files.series) > 1 or files.series[0].offsets:
        return []
    array = read_described(files.series[0].images)
    if array.placement is None or np.prod(array.values.shape[3:]) > 1:
        return []
    volume = torch.from_numpy(array.values.astype(np.float32).reshape(array.values.shape[:3]))
    write_volume(folder / "image.nii.gz", volume, array.placement)
    unit = unit_in_sidecar(files.series[0].images) or array.header.value_unit
    header = Header(frequency_mhz=array.header.frequency_mhz, value_unit=unit)
    write_sidecar(folder / "image.json", header, None)
    return ["image.nii.gz", " × ".join(map(str, volume.shape)), ""]


def _write_level(
    folder: Path, name: str, level: SeriesImages, reading: Reading, left_view: torch.Tensor | None
) -> list[str]:
    stack, (images, m0) = level.stack, level.averaged
    if left_view is not None:
        images = images.masked_fill(left_view[..., None], 0)
    named = sorted({*stack.header.m0_frames, *reading.m0_frames})
    with about(stack.source):
        find_m0_frames(stack.offsets_ppm, named)
    write_volume(folder / f"{name}.nii.gz", images, stack.placement)
    m0_file = None if m0 is None else f"{name}_m0.nii.gz"
    if m0 is not None:
        write_volume(folder / str(m0_file), m0, stack.placement)
    header = replace(
        stack.header,
        offsets=tuple(stack.offsets_ppm.tolist()),
        m0_frames=tuple(named),
        b1_ut=level.files.b1_ut,
    )
    write_sidecar(folder / f"{name}.json", header, m0_file)
    b1_ut = f"{header.b1_ut:g}" if header.b1_ut else ""
    return [f"{name}.nii.gz", " × ".join(map(str, images.shape)), b1_ut]
