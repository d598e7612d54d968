"""Pictures drawn straight into pixels. matplotlib's layout takes longer than a scan's whole fit."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

INK = "#1c2126"


@cache
def font(size: int = 13) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def blank(width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    picture = Image.new("RGB", (width, height), "white")
    return picture, ImageDraw.Draw(picture)


def ticks(low: float, high: float, count: int = 6, whole: bool = False) -> dict[float, str]:
    """Round values within the range, with their labels."""
    values = MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)
    decimals = max(0, -math.floor(math.log10(values[1] - values[0]) + 1e-6))
    inside = (float(v) for v in values if low - 1e-9 <= v <= high + 1e-9)
    return {v: f"{round(v, decimals) + 0.0:.{decimals}f}".replace("-", "−") for v in inside}


def tiled(pictures: Sequence[Image.Image], n_columns: int) -> Image.Image:
    rows = [pictures[first : first + n_columns] for first in range(0, len(pictures), n_columns)]
    width, heights = max(p.width for p in pictures), [max(p.height for p in row) for row in rows]
    page, _ = blank(width * len(rows[0]), sum(heights))
    for number, row in enumerate(rows):
        for column, picture in enumerate(row):
            page.paste(picture, (column * width, sum(heights[:number])))
    return page
