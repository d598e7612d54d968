"""The subjects table: one row per series, with paths relative to the table."""

import csv
import difflib
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from cestlearn.core.errors import InputError, about, listed, suggest
from cestlearn.core.paths import user_path
from cestlearn.core.repeats import parse_repeats
from cestlearn.io.formats import FORMATS
from cestlearn.io.own_columns import is_path, scans_of
from cestlearn.io.scans import ListedScan, SeriesFiles, SubjectFiles, check_subject_name
from cestlearn.io.sources import has_header, require_source
from cestlearn.io.workbooks import read_sheets

REQUIRED = ("subject", "images")
_NO_FILES = ("subject", "series", "role", "time_point")
_SHARED = tuple(field.name for field in fields(SubjectFiles) if field.name not in _NO_FILES)
"""The columns of the files that all rows of a subject share."""
FILES = ("images", "offsets", "m0", "b0_map", *_SHARED)
COLUMNS = ("subject", "b1_ut", "repeats", "role", *FILES)
ROLES = ("train", "test")
_HELD_OUT = {"test", "testing", "val", "validation", "holdout", "heldout"}
_SPLITS = {*_HELD_OUT, "train", "training", "valid"}
_FLAGS = {"0", "1", "yes", "no", "y", "n", "true", "false", "x"}
_EMPTY = {"na", "n/a", "n.a.", "<na>", "nan", "none", "null", "-", "\u2013", "\u2014"}
"""What R, pandas and people write into a cell that has no value."""
_MAY_MEAN = {
    "b0": ("b0_map",),
    "b1|power": ("b1_ut", "b1_map"),
    "t1": ("t1_map",),
    "rois?|vois?|seg|segmentation": ("mask", "labels"),
    "s0": ("m0",),
}
"""Words in a heading, and the columns that it may stand for."""

_Row = dict[str, str]


def read_subjects(
    path: Path, notify: Callable[[str], object] = lambda message: None
) -> list[SubjectFiles]:
    """Read a table's subjects in their order. `notify` is told which columns are ignored."""
    with_rows, own = _read(path)
    if own:
        notify(f"Ignoring these columns of {path}: {', '.join(own)}")
    with about(path):
        return [_subject(name, rows) for name, rows in with_rows.items()]


def read_scans(path: Path) -> list[SubjectFiles]:
    """Read a table's scans with its own columns. A subject may have rows at several times."""
    with_rows, own = _read(path)
    every_row = [row for rows in with_rows.values() for row in rows]
    # A path may hold a patient's name, and must not stand beside the pseudonym in the results.
    own = [n for n in own if not any(is_path(row.get(n, ""), path.parent) for row in every_row)]
    with about(path):
        scans: list[SubjectFiles] = [
            ListedScan(**vars(_subject(name, rows)), columns=columns)
            for subject, all_rows in with_rows.items()
            for name, rows, columns in scans_of(subject, all_rows, own)
        ]
    return scans


def _read(path: Path) -> tuple[dict[str, list[_Row]], list[str]]:
    """Return each subject's rows, and the headings of the user's own columns."""
    sheets = read_sheets(path)
    with about(path):
        by_subject: dict[str, list[_Row]] = {}
        rows = _continued(_only_table(sheets))
        own = _own_columns([row for _, row in rows])
        for line, row in rows:
            with about(f"line {line}"):
                by_subject.setdefault(row.get("subject", ""), []).append(_clean(row, path.parent))
        if not by_subject:
            raise InputError("the table has no rows under its header. Add one for each series.")
        _check_distinct(by_subject)
    return by_subject, own


def _own_columns(rows: list[_Row]) -> list[str]:
    own = list(dict.fromkeys(name for row in rows for name in row if name not in COLUMNS))
    for name in own:
        if not name.startswith("#"):
            _check_not_an_input(name, rows)
        values = {_key(row[name]).removesuffix("set") for row in rows if name in row}
        is_flag = re.fullmatch(rf"(is|in)?({'|'.join(_SPLITS)})(set)?", _key(name))
        is_split = (values & _HELD_OUT and values <= _SPLITS) or (is_flag and values <= _FLAGS)
        if is_split and not any("role" in row for row in rows):
            raise InputError(
                f"the column '{name}' seems to mark test subjects, which would be trained on. "
                "Name it 'role', and give each subject 'train' or 'test' there."
            )
    return own


def _check_not_an_input(name: str, rows: list[_Row]) -> None:
    """Refuse an unknown column whose heading or files suggest that it is meant to be used."""
    meant = [
        column
        for words, columns in _MAY_MEAN.items()
        if re.search(rf"(?<![a-z])({words})(?![a-z\d])", name.lower())
        for column in columns
    ]
    cells = [row[name] for row in rows if name in row]
    paths = [Path(path) for cell in cells for path in (cell, cell.rpartition(":")[0])]
    has_files = any(kind.suffix_of(path) for kind in FORMATS.values() for path in paths)
    if has_files or (meant and not any(column in row for row in rows for column in meant)):
        raise InputError(
            f"the column '{name}' is unknown, and would not be used. Name it "
            f"{' or '.join(meant) or 'one of ' + ', '.join(FILES)}. If it is your own, start its "
            "name with #."
        )


def _only_table(sheets: dict[str, str]) -> list[tuple[int, _Row]]:
    """Return the rows of the one sheet that names the columns."""
    found = {name: _rows(text.replace("\xa0", " ")) for name, text in sheets.items()}
    tables = {name: rows for name, rows in found.items() if rows is not None}
    if not tables:
        raise InputError("no row names the columns. Start the table with: subject,images,offsets")
    if len(tables) > 1:
        raise InputError(f"the sheets {listed(list(tables))} each hold a table. Keep one.")
    return next(iter(tables.values()))


def _continued(rows: list[tuple[int, _Row]]) -> list[tuple[int, _Row]]:
    """Give a row without a subject that of the row right above it, if it adds a B1 level."""
    for (line_above, above), (line, row) in pairwise(rows):
        adds_level = "b1_ut" in row and above.get("b1_ut", row["b1_ut"]) != row["b1_ut"]
        if line == line_above + 1 and "subject" in above and adds_level:
            row.setdefault("subject", above["subject"])
    return rows


def _key(heading: str) -> str:
    """Reduce a heading, so that `B1 (µT)`, `b1ut` and `b1_ut` all name one column."""
    return re.sub(r"[\W_]", "", heading.casefold().replace("μ", "u"))


def _rows(text: str) -> list[tuple[int, _Row]] | None:
    """Return the line number and filled cells of each row below the header, if there is one."""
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
    return None


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def _header(cells: list[str]) -> list[str]:
    known = {_key(column): column for column in COLUMNS}
    header = [known.get(_key(cell), cell) for cell in cells]
    absent = {key: column for key, column in known.items() if column not in header}
    for name in header:
        if name in COLUMNS and header.count(name) > 1:
            raise InputError(f"the column '{name}' appears twice. Keep one.")
        if name.startswith("#"):
            continue
        # Other columns are the user's own, but a mistyped one would silently drop its files.
        close = [] if name in COLUMNS else difflib.get_close_matches(_key(name), absent, 1, 0.65)
        close += [key for key in ("mask", "m0") if key in absent and key in _key(name)]
        if close and re.findall(r"\d", close[0]) == re.findall(r"\d", name):
            raise InputError(
                f"the column '{name}' is unknown. Did you mean '{absent[close[0]]}'? If it is "
                "your own, start its name with #."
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
    return {
        name: cell
        for name, cell in zip(header, cells, strict=False)
        if cell and (name == "subject" or cell.lower() not in _EMPTY)
    }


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
    number = re.sub(r"\s*[uμ]t$", "", unicodedata.normalize("NFKC", cell).casefold()).replace(
        ",", "."
    )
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
    shared: dict[str, Any] = {}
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
