"""The subjects table: one row per series, with paths relative to the table."""

import csv
import difflib
import io
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from cestlearn.core.errors import InputError, about, suggest
from cestlearn.core.paths import user_path
from cestlearn.core.repeats import parse_repeats
from cestlearn.io.scans import SeriesFiles, SubjectFiles, check_subject_name
from cestlearn.io.sources import has_header, require_source
from cestlearn.io.text import read_text

REQUIRED = ("subject", "images")
_SHARED = tuple(f.name for f in fields(SubjectFiles) if f.name not in ("subject", "series", "role"))
"""The columns of the files that all rows of a subject share."""
FILES = ("images", "offsets", "m0", "b0_map", *_SHARED)
COLUMNS = ("subject", "b1_ut", "repeats", "role", *FILES)
ROLES = ("train", "test")
_HELD_OUT = {"test", "testing", "val", "validation", "holdout", "heldout"}
_SPLITS = {*_HELD_OUT, "train", "training", "valid"}

_Row = dict[str, str]


def read_subjects(
    path: Path, notify: Callable[[str], object] = lambda message: None
) -> list[SubjectFiles]:
    """Read a table's subjects in their order. `notify` is told which columns are ignored."""
    text = read_text(path).replace("\xa0", " ")
    with about(path):
        by_subject: dict[str, list[_Row]] = {}
        rows = _rows(text)
        if ignored := _own_columns([row for _, row in rows]):
            notify(f"Ignoring these columns of {path}: {', '.join(ignored)}")
        for line, row in rows:
            with about(f"line {line}"):
                by_subject.setdefault(row.get("subject", ""), []).append(_clean(row, path.parent))
        if not by_subject:
            raise InputError("the table has no rows under its header. Add one for each series.")
        _check_distinct(by_subject)
        return [_subject(name, rows) for name, rows in by_subject.items()]


def _own_columns(rows: list[_Row]) -> list[str]:
    own = list(dict.fromkeys(name for row in rows for name in row if name not in COLUMNS))
    for name in own:
        values = {_key(row[name]).removesuffix("set") for row in rows if name in row}
        if values & _HELD_OUT and values <= _SPLITS and not any("role" in row for row in rows):
            raise InputError(
                f"the column '{name}' seems to mark test subjects, which would be trained on. "
                "Name it 'role', and give each subject 'train' or 'test' there."
            )
    return own


def _key(heading: str) -> str:
    """Reduce a heading, so that `B1 (µT)`, `b1ut` and `b1_ut` all name one column."""
    return re.sub(r"[\W_]", "", heading.casefold().replace("μ", "u"))


def _rows(text: str) -> list[tuple[int, _Row]]:
    """Return the filled cells of each row below the header, with the row's line number."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"line {reader.line_num}: {error}. Save it as CSV again.") from error
        for index, (_, cells) in enumerate(lines):
            if len({_key(cell) for cell in cells} & set(map(_key, COLUMNS))) >= 2:
                header = _header(cells)
                body = [(n, row) for n, row in lines[index + 1 :] if any(row) and row != cells]
                return [(n, _cells(n, header, row)) for n, row in body if not _is_comment(row)]
    raise InputError("no row names the columns. Start the table with: subject,images,offsets")


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def _header(cells: list[str]) -> list[str]:
    known = {_key(column): column for column in COLUMNS}
    header = [known.get(_key(cell), cell) for cell in cells]
    absent = {key: column for key, column in known.items() if column not in header}
    for name in header:
        if name in COLUMNS and header.count(name) > 1:
            raise InputError(f"the column '{name}' appears twice. Keep one.")
        # Other columns are the user's own, but a mistyped one would silently drop its files.
        close = [] if name in COLUMNS else difflib.get_close_matches(_key(name), absent, 1, 0.65)
        close += [key for key in ("mask", "m0") if key in absent and key in _key(name)]
        if close and re.findall(r"\d", close[0]) == re.findall(r"\d", name):
            raise InputError(
                f"the column '{name}' is unknown. Did you mean '{absent[close[0]]}'? If it is "
                "your own, give it a less similar name."
            )
    for column in REQUIRED:
        if column not in header:
            raise InputError(f"there is no column '{column}'. Add it.")
    return header


def _cells(line: int, header: list[str], cells: list[str]) -> _Row:
    if any(cells[len(header) :]):
        raise InputError(
            f"line {line} has more cells than the header. Put quotes around values with a comma."
        )
    return {name: cell for name, cell in zip(header, cells, strict=False) if cell}


def _clean(row: _Row, folder: Path) -> _Row:
    for column in REQUIRED:
        if column not in row:
            raise InputError(f"the '{column}' cell is empty. Fill it in, or delete the row.")
    name = row["subject"]
    if name.startswith("#"):
        raise InputError(
            f"{name[:40]!r} may be a subject or a comment. Put a space after the # to skip the "
            "row, or rename the subject."
        )
    check_subject_name(name)
    if "role" in row:
        row["role"] = row["role"].lower()
        if row["role"] not in ROLES:
            raise InputError(f"the role '{row['role']}' is unknown. {suggest(row['role'], ROLES)}")
    if "b1_ut" in row:
        row["b1_ut"] = _b1_level(row["b1_ut"])
    for column in row.keys() & FILES:
        row[column] = str(folder / user_path(row[column].replace("\\", "/")))
        require_source(row[column])
    if "offsets" not in row and not has_header(row["images"]):
        raise InputError(
            "there is no column 'offsets', or its cell is empty, and the images have no header or "
            "sidecar that could list them. Fill it in."
        )
    parse_repeats(row.get("repeats"))
    return row


def _b1_level(cell: str) -> str:
    number = re.sub(r"\s*[uμ]t$", "", cell.casefold()).replace(",", ".")
    with suppress(ValueError):
        if 0 < float(number) < math.inf:
            return number
    raise InputError(f"b1_ut is '{cell}'. Give a positive number in µT.")


def _check_distinct(subjects: Iterable[str]) -> None:
    """Refuse names that differ only in case, which could put a subject in training and test."""
    seen: dict[str, str] = {}
    for name in subjects:
        if seen.setdefault(name.casefold(), name) != name:
            raise InputError(
                f"the subjects '{seen[name.casefold()]}' and '{name}' differ only in case. Spell "
                "them alike if they are one subject, and rename one if they are two."
            )


def _subject(name: str, rows: list[_Row]) -> SubjectFiles:
    shared: _Row = {}
    for column in (*_SHARED, "role"):
        values = sorted({row[column] for row in rows if column in row})
        if len(values) > 1:
            raise InputError(
                f"subject '{name}' has two values for '{column}': {values[0]} and {values[1]}. "
                "All rows of a subject share one."
            )
        if values:
            shared[column] = values[0]
    any_b0_map = next((row["b0_map"] for row in rows if "b0_map" in row), None)
    series = []
    for row in rows:
        b1_ut = float(row["b1_ut"]) if "b1_ut" in row else None
        m0, b0_map = row.get("m0"), row.get("b0_map", any_b0_map)
        repeats = parse_repeats(row.get("repeats"))
        series.append(SeriesFiles(row["images"], row.get("offsets"), b1_ut, m0, b0_map, repeats))
    return SubjectFiles(name, tuple(series), **shared)
