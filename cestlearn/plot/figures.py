"""New figures, which need no screen, and their PNG files."""

import io

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

DPI = 100


class _NotebookFigure(Figure):
    """A figure that Jupyter displays without pyplot."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of this size in inches, which lays out its axes by itself."""
    return _NotebookFigure((width, height), DPI, layout="constrained")


def pixel_figure(width: int, height: int) -> Figure:
    """Return an empty figure of this size in pixels, whose axes the caller places."""
    # Agg rounds the size down, so that a rounding error could otherwise cost a pixel.
    return _NotebookFigure(((width + 1e-6) / DPI, (height + 1e-6) / DPI), DPI, layout="none")


def png_of(figure: Figure) -> bytes:
    """Return the figure as a lightly compressed PNG. Unlike `savefig`, this draws it only once."""
    png = io.BytesIO()
    FigureCanvasAgg(figure).print_png(
        png, metadata={"Software": None}, pil_kwargs={"compress_level": 1}
    )
    return png.getvalue()
