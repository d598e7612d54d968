"""The user's own columns of a subjects table, which go with each scan into `regions.csv`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cestlearn.core.errors import InputError
from cestlearn.core.study_columns import INDIVIDUAL, time_columns
from cestlearn.io.formats import FORMATS
from cestlearn.io.scans import check_subject_name

_Row = dict[str, str]


def scans_of(
    subject: str, rows: Sequence[_Row], own: Sequence[str]
) -> Iterator[tuple[str, list[_Row], dict[str, str]]]:
    """Yield the name, the rows and the `own` cells of each of a subject's scans.

    Rows at different times are separate scans, unless each has a B1 level of its own. A cell that
    only one scan fills, such as the group, holds for all of them.
    """
    times = (n for n in time_columns(own) if len({row[n] for row in rows if n in row}) > 1)
    time, levels = next(times, None), {float(row["b1_ut"]) for row in rows if "b1_ut" in row}
    if time is None or len(levels) == len(rows):
        yield subject, list(rows), _cells(rows, own)
        return
    by_time: dict[str, list[_Row]] = {}
    value = ""
    for row in rows:
        if time not in row and any(
            row.get("b1_ut") == r.get("b1_ut") for r in by_time.get(value, [row])
        ):
            raise InputError(f"a row of subject '{subject}' has no {time}. Fill it in.")
        value = row.get(time, value)
        by_time.setdefault(value, []).append(row)
    constant = [name for name in own if len({row[name] for row in rows if name in row}) == 1]
    for value, together in by_time.items():
        name = subject + "_" + re.sub(r"[^\w.-]+", "_", f"{_heading(time)}_{value}").strip("_.")
        check_subject_name(name)
        shared = [{column: row[column] for column in constant if column in row} for row in rows]
        yield name, together, {INDIVIDUAL: subject} | _cells([*together, *shared], own)


def is_path(cell: str, folder: Path) -> bool:
    """Tell whether a cell of a table in `folder` names a file or a folder."""
    first, *rest = re.split(r"[/\\]", cell)
    is_folder = os.path.isdir(folder / first)  # noqa: PTH112  # Path's raises for a long note.
    leads_somewhere = first in ("", "~") or first.endswith(":") or is_folder
    return bool(rest and leads_somewhere) or any(k.suffix_of(Path(cell)) for k in FORMATS.values())


def _cells(rows: Sequence[_Row], own: Sequence[str]) -> dict[str, str]:
    cells = {n: "; ".join(dict.fromkeys(row[n] for row in rows if n in row)) for n in own}
    return {_heading(name): cell for name, cell in cells.items() if cell and _heading(name)}


def _heading(name: str) -> str:
    return name.removeprefix("#").strip()
