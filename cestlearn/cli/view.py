"""The command `view`."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cestlearn.cli.imports import without_garbage_collection
from cestlearn.core.errors import listed


def add_commands(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    """Add the command. `add_command` takes a name, a summary and the function that runs it."""
    summary = "look at maps and spectra in a browser, and draw regions"
    add = add_command("view", summary, _view).add_argument
    add("results", type=Path, metavar="DIR", help="a folder of results, or one that holds several")
    text = "an anatomical image to show in place of M0; {subject} stands for each subject's name"
    add("--underlay", metavar="FILE", help=text)
    text = "the folder to save regions in; default: DIR/drawn_regions"
    add("--out", type=Path, metavar="FOLDER", help=text)
    add("--port", type=int, metavar="N", help="the port on this computer; default: any free one")
    add("--no-browser", dest="browser", action="store_false", default=None, help="open no browser")


def _view(**keywords: Any) -> Iterator[str]:
    with without_garbage_collection():
        from cestlearn.pipeline.view import view

        viewer = view(**keywords)
    with viewer:
        yield f"The viewer is at {viewer.url}\nPress Ctrl+C here to stop it."
        warned_of: list[str] = []
        while True:
            try:
                viewer.wait()
                return
            except KeyboardInterrupt:
                unsaved = viewer.workspace.unsaved
            if unsaved in ([], warned_of):
                return
            warned_of = unsaved
            yield (
                f"The regions of {listed(unsaved)} are not saved. Save them in the browser, or "
                "press Ctrl+C again to stop without them."
            )
