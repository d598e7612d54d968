"""The commands for scans as they come off the scanner: `inspect`, `convert` and `wasabi`."""

import argparse
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from cestlearn.cli import inputs
from cestlearn.cli.imports import without_garbage_collection
from cestlearn.cli.inputs import files_from, settings_from, source_from
from cestlearn.settings.scans import Output, Reading

if TYPE_CHECKING:
    from cestlearn.io.output_folders import Outcome


def add_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    summary = "show what is understood of a scan, and what is missing"
    inspect = add_parser("inspect", help=summary, description=summary)
    inputs.add_scan_arguments(inspect, needs_out=False)
    inspect.set_defaults(handler=_inspect)

    summary = "write a scan as NIfTI, with a JSON sidecar that has its offsets"
    convert = add_parser("convert", help=summary, description=summary)
    convert.add_argument("images", nargs="+", metavar="IMAGES", help="one series per B1 level")
    inputs.add_output_arguments(convert)
    inputs.add_level_arguments(inputs.add_series_arguments(convert))
    convert.set_defaults(handler=_convert)

    summary = "map B0 and B1 from a WASABI series"
    wasabi = add_parser("wasabi", help=summary, description=summary)
    wasabi.add_argument("images", nargs=1, metavar="IMAGES", help="the WASABI series")
    inputs.add_output_arguments(wasabi)
    group = inputs.add_series_arguments(wasabi)
    group.add_argument("--mask", metavar="F", help="default: the bright voxels")
    inputs.add_pulse_arguments(group)
    wasabi.set_defaults(handler=_wasabi)


def _inspect(options: argparse.Namespace) -> Iterator["Outcome"]:
    reading, source = settings_from(Reading, options), source_from(options)
    output = settings_from(Output, options) if options.out else None
    with without_garbage_collection():
        from cestlearn.pipeline import inspection

    yield from inspection.run(source, reading, output)


def _convert(options: argparse.Namespace) -> Iterator["Outcome"]:
    reading, output = settings_from(Reading, options), settings_from(Output, options)
    files = files_from(options)
    with without_garbage_collection():
        from cestlearn.pipeline import convert

    yield convert.run(files, reading, output)


def _wasabi(options: argparse.Namespace) -> Iterator["Outcome"]:
    reading, output = settings_from(Reading, options), settings_from(Output, options)
    files = files_from(options)
    with without_garbage_collection():
        from cestlearn.pipeline import wasabi

    yield wasabi.run(files, reading, output)
