"""The arguments that name a scan's files and say how to read them, which many commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cestlearn.cli.validation import Validated, validate
from cestlearn.core.errors import InputError
from cestlearn.core.paths import user_path
from cestlearn.io.scans import SeriesFiles, SubjectFiles
from cestlearn.io.sources import split_source, stem_of

if TYPE_CHECKING:
    from cestlearn.pipeline.mapping import Source

_PER_SERIES = ("offsets", "b1_ut", "m0", "b0_map")
_PER_SUBJECT = (
    *("mask", "b1_map", "b1_readout_map", "labels", "t1_map"),
    *("wassr", "wassr_offsets", "wasabi", "wasabi_offsets"),
)
_FORMATS = (
    "An array is a DICOM folder or zip (FOLDER:15 chooses a series), a Bruker scan, a NIfTI or "
    ".npy file, or file.mat:Variable or file.npz:name. With several B1 levels, give --offsets and "
    "--m0 once for all, or once for each."
)


def add_output_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    purpose = "a new or empty folder" if required else "a folder for a report with figures"
    parser.add_argument("--out", required=required, metavar="DIR", help=purpose)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in DIR")


def add_series_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("input", _FORMATS)
    group.add_argument(
        "--offsets",
        action="append",
        metavar="FILE",
        help="one per frame: a list, a Pulseq .seq file or JSON; default: the images' own",
    )
    group.add_argument(
        "--offset-unit",
        type=str.lower,
        metavar="ppm|hz",
        help="default: what the file says, or ppm",
    )
    group.add_argument(
        "--frequency-mhz", type=float, metavar="F", help="the scanner's; default: the header's"
    )
    group.add_argument(
        "--repeats",
        nargs="+",
        metavar="WHICH",
        help="after IMAGES: average, each, or the numbers of the repeats to average",
    )
    return group


def add_level_arguments(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--m0", action="append", metavar="F", help="one M0 image, or one per frame")
    group.add_argument(
        "--m0-frames",
        type=int,
        nargs="+",
        metavar="N",
        help="M0 frames, counted from 1, besides those at 150 ppm or more",
    )
    group.add_argument(
        "--b1-ut", type=float, nargs="+", metavar="B1", help="each series' nominal B1"
    )


def add_pulse_arguments(group: argparse._ArgumentGroup) -> None:
    default = "default: from its .seq file or sidecar"
    group.add_argument("--wasabi-b1-ut", type=float, metavar="B1", help=default)
    group.add_argument("--wasabi-pulse-ms", type=float, metavar="MS", help=default)


def add_scan_arguments(parser: argparse.ArgumentParser, needs_out: bool = True) -> None:
    parser.add_argument("images", nargs="*", metavar="IMAGES", help="one series per B1 level")
    parser.add_argument(
        "--table", type=Path, metavar="CSV", help="a subjects table, instead of IMAGES"
    )
    add_output_arguments(parser, needs_out)
    group = add_series_arguments(parser)
    add_level_arguments(group)
    group.add_argument("--mask", metavar="F", help="default: made from the signal")
    group.add_argument(
        "--normalisation",
        metavar="HOW",
        help="auto (default: by M0), baseline (by ±100 ppm) or none",
    )
    group.add_argument("--no-motion-correction", dest="motion_correction", action="store_false")
    group.add_argument("--b1-map", metavar="F", help="relative B1 of the saturation")
    group.add_argument("--b1-readout-map", metavar="F", help="relative B1 of the readout")
    group.add_argument("--wasabi", metavar="F", help="a WASABI series, to map B0 and B1 from")
    group.add_argument("--wasabi-offsets", metavar="FILE", help="one offset per WASABI frame")
    add_pulse_arguments(group)


def settings_from(schema: type[Validated], options: argparse.Namespace, **flags: str) -> Validated:
    """Fill `schema` from the options of the same names, or of the names in `flags`."""
    given = {name: getattr(options, flags.get(name, name), None) for name in schema.model_fields}
    if isinstance(given.get("repeats"), list):
        given["repeats"] = " ".join(options.repeats)
    values = {name: value for name, value in given.items() if value is not None}
    return validate(
        schema, values, lambda key: key and "--" + flags.get(key, key).replace("_", "-")
    )


def source_from(options: argparse.Namespace) -> "Source":
    if options.table is None:
        if not options.images:
            raise InputError("give IMAGES with --offsets FILE, or a subjects table with --table.")
        return files_from(options)
    if options.images or any(getattr(options, name, None) for name in _PER_SERIES + _PER_SUBJECT):
        raise InputError("with --table, the table names every file. Give it alone, or IMAGES.")
    return user_path(options.table)


def files_from(options: argparse.Namespace) -> SubjectFiles:
    n_series, levels = len(options.images), getattr(options, "b1_ut", None)
    if levels and (len(levels) != n_series or not min(levels) > 0):
        raise InputError(f"--b1-ut needs one positive value for each of the {n_series} series.")
    columns = []
    for name in _PER_SERIES:
        values = getattr(options, name, None) or [None]
        if len(values) not in (1, n_series):
            raise InputError(f"give --{name.replace('_', '-')} once, or once for each series.")
        columns.append(values * (n_series // len(values)))
    series = tuple(SeriesFiles(*row) for row in zip(options.images, *columns, strict=True))
    shared: dict[str, Any] = {name: getattr(options, name, None) for name in _PER_SUBJECT}
    chosen = split_source(options.images[0])[1] or ""
    name = stem_of(options.images[0]) + f"_{chosen}" * chosen[:1].isdecimal()
    return SubjectFiles(name, series, **shared)
