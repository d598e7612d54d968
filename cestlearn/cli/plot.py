"""The command `plot`."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cestlearn import plot
from cestlearn.cli.imports import without_garbage_collection

_FIGURES = (
    "maps (the default); region_spectra, which are overlaid; region_values; or one spectrum with "
    "its fit"
)


def add_commands(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    """Add the command. `add_command` takes a name, a summary and the function that runs it."""
    parser = add_command("plot", "draw maps, spectra or region values as PDF, SVG or PNG", _plot)
    parser.set_defaults(save_spectra=None)  # Messages name this option of `fit`.
    add = parser.add_argument
    flag: dict[str, Any] = {"action": "store_true", "default": None}
    off: dict[str, Any] = {"action": "store_false", "default": None}
    pair: dict[str, Any] = {"type": float, "nargs": 2}
    add("folder", type=Path, metavar="DIR", help="a folder of fit, predict or wasabi")
    add("names", nargs="*", metavar="MAP", help="such as amide; default: those of the summary")
    text = "a .pdf, .svg, .png or .tif file; give it again for another format"
    add("--out", type=Path, action="append", required=True, metavar="FILE", help=text)
    add("--overwrite", help="replace the file if it exists", **flag)
    add("--figure", choices=plot.__all__, default="maps", metavar="KIND", help=_FIGURES)
    add("--subjects", nargs="+", metavar="NAME", help="default: all")
    add("--time-point", type=int, metavar="N", help="the only repeat to draw, counted from 0")
    text = "the regions to outline or draw, by name or number; default: all"
    add("--regions", nargs="+", metavar="NAME", help=text)
    text = "regions in place of the folder's own; {subject} stands for each subject's name"
    add("--labels", metavar="FILE", help=text)
    text = "the ends of the colour bar, or of the vertical axis of region_spectra"
    add("--limits", metavar=("LOW", "HIGH"), help=text, **pair)
    add("--titles", nargs="+", metavar="TEXT", help="your own, such as one for each time point")
    add("--no-caption", dest="caption", help="leave out the line that names the subject", **off)
    add("--width-mm", type=float, metavar="MM", help="the figure's width; default: up to 180")
    add("--dpi", type=int, metavar="N", help="the resolution of images; default: 300")

    add = parser.add_argument_group("maps").add_argument
    text = "anatomy to show in grey: m0, or a file, where {subject} stands for each subject's name"
    add("--underlay", metavar="FILE", help=text)
    text = "slices counted from 0, or all; default: the middle of the regions or the mask"
    add("--slice", nargs="+", type=_slice, metavar="N", help=text)
    add("--cmap", metavar="NAME", help="a matplotlib colour map")
    add("--no-outlines", dest="outlines", help="outline no regions", **off)
    add("--within", nargs="+", metavar="NAME", help="draw the maps only within these regions")
    add("--opacity", type=float, metavar="A", help="below 1, the underlay shows through")
    text = "crop to the mask; default: only without an underlay"
    add("--crop", action=argparse.BooleanOptionalAction, help=text)
    add("--radiological", help="put the subject's right on the left", **flag)

    add = parser.add_argument_group("spectra").add_argument
    add("--ppm", metavar=("FROM", "TO"), help="the range of a linear offset axis", **pair)
    text = "for region_spectra: z (the default), mtr_asym, residual, or a pool's name"
    add("--curve", metavar="NAME", help=text)
    text = "for spectrum: a voxel's x, y and z, counted from 0"
    add("--voxel", nargs="+", type=int, metavar="N", help=text)


def _slice(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdigit() else text


def _plot(names: list[str], **keywords: Any) -> Iterable[str]:
    with without_garbage_collection():
        from cestlearn.pipeline.plotting import write_figure

    keywords["names"] = names or None
    paths = write_figure(**{key: value for key, value in keywords.items() if value is not None})
    return ["\n".join(f"Figure: {path}" for path in paths)]
