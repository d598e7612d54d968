"""One self-contained HTML page: figures are embedded, and nothing is fetched."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from PIL import Image

from cestlearn import __version__
from cestlearn.report.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cestlearn.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Section:
    heading: str
    text: str = ""
    table: Table = field(default_factory=list)
    images: Sequence[str] = ()
    """From `embed`."""
    items: Sequence[str] = ()
    folded: bool = False
    links_to_subjects: bool = False
    """Whether the table's first column names folders that have their own report."""


def embed(figure: "Figure | Image.Image") -> str:
    png = io.BytesIO()
    if isinstance(figure, Image.Image):
        figure.save(png, "png", compress_level=1)
    else:
        figure.savefig(png, format="png", metadata={"Software": None})
    return base64.b64encode(png.getvalue()).decode("ascii")


def write_page(
    path: Path, title: str, cautions: Sequence[str], sections: Sequence[Section]
) -> None:
    page = _TEMPLATES.get_template("page.html").render(
        title=title, cautions=cautions, sections=sections, version=__version__
    )
    path.write_text(page, encoding="utf-8")
