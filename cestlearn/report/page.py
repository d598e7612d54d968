"""One self-contained HTML page: figures are embedded, and nothing is fetched."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cestlearn import __version__
from cestlearn.core.cautions import CestWarning
from cestlearn.report.pictures import Picture
from cestlearn.report.tables import Table


@dataclass(frozen=True)
class Section:
    """One part of a page: a heading, then its text, list items, table and images."""

    heading: str
    text: str = ""
    table: Table = field(default_factory=list)
    images: Sequence[Picture] = ()
    """Figures, as `embed` returns them."""
    items: Sequence[str] = ()
    folded: bool = False
    links_to_subjects: bool = False
    """Whether the table's first column names folders that have their own report."""
    quotation: str = ""
    """A paragraph to copy, which its numbered `references` follow."""
    references: Sequence[str] = ()


def write_page(
    path: Path, title: str, cautions: Sequence[CestWarning | str], sections: Sequence[Section]
) -> None:
    """Write a report, with its cautions above the sections."""
    page = _template().render(
        title=title, cautions=cautions, sections=sections, version=__version__
    )
    path.write_text(page, encoding="utf-8")


@cache
def _template() -> Any:
    import jinja2  # Only now, while a command waits for its pictures anyway.

    return jinja2.Environment(
        loader=jinja2.PackageLoader("cestlearn.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("page.html")
