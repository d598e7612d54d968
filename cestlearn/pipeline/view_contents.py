"""Find what the viewer can show: in any folder of results, or in maps that are held in memory."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid
from cestlearn.core.study_columns import split_repeat
from cestlearn.evaluation.scan_maps import STATUS
from cestlearn.io.arrays import read_array
from cestlearn.io.drawn_on import frame_beside, frame_in_log
from cestlearn.io.images import Image
from cestlearn.io.label_names import read_label_names
from cestlearn.io.output_folders import MANIFEST, read_config, read_manifest
from cestlearn.io.pool_files import model_of_scan
from cestlearn.io.sidecars import read_sidecar
from cestlearn.io.sources import parsing
from cestlearn.pipeline.map_folders import CORRECTED, DIFFERENCE, FITTED, LABELS, SPECTRA_OFFSETS
from cestlearn.pipeline.maps import Maps
from cestlearn.report.viewer.contents import M0, Subject, TimePoint

_ENDING = ".nii.gz"
_MAX_DEPTH = 3
_MAPS_IN_MEMORY, _SERIES_IN_MEMORY = 256, 6
_OFFSET_FILES = {CORRECTED: SPECTRA_OFFSETS, FITTED: SPECTRA_OFFSETS, DIFFERENCE: "ld_offsets.txt"}
_SERIES = re.compile(r"cest(_\d+)?(_repeat_\d+)?|wassr")


def subjects_in(folder: Path) -> list[Subject]:
    """Return the subjects of every run in a folder. It may also be one subject's part of a run."""
    if not folder.is_dir():
        problem = (
            "is a file. Name the folder that holds it" if folder.exists() else "does not exist"
        )
        raise InputError(f"{folder} {problem}.")
    runs = list(_runs_within(folder, _MAX_DEPTH))
    runs = runs or [run for run in folder.parents[:_MAX_DEPTH] if (run / MANIFEST).is_file()][:1]
    if not runs:
        raise InputError(
            f"{folder} holds no finished results, as it has no {MANIFEST}. Name a folder that "
            "cestlearn has written, such as that of `cestlearn fit`."
        )
    files = _Files(folder)
    subjects = [subject for run in runs for subject in _subjects_of_run(run, files)]
    if not subjects:
        raise InputError(f"the results in {folder} have no images. Open their report instead.")
    return subjects


def _runs_within(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / MANIFEST).is_file():
        yield folder
    elif depth and os.access(folder, os.R_OK | os.X_OK):
        for inner in sorted(folder.glob("[!.]*/"), key=lambda path: _natural(path.name)):
            if not inner.is_symlink():
                yield from _runs_within(inner, depth - 1)


def _natural(name: str) -> list[Any]:
    """Sort rat_2 before rat_10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


class _Files:
    """Reads the files of one folder, and keeps the images that were used last."""

    def __init__(self, folder: Path):
        self.folder = folder
        self._maps = lru_cache(_MAPS_IN_MEMORY)(read_array)
        self._series = lru_cache(_SERIES_IN_MEMORY)(read_array)

    def holds(self, path: Path) -> bool:
        """Tell whether a file exists and, after any links, lies within the folder."""
        return path.is_file() and path.resolve().is_relative_to(self.folder)

    def reader(self, path: Path, is_series: bool = False) -> Callable[[], Image]:
        """Return a function that reads an image, unless that has changed since now."""
        stamp = path.stat().st_mtime_ns

        def read() -> Image:
            if path.stat().st_mtime_ns != stamp:  # Old and new maps must not mix.
                raise InputError(f"{path} has changed since this page was opened. Reload the page.")
            return (self._series if is_series else self._maps)(str(path))

        return read

    def offsets_ppm(self, path: Path) -> NDArray[np.float64] | None:
        """Return the offsets of a series, or None for a map."""
        name = path.name.removesuffix(_ENDING)
        if name not in _OFFSET_FILES and not _SERIES.fullmatch(name):
            return None
        simulated = "wassr_offsets.txt" if name == "wassr" else f"offsets{name[4:]}.txt"
        if self.holds(text := path.with_name(_OFFSET_FILES.get(name, simulated))):
            with parsing(text, "a list of offsets"):
                return np.loadtxt(text, ndmin=1)
        sidecar = path.with_name(f"{name}.json")
        offsets = read_sidecar(sidecar).offsets if self.holds(sidecar) else ()
        return np.array(offsets) if offsets else None


def _subjects_of_run(run: Path, files: _Files) -> Iterator[Subject]:
    """Sort the images that a run's manifest lists by subject and time point."""
    manifest, config = read_manifest(run), read_config(run)
    named = [entry["subject"] for entry in config.get("subjects", ())]
    scans: dict[str, dict[str, Path]] = {}
    for file in manifest["files"]:
        if file.endswith(_ENDING) and files.holds(run / file):
            # A training run has maps/<subject>/<model>/<map>. Elsewhere the subject comes first.
            parts = file.removesuffix(_ENDING).split("/")
            parts = parts[1:] if parts[0] == "maps" and len(parts) > 3 else parts
            scan = parts.pop(0) if len(parts) > 1 else next(iter(named), run.name)
            scans.setdefault(scan, {})["/".join(parts)] = run / file

    def time_point(scan: str) -> TimePoint:
        paths, whole = scans[scan], split_repeat(scan)[0]
        labels = paths.pop(LABELS, None) or paths.pop("labels", None)
        offsets = {n: o for n, path in paths.items() if (o := files.offsets_ppm(path)) is not None}
        cautions = manifest.get("cautions", ())
        return TimePoint(
            scan,
            {name: files.reader(path, name in offsets) for name, path in paths.items()},
            offsets,
            [name for name in offsets if name == CORRECTED or name.startswith("cest")],
            FITTED if FITTED in offsets else None,
            model_of_scan(config, scan),
            files.reader(labels) if labels else None,
            read_label_names(labels),
            [entry["text"] for entry in cautions if entry["subject"] in (scan, whole, None)],
            frame_beside(paths[STATUS]) if STATUS in paths else None,
        )

    subjects: dict[str, list[TimePoint]] = {}
    for scan in sorted(scans, key=_natural):
        whole = split_repeat(scan)[0]
        if (point := time_point(scan)).readers:
            subjects.setdefault(whole if whole in named else scan, []).append(point)
    place = run.relative_to(files.folder) if run.is_relative_to(files.folder) else Path()
    return (Subject(name, points, place) for name, points in subjects.items())


def subjects_of_maps(all_maps: Sequence[Any]) -> list[Subject]:
    """Return a subject for each result of `fit_scan`, `predict_scan` or `load_maps`."""
    for maps in all_maps:
        if not isinstance(getattr(maps, "time_points", [None])[0], Maps):
            raise InputError(
                f"the viewer cannot show a {type(maps).__name__}. Give a folder of results, or "
                "what `fit_scan`, `predict_scan` or `load_maps` returns."
            )
    names = [maps.subject for maps in all_maps]
    if not names or len(set(names)) < len(names):
        raise InputError("give one or more maps, each with a `subject` of its own.")
    return [Subject(maps.subject, list(map(_in_memory, maps.time_points))) for maps in all_maps]


def _in_memory(maps: Maps) -> TimePoint:
    grid: Grid = maps.grid

    def reader(make: Callable[[], Any]) -> Callable[[], Image]:
        return cache(lambda: Image(make().numpy(), grid.placement))

    readers = {name: reader(partial(maps.volume, name)) for name in (*maps.by_name, STATUS)}
    offsets = {}
    if (m0 := maps.m0) is not None:
        readers[M0] = reader(lambda: m0)
    if maps.corrected:
        readers[CORRECTED] = reader(partial(grid.to_volume, maps.corrected.z))
        offsets[CORRECTED] = maps.corrected.offsets_ppm.numpy()
    measured = list(offsets)
    if maps.corrected and maps.model_spectra is not None:
        readers[FITTED] = reader(partial(grid.to_volume, maps.model_spectra))
        offsets[FITTED] = offsets[CORRECTED]
    return TimePoint(
        maps.subject,
        readers,
        offsets,
        measured,
        FITTED if FITTED in offsets else None,
        model=maps.pools,
        labels=None if maps.labels is None else reader(partial(grid.to_volume, maps.labels, 0)),
        label_names=maps.label_names,
        cautions=[caution.text for caution in maps.cautions],
        lies_on=frame_beside(maps.source) if maps.source else frame_in_log(maps.steps),
    )
