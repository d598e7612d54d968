"""The pictures in reports, and the process that draws them for a command.

Importing matplotlib and drawing take as long as the fit of a volume, and threads cannot share that
work. A second process does the import while the command imports torch, and draws while it writes.
"""

import base64
import os
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from cestlearn.core.processes import process_pool
from cestlearn.plot.drawing import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Picture = Callable[[], str]
"""It returns a PNG in base64, and waits for that if another process draws it."""

DRAWING_MODULES = ("frames", "grid", "regions", "study")
_painters: dict[int, Executor] = {}
"""By the process that has started them, as a table's forked workers must draw for themselves."""


def embed(figure: "Figure | Drawing") -> Picture:
    """Turn a figure into a picture for `Section.images`."""
    if isinstance(figure, Drawing) and (pool := _painters.get(os.getpid())):
        with suppress(BrokenExecutor):
            future = pool.submit(_in_base64, figure)
            # If that process was killed or has failed, this one draws, and shows any error.
            return lambda: _in_base64(figure) if future.exception() else future.result()
    text = _in_base64(figure)
    return lambda: text


@contextmanager
def painter() -> Iterator[None]:
    """Let a second process draw within the block. Enter it before torch is imported."""
    with process_pool(1, may_fork=True) as pool:
        pool.submit(_get_ready)
        _painters[os.getpid()] = pool
        try:
            yield
        finally:
            _painters.clear()


def _in_base64(figure: "Figure | Drawing") -> str:
    from cestlearn.plot.png import png_of

    drawn = figure.figure() if isinstance(figure, Drawing) else figure
    return base64.b64encode(png_of(drawn)).decode("ascii")


def _get_ready() -> None:
    for name in DRAWING_MODULES:
        import_module(f"cestlearn.plot.{name}")
    import_module("cestlearn.plot.png").load_letters()
