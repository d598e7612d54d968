"""The pictures in reports, which a command's second process draws if it can."""

import base64
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from cestlearn.core.second_process import in_second_process
from cestlearn.plot.drawing import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Picture = Callable[[], str]
"""It returns a PNG in base64, once that is drawn."""

_DRAWING_MODULES = ("frames", "grid", "regions", "study")


def embed(figure: "Figure | Drawing") -> Picture:
    """Turn a figure into a picture for `Section.images`."""
    if isinstance(figure, Drawing):
        return in_second_process(_in_base64, figure)
    text = _in_base64(figure)  # A figure takes far more memory than its picture.
    return lambda: text


def get_ready_to_draw() -> None:
    """Import and load all that the first picture of a scan's report would wait for."""
    for name in _DRAWING_MODULES:
        import_module(f"cestlearn.plot.{name}")
    import_module("cestlearn.plot.png").load_letters()


def _in_base64(figure: "Figure | Drawing") -> str:
    from cestlearn.plot.png import png_of

    drawn = figure.figure() if isinstance(figure, Drawing) else figure
    return base64.b64encode(png_of(drawn)).decode("ascii")
