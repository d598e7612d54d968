"""The column of offsets in a list that also has an index, notes or a second unit."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from cestlearn.core.errors import InputError

NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
UNIT = re.compile(r"(?<![a-z])(ppm|k?hz)(?![a-z])", re.IGNORECASE)
M0 = r"(?i:[ms]_?0|ref(?:erence)?)"
MISSING = r"(?i:n/?a|nan|none|null|[-+]?inf)\b"
_NAMES_OFFSETS = r"offset|^\W*(ppm|k?hz)\W*$"
_MAY_NAME_OFFSETS = r"^(?!.*b[01])(.*(ppm|(?<!m)hz|freq|omega|ω)|d?w$)"
_NAMES_INDEX = r"(frame|index|idx|image|volume|order|no|nr|n)(\W*|.?(no|nr|number|index)\W*)$"
_FREQUENCIES_MHZ = (10, 1300)

Lines = dict[int, str]
"""The filled lines of a text, by their numbers."""
_Column = Sequence[str]


def column_under_heading(lines: Lines, unit: str | None) -> tuple[str, Lines] | None:
    """Return the heading and the cells of a table's offsets, or None if the text is no table."""
    for delimiter in "\t;|, ":
        rows = {n: _split(line, delimiter) for n, line in lines.items() if line.strip("-:| ")}
        headings, body = _headed(rows)
        cells = list(body.values())
        columns = list(zip_longest(*cells, fillvalue=""))
        if len(columns) == len(headings) + 1 > 1 and _counts(columns[0]) and all(columns[-1]):
            headings = ["", *headings]  # R and pandas print their index without a heading.
        if not _is_table(headings, cells, delimiter):
            continue
        named = list(zip_longest(headings, columns[: len(headings)], fillvalue=()))
        heading, column = _choose([(str(name), column) for name, column in named], unit)
        units = {cell for row in cells for cell in row if UNIT.fullmatch(cell)}
        if len({unit.lower() for unit in units}) > 1:
            raise InputError("the rows have different units. List all offsets in ppm or all in Hz.")
        return " ".join([heading, *units]), _filled(dict(zip(body, column, strict=True)))
    return None


def column_without_heading(lines: Lines, unit: str | None) -> tuple[str, Lines]:
    """Drop an index and a second unit from lines of numbers. Return the unit, if that shows it."""
    for delimiter in ", ":
        rows = [_split(line, delimiter) for line in lines.values()]
        if len(rows) < 3 or len(rows[0]) < 2 or any(map(_has_several_numbers, rows[0])):
            continue
        columns = list(zip_longest(*rows, fillvalue=""))
        numbers = [column for column in columns if _values(column)]
        if len(numbers) > 1 and not _in_both_units(numbers) and _has_index(numbers):
            if all(re.fullmatch(r"\d+,\d+", line) for line in lines.values()):
                raise InputError(
                    f"the comma in {next(iter(lines.values()))} may follow a frame's number or "
                    "mark decimals. Add the header frame,offset or write decimals with a point."
                )
            numbers = numbers[1:]
            if len(numbers) == 1:
                return "", dict(zip(lines, numbers[0], strict=True))
            if not _in_both_units(numbers):
                raise InputError("the columns have no header. Add one, such as frame,offset,z.")
        if pair := _in_both_units(numbers):
            return unit or "ppm", dict(zip(lines, pair[unit == "hz"], strict=True))
    return "", lines


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        # A unit belongs to the word before it, as in `offset (ppm)` or `3.5 ppm`.
        line = re.sub(r"(?i)\s+(?:in\s+)?(?=[(\[](?:ppm|k?hz))|\s+in\s+", "_", line)
        line = " ".join(re.sub(r"(?i)(offsets?|\d)\s+(?=ppm|k?hz)", r"\1", line).split())
    elif re.fullmatch(r"(?i)[^,]*offsets?, ?(ppm|k?hz)", line):
        return [line]
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _headed(rows: dict[int, list[str]]) -> tuple[list[str], dict[int, list[str]]]:
    """Split rows into headings and the body under them. A row of units joins the headings."""
    rows = {n: row for n, row in rows.items() if row}
    if len(rows) > 1 and all(_value(row[0]) is None and _values(row[1:]) for row in rows.values()):
        across = list(zip_longest(*rows.values(), fillvalue=""))
        if len(across) > len(rows) + 1:
            return list(across[0]), {n: list(row) for n, row in enumerate(across[1:], 1)}
    found = []
    headings: list[str] = []
    for number, row in rows.items():
        if all(map(_is_heading, row)):
            units = all(UNIT.fullmatch(cell.strip("()[]") or "hz") or cell == "-" for cell in row)
            joined = map(" ".join, zip_longest(headings, row, fillvalue=""))
            headings = [name.strip() for name in joined] if units and len(headings) > 1 else row
            continue
        is_list = re.match(r"\[|[a-zA-Z_]+ ?([=:]|<-)", " ".join(row))
        if len(headings) > 1 and len(row) > 1 and not is_list:
            found.append((headings, {n: r for n, r in rows.items() if n >= number}))
        if not re.search(r"[^\W\d_]{2}", UNIT.sub("", "".join(row))):
            break
        headings = []
    # A title of several lines can pass for a table too, but it has no column of offsets.
    named = [t for t in found if any(re.search(_NAMES_OFFSETS, name.lower()) for name in t[0])]
    for headings, body in named[-1:] or found[:1]:
        if len(body) > 1:
            return headings, {n: row for n, row in body.items() if row != headings}
    return [], {}


def _is_heading(cell: str) -> bool:
    is_entry = re.fullmatch(f"{M0}|{MISSING}", cell) or re.search(r"^[\W_]*\d|=|-\d+\.", cell)
    return not is_entry and (cell in ("", "-") or any(map(str.isalpha, cell)))


def _choose(columns: list[tuple[str, _Column]], unit: str | None) -> tuple[str, _Column]:
    """Return the heading and the cells of the one column that holds the offsets."""
    for name, column in columns:
        values = [value for value in map(_value, column) if value is not None]
        if re.match(_NAMES_INDEX, name.lower()) and values != sorted(values):
            raise InputError(f"the rows are not in the order of '{name}'. Sort them by frame.")
        if re.match(r"(?i)b1|power", name) and len(set(values) - {0}) > 1:
            raise InputError(f"'{name}' has several levels. Give each B1 level its own series.")
    numeric = [(name, c) for name, c in columns if any(_value(cell) is not None for cell in c)]
    found = (
        [(name, c) for name, c in numeric if re.search(_NAMES_OFFSETS, name.lower())]
        or [(name, c) for name, c in numeric if re.search(_MAY_NAME_OFFSETS, name.lower())]
        or [(name, c) for name, c in numeric if not re.match(_NAMES_INDEX, name.lower())]
    )
    other_unit = "ppm" if unit == "hz" else "hz"
    found = [(name, c) for name, c in found if other_unit not in name.lower()] or found
    found = [(name, c) for name, c in found if UNIT.search(name) or not _counts(c)] or found
    if len(found) != 1 or (not any(name for name, _ in found) and _counts(found[0][1])):
        raise InputError(
            f"it is unclear which of the columns {', '.join(repr(name) for name, _ in columns)} "
            "holds the offsets. Name only that one offset_ppm or offset_hz, and fill it in."
        )
    if any(re.search("offset", name.lower()) for name, _ in columns) and not re.search(
        f"{_NAMES_OFFSETS}|{_MAY_NAME_OFFSETS}", found[0][0].lower()
    ):
        raise InputError("the column of offsets holds no numbers. List one offset per frame.")
    return found[0]


def _filled(cells: Lines) -> Lines:
    for number, cell in cells.items():
        if not cell:
            raise InputError(f"line {number} has no offset. Fill it in, or delete the line.")
    return cells


def _value(cell: str) -> float | None:
    number = UNIT.sub("", cell).strip().replace(",", ".")
    return float(number) if re.fullmatch(NUMBER, number) else None


def _values(cells: _Column) -> list[float]:
    """Return the cells as numbers, or nothing unless every one is a number."""
    values = [value for value in map(_value, cells) if value is not None]
    return values if len(values) == len(cells) else []


def _has_several_numbers(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\d.e]+[\s;][-+\d.e\s;]+", cell))


def _is_text(column: _Column) -> bool:
    return not any(re.match(r"[-+.]*\d", cell) for cell in column)


def _counts(column: _Column) -> bool:
    values = _values(column)
    return bool(values) and values[0] in (0, 1) and all(b - a == 1 for a, b in pairwise(values))


def _has_index(columns: Sequence[_Column]) -> bool:
    """Tell an index from the first column of a wrapped list such as `1 1.5`, `1 -1` or `1,5`."""
    first, second = _values(columns[0]), _values(columns[1])
    if not _counts(columns[0]) or len(set(second)) == 1:
        return False
    return not second or not all(0 <= abs(b) - a < 1 for a, b in zip(first, second, strict=True))


def _in_both_units(columns: Sequence[_Column]) -> tuple[_Column, _Column] | None:
    """Return two columns as (ppm, Hz) if a scanner's frequency turns one into the other."""
    if len(columns) != 2 or not all(map(_values, columns)):
        return None
    ppm, hz = sorted(columns, key=lambda column: max(map(abs, _values(column))))
    pairs = list(zip(_values(ppm), _values(hz), strict=True))
    far_ppm, far_hz = max(pairs, key=lambda pair: abs(pair[0]))
    mhz = far_hz / far_ppm if far_ppm else 0
    agree = all(abs(a * mhz - b) <= 0.01 * (abs(b) + mhz) for a, b in pairs)
    return (ppm, hz) if agree and _FREQUENCIES_MHZ[0] < mhz < _FREQUENCIES_MHZ[1] else None


def _is_table(headings: list[str], rows: list[list[str]], delimiter: str) -> bool:
    """Tell a table from a title above a list that is wrapped or has decimal commas."""
    columns = list(zip_longest(*rows, fillvalue=""))
    cells = [cell for row in rows for cell in row]
    beyond = [cell for row in rows for cell in row[len(headings) :]]
    if len(columns) < 2 or any(_value(cell) is not None for cell in beyond):
        return False
    if delimiter == "," and any(map(_has_several_numbers, cells)):
        return False
    if _has_signs_of_table(headings, columns):
        return True
    may_be_title = (
        delimiter == " "
        or (delimiter == "," and all(re.fullmatch(r"[+-]?\d+(,\d+)?", ",".join(r)) for r in rows))
        or any(re.search(r" \d", name) for name in headings)
    )
    if not may_be_title and any(re.search(_NAMES_OFFSETS, name.lower()) for name in headings):
        return True
    sweep = _values(cells)[1:]
    is_sweep = sweep in (sorted(sweep), sorted(sweep, reverse=True))
    if is_sweep or len(rows) <= len(headings) or any(len(row) != len(headings) for row in rows):
        return False
    raise InputError(
        f"'{delimiter.join(headings)}' may be a title or the headings of columns. Start a title "
        "with #, or separate the columns by semicolons and name one offset_ppm or offset_hz."
    )


def _has_signs_of_table(headings: list[str], columns: Sequence[_Column]) -> bool:
    """Tell whether there are notes, an index, or the offsets in both units."""
    has_notes = any(
        re.search("[a-zA-Z]", c) for column in columns if _is_text(column) for c in column
    )
    has_index = _has_index(columns) or any(
        re.match(_NAMES_INDEX, name.lower()) and _counts(column)
        for name, column in zip(headings, columns, strict=False)
    )
    return has_notes or has_index or bool(_in_both_units(columns))
