"""The `cestlearn` command, and the one place where errors and cautions become messages."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cestlearn import __version__
from cestlearn.cli import experiments, plot, scans, view
from cestlearn.cli.options import as_option, respell
from cestlearn.cli.plugins import load_plugins
from cestlearn.core.cautions import CestWarning, collect_cautions
from cestlearn.core.errors import CestlearnError, device_errors


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A log's encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    spell: Callable[[str], str] = str
    try:
        load_plugins()
        keywords = _parse(list(sys.argv[1:] if arguments is None else arguments))
        handler = keywords.pop("handler")
        spell = keywords.pop("spell", partial(respell, known=keywords, spell=as_option))
        with device_errors(), collect_cautions(silent=True) as cautions:
            try:
                for outcome in handler(**keywords):
                    _print_cautions(cautions, spell)
                    print(f"\n{spell(str(outcome))}", flush=True)
            finally:  # A command that fails may have kept results, to which they apply.
                _print_cautions(cautions, spell)
    except (CestlearnError, OSError) as error:
        if os.environ.get("CESTLEARN_DEBUG"):
            raise
        print(f"error: {spell(str(error))}", file=sys.stderr)
        return 1
    except MemoryError:
        print("error: the data do not fit in memory. Crop or split them.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _print_cautions(cautions: list[CestWarning], spell: Callable[[str], str]) -> None:
    while cautions:
        print(f"caution: {spell(str(cautions.pop(0)))}", file=sys.stderr)


def _parse(arguments: list[str]) -> dict[str, Any]:
    """Return the command's options as keywords, with the function that runs it as `handler`."""
    parser = argparse.ArgumentParser(
        prog="cestlearn", description="Lorentzian fitting and learned maps for CEST MRI."
    )
    parser.add_argument("--version", action="version", version=f"cestlearn {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, handler: Any, **more: Any) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, **more)
        command.set_defaults(handler=handler)
        return command

    scans.add_commands(add_command)
    view.add_commands(add_command)
    plot.add_commands(add_command)
    experiments.add_commands(add_command)
    # Only a parser without subcommands lets options stand between positional arguments.
    if arguments and arguments[0] in commands.choices:
        return vars(commands.choices[arguments[0]].parse_intermixed_args(arguments[1:]))
    return vars(parser.parse_args(arguments or ["--help"]))
