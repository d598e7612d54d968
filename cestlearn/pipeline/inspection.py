"""`inspect`: what cestlearn understands of a series, and what it still needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel

from cestlearn.core.cautions import cautions_about, collect_cautions
from cestlearn.core.errors import InputError
from cestlearn.core.header import Header
from cestlearn.evaluation.quality import Quality
from cestlearn.io.images import Image
from cestlearn.io.output_folders import REPORT, Outcome, results_folder
from cestlearn.io.scans import SeriesFiles, SubjectFiles
from cestlearn.io.series import read_described, read_stack
from cestlearn.io.sources import source_format
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.physics.presets import PRESETS
from cestlearn.pipeline.arguments import ScanRequest
from cestlearn.pipeline.conventional import correct_scan, normalise_scan
from cestlearn.pipeline.loading import read_scan
from cestlearn.pipeline.pool_choice import suitable_preset
from cestlearn.pipeline.quality import assess
from cestlearn.pipeline.scans import subjects_of
from cestlearn.pipeline.screening import screen_scan
from cestlearn.preprocessing.normalisation import M0_MIN_OFFSET_PPM
from cestlearn.report.inspection import (
    Inspection,
    mean_spectrum,
    spectrum_sketch,
    write_inspection_report,
)
from cestlearn.settings.scans import FitSettings, Output, Reading

_Row = list[str]


def run(request: ScanRequest, output: Output | None) -> Iterator[Outcome]:
    """Describe each subject's scan. With an `output`, also write a report with figures."""
    reading, subjects, found = request.reading, subjects_of(request), []
    for files in subjects:
        with cautions_about(files.subject), collect_cautions() as cautions:
            found.append(_inspect(files, reading))
        found[-1].cautions += [caution.text for caution in cautions]
    if output is not None:
        config: dict[str, Any] = {"subjects": [files.to_dict() for files in subjects]}
        if isinstance(request.source, Path):
            config["table"] = str(request.source)
        config["reading"] = reading.model_dump(mode="json")
        with results_folder(output, "inspect", config) as root:
            write_inspection_report(root / REPORT, found)
    for one in found:
        sketches = [line for spectra in one.spectra for line in spectrum_sketch(spectra)]
        notes = [*sketches, *(f"Missing: {entry}" for entry in one.missing)]
        notes += [] if one.missing else ["Nothing is missing."]
        path = output.out / REPORT if output and one is found[-1] else None
        yield Outcome(one.subject, one.facts, path, notes)


def _inspect(files: SubjectFiles, reading: Reading) -> Inspection:
    """List a scan's facts, and whatever would stop a fit. Only an unreadable image is an error."""
    found = Inspection(files.subject)
    series = [_describe(entry, reading, found) for entry in files.series]
    if None in series:
        return found
    try:
        scan = read_scan(replace(files, series=tuple(filter(None, series))), reading)
        found.facts.append(["mask", f"{scan.grid.n_voxels} voxels"])
        scan = screen_scan(scan, reading)
        levels = normalise_scan(scan, reading)
    except InputError as error:
        found.missing.append(str(error))
        return found
    found.spectra = list(map(mean_spectrum, levels))
    found.quality = assess(scan, levels, reading.m0_frames)
    found.facts += _measurements(found.quality)
    pools = suitable_preset(scan.series[0].header, levels[0].offsets_ppm)
    try:
        correct_scan(scan, levels, FitSettings(pools=pools), PRESETS[pools])
        found.facts.append(["pools of a fit", pools])
    except InputError as error:
        found.missing.append(f"for a fit with the default settings, {error}")
    return found


def _describe(entry: SeriesFiles, reading: Reading, found: Inspection) -> SeriesFiles | None:
    """Add a series' facts. Return it with a choice of repeats, unless it lacks its offsets."""
    array = read_described(entry.images)
    kind = source_format(entry.images)
    found.facts.append(["images", f"{entry.images} ({kind.name if kind else 'in memory'})"])
    try:
        stack = read_stack(entry.images, entry.offsets, reading, array=array)
    except InputError as error:
        shape = array.values.shape
        if array.placement and len(shape) == 4:
            found.facts += [_grid(shape[:3], array), ["frames", str(shape[3])]]
        else:
            found.facts.append(["shape", " × ".join(map(str, shape))])
        found.facts += _acquisition(array.header, entry.b1_ut)
        found.missing.append(str(error))
        return None
    offsets = stack.offsets_ppm
    is_m0 = offsets.abs() >= M0_MIN_OFFSET_PPM
    m0 = {*(is_m0.nonzero()[:, 0] + 1).tolist(), *stack.header.m0_frames, *reading.m0_frames}
    repeats = f", as {stack.n_repeats} repeats of {len(offsets)}" if stack.n_repeats > 1 else ""
    found.facts += [
        _grid(stack.images.shape[:3], array),
        ["frames", f"{stack.images.shape[3]}{repeats}"],
        ["offsets (ppm)", " ".join(f"{round(offset, 2):g}" for offset in offsets.tolist())],
        ["M0 frames", ", ".join(map(str, sorted(m0))) or "none"],
        *([["M0 file", str(entry.m0)]] if entry.m0 else []),
        *_acquisition(stack.header, entry.b1_ut),
    ]
    choice = entry.repeats or reading.repeats
    if stack.n_repeats > 1 and choice is None:
        found.missing.append(
            "a choice among the repeats, of which the first is shown: `repeats='average'`, "
            "`repeats='each'`, or numbers such as `repeats=[1, 2]`."
        )
    return replace(entry, repeats=(1,) if choice in (None, "each") else choice)


def _grid(shape: Sequence[int], array: Image) -> _Row:
    text = " × ".join(map(str, shape))
    if (placement := array.placement) is None or not placement.space_code:
        return ["grid", f"{text}, without a position"]
    sizes = " × ".join(f"{size:.3g}" for size in placement.voxel_size)
    axes = "".join(nibabel.aff2axcodes(placement.affine))
    return ["grid", f"{text}, voxels of {sizes} {placement.unit.replace('unknown', 'mm')}, {axes}"]


def _acquisition(header: Header, b1_ut: float | None) -> Iterator[_Row]:
    mhz = header.frequency_mhz
    yield ["field", f"{mhz / GAMMA_HZ_PER_UT:.2f} T, {mhz:.6g} MHz" if mhz else "not stated"]
    values = (
        ("nominal B1", b1_ut or header.b1_ut, "µT"),
        ("peak B1", header.peak_b1_ut, "µT"),
        ("pulse", header.pulse_s, "s"),
        ("saturation", header.saturation_s, "s"),
        ("recovery", header.recovery_s, "s"),
        ("recovery of M0", header.m0_recovery_s, "s"),
        ("frame time", header.frame_s, "s"),
    )
    yield from ([name, f"{value:.4g} {unit}"] for name, value, unit in values if value is not None)
    for level in header.levels:
        yield ["B1 level", f"{level.b1_ut:g} µT, {len(level.frames)} frames"]


def _measurements(quality: Quality) -> Iterator[_Row]:
    row = quality.row
    yield [
        "noise",
        f"{row.noise:.2%} of M0" if "noise" in quality.maps else "too few offsets to tell",
    ]
    if quality.tracks:
        moved = any(track.has_moved for track in quality.tracks)
        yield ["motion", f"up to {row.motion_voxels:.1f} voxels" if moved else "none found"]
