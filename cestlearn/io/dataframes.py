"""Read the CSV files that cestlearn writes, as DataFrames."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from cestlearn.core.errors import InputError
from cestlearn.io.text import read_text

_MAX_TABLE_BYTES = 1_000_000_000
_NAME_COLUMNS = {
    *("subject", "fold", "region", "lesion", "healthy"),
    *("run", "settings", "reason", "model", "method", "baseline"),
    *("map", "target", "pool", "inputs", "individual", "other"),
}
"""The columns whose text a user chooses, so that it may look like a number."""
_LEADING_ZERO = re.compile(r"0\d")
_FORMULA_QUOTE = re.compile(r"^'(?=[=+\-@])")


def read_table(path: Path) -> pd.DataFrame:
    """Read a table of results, such as `metrics.csv`.

    Names stay text, even "007" or "NA", and lose the quote that keeps a spreadsheet from running
    them as a formula. Among numbers, "NaN" and an empty cell are NaN.
    """
    # pandas' own reader would fill a row that is cut short, and hide the damage.
    rows = filter(None, csv.reader(io.StringIO(read_text(path, _MAX_TABLE_BYTES))))
    try:
        columns = {name: _column(name, cells) for name, *cells in zip(*rows, strict=True)}
    except (csv.Error, ValueError) as error:
        raise InputError(f"{path} is damaged, or was saved by another program.") from error
    return pd.DataFrame(columns)


def table_of_rows(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return rows as `read_table` would give them: text that is all numbers becomes numbers."""
    table = pd.DataFrame(rows)
    for name in table.select_dtypes(exclude="number"):
        cells = [row.get(str(name)) or "" for row in rows]
        column = _column(str(name), cells)
        if column.dtype.kind in "if" and not any(map(_LEADING_ZERO.match, cells)):
            table[name] = column
    return table


def _column(name: str, cells: Sequence[str]) -> pd.Series:
    if name not in _NAME_COLUMNS:
        for number in (int, float):
            with suppress(ValueError):
                return pd.Series([number(cell or "NaN") for cell in cells])
    return pd.Series([_FORMULA_QUOTE.sub("", cell) for cell in cells], dtype=str)
