"""The `cestlearn` command, and the one place where errors become messages."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cestlearn import __version__
from cestlearn.cli import experiments, files, scans
from cestlearn.core.errors import CestlearnError

if TYPE_CHECKING:
    from cestlearn.io.output_folders import Outcome


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A log's encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="cestlearn", description="Lorentzian fitting and learned maps for CEST MRI."
    )
    parser.add_argument("--version", action="version", version=f"cestlearn {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    scans.add_commands(commands.add_parser)
    files.add_commands(commands.add_parser)
    experiments.add_commands(commands.add_parser)
    # Only a parser without subcommands lets options stand between positional arguments.
    if arguments and arguments[0] in commands.choices:
        options = commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    else:
        options = parser.parse_args(arguments or ["--help"])

    try:
        for outcome in options.handler(options):
            _print_outcome(outcome)
    except (CestlearnError, OSError) as error:
        if os.environ.get("CESTLEARN_DEBUG"):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("error: the data do not fit in memory. Crop or split them.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _print_outcome(outcome: "Outcome") -> None:
    for caution in outcome.cautions:
        print(f"caution: {caution}", file=sys.stderr)
    print(f"\n{outcome.title}")
    widths = [max(map(len, column)) for column in zip(*outcome.table, strict=True)]
    for row in outcome.table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if outcome.notes:
        print("", *outcome.notes, sep="\n")
    if outcome.path is not None:
        kind = {".html": "Report", ".gz": "Images"}.get(outcome.path.suffix, "Table")
        print(f"\n{kind}: {outcome.path}")
    sys.stdout.flush()
