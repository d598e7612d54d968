"""The command `plot`: read a folder of maps, draw one of the public figures, and write it."""

import inspect
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cestlearn import plot
from cestlearn.core import progress
from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError, OutputError, listed, suggest
from cestlearn.core.paths import user_path
from cestlearn.core.study_columns import split_repeat
from cestlearn.io.label_names import read_label_names
from cestlearn.io.maps import read_labels
from cestlearn.io.output_folders import MANIFEST, read_config, read_manifest
from cestlearn.io.sources import as_source
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.pipeline.stored_maps import load_maps, scan_folders
from cestlearn.plot.anatomy import for_subject, space_of
from cestlearn.plot.figures import PRINT_DPI

_FORMATS = (".pdf", ".svg", ".png", ".tif", ".tiff")
_DPIS, _MOST_PIXELS = (100, 1200), 2e8


def write_figure(
    folder: Path,
    out: Sequence[Path],
    figure: str = "maps",
    overwrite: bool = False,
    subjects: Sequence[str] = (),
    labels: str | None = None,
    dpi: int = PRINT_DPI,
    **options: Any,
) -> list[Path]:
    """Draw the `figure` of `cestlearn.plot` with its `options`, and return the files written."""
    paths = list(dict.fromkeys(map(user_path, out)))
    _check_files(paths, overwrite, dpi)
    draw, options = getattr(plot, figure), _arguments(figure, options)
    maps = _subjects_in(user_path(folder), subjects)
    if figure == "spectrum" and len(maps) > 1:
        raise InputError(
            "this figure shows the spectrum of one subject. Choose one with `subjects`, such as "
            f"{maps[0].subject}."
        )
    if labels:
        maps = [_with_labels(one, labels) for one in maps]
    drawn = draw(maps, **options)
    if drawn.get_size_inches().prod() * dpi**2 > _MOST_PIXELS:
        raise InputError("the figure is too large for one file. Draw fewer maps, or lower `dpi`.")
    if count := sum(len(one.cautions) for one in maps):
        caution(f"These maps have {count} caution{'s' if count > 1 else ''}. Read their report.")
    for path in paths:
        # An earlier file is replaced only once the new one is complete.
        drawn.savefig(content := io.BytesIO(), format=path.suffix[1:].lower(), dpi=dpi)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())
    return paths


def _check_files(paths: Sequence[Path], overwrite: bool, dpi: int) -> None:
    if not _DPIS[0] <= dpi <= _DPIS[1]:
        raise InputError(f"`dpi` is {dpi}. Give a number from {_DPIS[0]} to {_DPIS[1]}.")
    for path in paths:
        if path.suffix.lower() not in _FORMATS or path.is_dir():
            raise InputError(f"{path}: name a file that ends in .pdf, .svg, .png or .tif.")
        if path.exists() and not overwrite:
            raise OutputError(f"{path} exists. Choose another name, or add `overwrite=True`.")


def _arguments(figure: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the command's options as arguments, and refuse those that the figure would ignore."""
    options, taken = dict(given), inspect.signature(getattr(plot, figure)).parameters
    if figure == "maps" and not options.pop("outlines", True):
        if "regions" in options:
            raise InputError("give either `regions` or `outlines=False`, and not both.")
        options["regions"] = False
    if figure == "spectrum" and "regions" in options:
        options["region"] = options.pop("regions")
    if options.get("slice") == ["all"]:
        options["slice"] = "all"
    if unused := [name for name in options if name not in taken]:
        spelt = ["`" + n + ("=False`" if given[n] is False else "`") for n in unused]
        words = listed([word.replace("`names`", "a map's name") for word in spelt])
        raise InputError(f"the figure {figure} has no use for {words}. Choose another `figure`.")
    return options


def _subjects_in(folder: Path, wanted: Sequence[str]) -> list[Maps | MapsOverTime]:
    """Read the `wanted` subjects of a folder, or else all in the order of their table."""
    command = read_manifest(folder)["command"] if (folder / MANIFEST).is_file() else None
    # `load_maps` refuses the folder of any other command.
    folders = scan_folders(folder) if command in ("fit", "predict") else {}
    if len(folders) < 2:
        maps = load_maps(folder)
        known: dict[str, list[Path]] = {maps.subject: []}
    else:
        known = {entry["subject"]: [] for entry in read_config(folder).get("subjects", ())}
        for name, path in folders.items():
            known.setdefault(name if name in known else split_repeat(name)[0], []).append(path)
        known = {name: paths for name, paths in known.items() if paths}
    choices = {name: [path] for name, path in folders.items() if len(folders) > 1} | known
    for name in wanted:
        if name not in choices:
            raise InputError(f"{folder} has no subject '{name}'. {suggest(name, choices)}")
    if len(folders) < 2:
        return [maps]
    names = list(dict.fromkeys(wanted or known))
    shown = progress.each(names, "Reading", "subject") if len(names) > 1 else names
    each = {name: [load_maps(path).time_points[0] for path in choices[name]] for name in shown}
    return [MapsOverTime(name, tuple(points), points[0].config) for name, points in each.items()]


def _with_labels(maps: Maps | MapsOverTime, labels: str) -> MapsOverTime:
    """Return maps with the regions of a file, which may have one image for each time point."""
    source, points = for_subject(labels, split_repeat(maps.subject)[0], "labels"), []
    names, count = read_label_names(source), len(maps.time_points)
    volumes = space_of(maps.time_points[0]).volumes(source, "labels", count)
    for number, point in enumerate(maps.time_points):
        volume = as_source(volumes[..., number % volumes.shape[3]], "labels")
        numbers = read_labels(volume, space_of(point), point.grid)
        assert numbers is not None
        points.append(point.with_labels(numbers, names))
    return MapsOverTime(maps.subject, tuple(points), maps.config)
