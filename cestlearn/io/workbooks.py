"""Excel workbooks as tab-separated text, so that they follow the rules of text files."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from cestlearn.core.errors import InputError, about, suggest
from cestlearn.io.sources import parsing, refuse_part
from cestlearn.io.text import check_text_size, read_text

_MAX_UNPACKED_BYTES = 50_000_000
_MAX_CELLS = 1_000_000


def read_sheet(path: Path, name: str | None = None) -> str:
    """Return a text file, or a workbook's sheet: the one named, or else the one with numbers."""
    sheets = read_sheets(path)
    if "" in sheets:
        refuse_part(path, name)
    if name is None:
        number = r"(?m)(^|\t)[-+−]?[\d.,]+(\t|$)"
        sheets = {key: text for key, text in sheets.items() if re.search(number, text)} or sheets
    if name is None and len(sheets) > 1:
        raise InputError(
            f"{path}: it has the sheets {', '.join(sheets)}. Choose one, as in "
            f"{path.name}:{next(iter(sheets))}."
        )
    if name is not None and name not in sheets:
        raise InputError(f"{path}: it has no filled sheet '{name}'. {suggest(name, sheets)}")
    return sheets[name or next(iter(sheets))]


def read_sheets(path: Path) -> dict[str, str]:
    """Return the text of each filled sheet by name. A text file is one sheet without a name."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers") and _is_binary(path):
        raise InputError(f"{path}: {path.suffix} workbooks are not read. Save it as .xlsx or CSV.")
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return {"": read_text(path)}
    from openpyxl import load_workbook  # Only a workbook is worth the wait.

    check_text_size(path)
    with parsing(path, "an Excel workbook"), about(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles and drawings.
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise InputError("the workbook is too large. Copy the table into a new one.")
        values, formulas = load_workbook(path, data_only=True), load_workbook(path)
        sheets = {sheet.title: _as_text(sheet, formulas[sheet.title]) for sheet in values}
    return {name: text for name, text in sheets.items() if text.strip()} or {"": ""}


def _is_binary(path: Path) -> bool:
    """Tell a real workbook from the text that some instruments save as .xls."""
    check_text_size(path)
    return path.read_bytes().startswith((b"PK", b"\xd0\xcf"))


def _as_text(sheet: Any, formulas: Any) -> str:
    if sheet.max_row * sheet.max_column > _MAX_CELLS:
        raise InputError(f"the sheet {sheet.title} is too large. Copy the table into a new one.")
    rows = [
        [_shown(cell, formulas.cell(cell.row, cell.column)) for cell in row] for row in sheet.rows
    ]
    for merged in sheet.merged_cells.ranges:
        # A cell that is merged downwards speaks for every row that it spans.
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    filled = [column for column in zip(*rows, strict=True) if any(column)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(row if any(row) else () for row in zip(*filled, strict=True))
    return text.getvalue()


def _shown(cell: Any, formula: Any) -> str:
    """Return a cell's value as text, with the leading zeros that Excel shows, as in 007."""
    if cell.value is None:
        if formula.data_type == "f" and cell.data_type == "n":
            raise InputError(
                f"the formula in {cell.coordinate} has no stored result. Open the workbook in "
                "Excel, and save it."
            )
        return ""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)
