"""The names of a label map's regions, in a BIDS look-up table. It is imported without torch.

`rois.tsv` beside `rois.nii.gz` has the columns `index` and `name`, with a tab between them.
"""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

from cestlearn.core.errors import InputError, about
from cestlearn.io.sources import InMemory, Source, split_source, stem_of
from cestlearn.io.text import read_text

_MAX_LENGTH = 80
_FORMULA_SIGNS = tuple("=+-@")


def names_file(labels: Source | Path) -> Path | None:
    """Return where the names of a label map belong, or None for an array that has no file."""
    file = labels.file if isinstance(labels, InMemory) else str(labels)
    return None if file is None else split_source(file)[0].parent / f"{stem_of(file)}.tsv"


def read_label_names(labels: Source | Path | None) -> dict[int, str]:
    """Return the name of each number in a label map, or nothing if no table lies beside it."""
    path = None if labels is None else names_file(labels)
    if path is None or not path.is_file():
        return {}
    text = read_text(path)
    with about(path):
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter="\t"))
        except csv.Error as error:
            raise InputError(f"{error}. Save it as tab-separated text again.") from error
        header, *rows = [[cell.strip() for cell in row] for row in rows if any(row)] or [[]]
        header = [cell.lower() for cell in header]
        if not {"index", "name"} <= set(header):
            raise InputError(
                "a table of region names needs the columns index and name, with a tab between "
                "them. If this file is something else, rename it."
            )
        names: dict[int, str] = {}
        for row in (dict(zip(header, cells, strict=False)) for cells in rows):
            index = row.get("index", "")
            if not re.fullmatch(r"-?\d{1,18}", index):
                raise InputError(f"the index {index[:40]!r} is not a whole number. Correct it.")
            if int(index) in names:
                raise InputError(f"the index {index} appears twice. Keep one.")
            names[int(index)] = row.get("name", "")
        names = {number: name for number, name in names.items() if number and name}
        check_label_names(names)
    return names


def write_label_names(labels: Path, names: Mapping[int, str]) -> Path:
    """Write the table of names beside the label map `labels`, and return its path."""
    check_label_names(names)
    path = names_file(labels)
    assert path is not None
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerows([("index", "name"), *sorted(names.items())])
    return path


def check_label_names(names: Mapping[int, str]) -> None:
    """Refuse names that would merge two regions, or that a table could not hold as text."""
    for number, name in names.items():
        if not (name.strip() and name.isprintable() and len(name) <= _MAX_LENGTH):
            raise InputError(f"region {number} needs a name of 1 to {_MAX_LENGTH} letters.")
        if name.strip().startswith(_FORMULA_SIGNS):
            raise InputError(
                f"a spreadsheet would take the region name {name!r} for a formula. Start it with "
                "a letter or a digit."
            )
        if name == "all" or (re.fullmatch(r"label_-?\d+", name) and name != f"label_{number}"):
            raise InputError(
                f"region {number} cannot be called '{name}': 'all' is the whole mask, and "
                "'label_N' is region N. Choose another name."
            )
    if len(set(names.values())) < len(names):
        twice = next(name for name in names.values() if list(names.values()).count(name) > 1)
        raise InputError(f"two regions are called '{twice}'. Rename one.")
