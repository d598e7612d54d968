"""Quick PNG files of figures, for reports.

`savefig` would take longer than a scan's fit: it may draw twice, renders every letter afresh, and
compresses slowly.
"""

import struct
from functools import cache, lru_cache
from typing import Any

import numpy as np
from isal import isal_zlib
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from cestlearn.plot.figures import letter_step

_PLAIN_LETTERS = frozenset([*map(chr, range(32, 127)), *"µ°±²×−"])
"""These stand side by side without joining, so that they can be drawn one by one."""


def png_of(figure: Figure) -> bytes:
    """Draw the figure once, and return it as a lightly compressed PNG."""
    canvas = _Canvas(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())
    height, width, _ = pixels.shape
    # Each row starts with its filter's number. Filter 2 stores its difference from the row above.
    rows = np.insert(pixels.reshape(height, -1), 0, 2, axis=1)
    rows[1:, 1:] -= pixels[:-1].reshape(height - 1, -1)
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 6, 0, 0, 0),  # 8-bit RGBA.
        b"IDAT" + isal_zlib.compress(rows.data, 1),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )


def load_letters() -> None:
    """Load the font and the outlines of its letters, which the first figure would wait for."""
    for letter in _PLAIN_LETTERS:
        _letter(findfont(FontProperties()), letter)


@cache
def _letter(font_file: str, letter: str) -> tuple[Path, float]:
    """Return a letter's outline and the step to the next letter, for a font of size 1."""
    step = letter_step(font_file, letter)
    if letter == " ":
        return Path([(0, 0)], [Path.MOVETO]), step
    return TextPath((0, 0), letter, 1, FontProperties(fname=font_file)), step


@lru_cache(maxsize=1024)
def _outline(font_file: str, size: float, text: str) -> tuple[Path, tuple[float, float, float]]:
    """Return a text's outline, and its width, height and descent, all in pixels."""
    outlines, steps = zip(*(_letter(font_file, letter) for letter in text), strict=True)
    lefts = np.cumsum([0, *steps])
    vertices = size * np.concatenate([outline.vertices for outline in outlines])
    vertices[:, 0] += size * lefts[:-1].repeat([len(outline) for outline in outlines])
    path = Path(vertices, np.concatenate([outline.codes for outline in outlines]))
    return path, (size * lefts[-1], np.ptp(vertices[:, 1]), -vertices[:, 1].min())


class _Renderer(RendererAgg):
    """Agg, but plain text is put together from the stored outlines of its letters."""

    def __init__(self, width: int, height: int, dpi: float):
        super().__init__(width, height, dpi)
        self._font_file = cache(findfont)

    def _lettered(self, text: str, font: FontProperties, ismath: Any) -> Any:
        if ismath or not text or not _PLAIN_LETTERS.issuperset(text):
            return None
        return _outline(self._font_file(font), font.get_size_in_points() * self.dpi / 72, text)

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        lettered = self._lettered(s, prop, ismath)
        return lettered[1] if lettered else super().get_text_width_height_descent(s, prop, ismath)

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        if lettered := self._lettered(s, prop, ismath):
            gc.set_linewidth(0)
            gc.set_snap(False)
            place = Affine2D().rotate_deg(angle).translate(round(x), round(self.height - y))
            self.draw_path(gc, lettered[0], place, gc.get_rgb())
        else:
            super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)


class _Canvas(FigureCanvasAgg):
    def __init__(self, figure: Figure):
        super().__init__(figure)
        self.renderer = _Renderer(*self.get_width_height(), figure.dpi)

    def get_renderer(self) -> RendererAgg:
        return self.renderer
