"""Offset lists as people type them."""

import math
import re
import unicodedata

from cestlearn.core.errors import InputError, about
from cestlearn.core.header import M0_LISTED_PPM
from cestlearn.io.offset_columns import (
    M0,
    MISSING,
    NUMBER,
    UNIT,
    Lines,
    column_under_heading,
    column_without_heading,
)

MAX_OFFSETS = 10_000
_STARTS_WITH_NUMBER = re.compile(r"""[,\s\["]*[-+−]?\.?\d|(?i:nan|inf)\b""")
_STARTS_WITH_ENTRY = re.compile(
    rf"[,\s]*(?:[-+±~]? ?\.?\d|{MISSING}|{M0}(?:[-+\d\s.,:=]|{M0})*$|\w+ -[\d.]+$|linspace@)"
)
_STARTS_WITH_QUANTITY = re.compile(r"\d[\d.,]* ?([uμ]?T|[Tt]esla|MHz)\b(?!.*\d)")
"""A field, B1 or frequency with no number after it. The text is normalised, so µ has become μ."""
_PRINTED = re.compile(
    r"""^```.*                                          # Markdown
    | ^\s*Columns?\ \d+(\ (through|and|to)\ \d+)?:?\s*$ # MATLAB and Octave
    | ^\s*\d+[×x]\d+\ (single|double).*
    | ^\s*\[\d+,?\](?=\s+[-+]?\d) | \[,\d+\]            # R
    | ^\s*(Name|Length|dtype):.* | ^\[\d+\ rows\ x.*    # pandas
    | (,|^)\s*(dtype|name|device)=[^,)]+                    # NumPy and PyTorch
    | \b((np|numpy|torch|pd)\.)?(array|tensor|Index|float\d\d|int\d\d|c)(?=\()
    """,
    re.VERBOSE,
)
_REFUSED = {
    r"^[\s.]*\.\.[\s.]*$|(?:^|[=:(\[])[^a-zA-Z]*\.\.\.[,\s]*[-+]?\.?\d": (
        "leaves offsets out. List every one"
    ),
    r"^\s*[\d.]+e[-+]\d+ \*\s*$": (
        "is a common factor, under which MATLAB rounds the offsets. Print them with format longG"
    ),
    r"\b(?:a?range|seq|l..space|rep|repmat|repeat|flip(?:lr)?|rev|sort|zeros|ones)\((?!ppm|Hz)": (
        "is code that is not run. List the offsets, or write first:step:last or "
        "linspace(first,last,count)"
    ),
}


def parse_offsets(text: str, unit: str | None) -> tuple[tuple[float, ...], str]:
    """Return the offsets in a text, and their unit. Without `unit`, the text's own holds."""
    text = re.sub("[−\u2010-\u2014]", "-", unicodedata.normalize("NFKC", text))
    # A quoted note may span lines.
    text = re.sub(
        r'(?<=[,;\t])"[^\W\d][^"]*"(?=[,;\t\n]|$)', lambda m: " ".join(m[0].split()), text
    )
    lines = _without_comments(text)
    if table := column_under_heading(lines, unit):
        heading, cells = table
        # The heading's unit comes first, as a title or another column may mention the other.
        header = max((number for number in lines if number < min(cells)), default=0)
        remarks = [
            line for n, line in enumerate(text.splitlines(), 1) if n < header or n not in lines
        ]
        stated = _stated_units("\n".join([heading, *cells.values()]))
        stated = stated or _stated_units("\n".join(remarks))
        lines = {number: _bare(cell) for number, cell in cells.items()}
    else:
        shown_unit, lines = column_without_heading(_data_lines(lines), unit)
        stated = {shown_unit} if shown_unit else _stated_units(text)
        lines = _without_notes(lines)
    chosen = _choose_unit(unit, stated)
    _check_no_thousands(lines, unit or next(iter(stated), None))
    return tuple(_parse(lines, chosen)), chosen


def _stated_units(text: str) -> set[str]:
    """Return the units of the list, but not those of remarks such as `B1 = 42 Hz`."""
    units: set[str] = set()
    for line in text.lower().splitlines():
        if not _STARTS_WITH_NUMBER.match(line):
            line = re.sub(r"(?<=\d) ?(ppm|k?hz)", "", line)
        units.update(UNIT.findall(line))
    if "khz" in units:
        raise InputError("the offsets are in kHz. List them in Hz or ppm.")
    return units


def _choose_unit(requested: str | None, stated: set[str]) -> str:
    if requested and stated and requested not in stated:
        raise InputError(
            f"the file says {stated.pop()}, but the offset unit is set to {requested}. Correct one."
        )
    if not requested and len(stated) > 1:
        raise InputError("the file mentions both ppm and Hz. Choose with `offset_unit`.")
    return requested or next(iter(stated), "ppm")


def _without_comments(text: str) -> Lines:
    """Return the filled lines, less comments and what programs print around their numbers."""
    if re.search(r'(?m)^(?:[\d.]*[,;\t])? *"?\(\d+([.,]\d+)?\)', text):
        raise InputError("numbers in round brackets may be negative. Write a minus sign instead.")
    lines = {}
    is_series = re.search(r"(?m)^(Name: .*)?dtype: \w+\s*$", text)
    for number, line in enumerate(text.splitlines(), 1):
        # A spreadsheet's error, such as #REF!, stands for an entry and is no comment.
        line = re.sub(r"#(N/A|(DIV/0|REF|VALUE|NUM|NULL|NAME)[!?])", "NaN", line)
        line = re.sub(r"^#(?=[,;\t]\w)", "frame", line)
        line = re.split(r"[#%]|//", line, maxsplit=1)[0]
        if is_series:
            line = re.sub(r"^\d+\s+(?=\S)", "", line)
        line = re.sub(
            rf"(?:\w+\.)?linspace\(\s*({NUMBER})\s*,\s*({NUMBER})\s*,\s*(?:num=)?(\d+)\s*\)",
            r"linspace@\1@\2@\3",
            line,
        )
        for pattern, problem in _REFUSED.items():
            if found := re.search(pattern, line):
                raise InputError(f"line {number} has {found[0].strip()[-30:]!r}, which {problem}.")
        line = _PRINTED.sub("", line.partition("...")[0])
        if line.strip(" \t,;"):
            lines[number] = line
    return lines


def _bare(line: str) -> str:
    """Strip a line of units, brackets and quotes, and of spaces that separate nothing."""
    line = re.sub(r"(?<=\d)['’](?=\d{3}\b)", " ", UNIT.sub("", line))  # noqa: RUF001
    line = " ".join(re.sub(r"""[\[\](){}"'‘’“”;]""", " ", line).split())  # noqa: RUF001
    return re.sub(r"\+/?-", "±", re.sub(" ?: ?", ":", line))


def _data_lines(lines: Lines) -> Lines:
    """Return the lines under the title and the header, without a label in front of them."""
    data: Lines = {}
    n_below = len(lines)
    for number, following in zip(lines, [*lines.values(), ""][1:], strict=True):
        line, n_below = _bare(lines[number]), n_below - 1
        if not data and not _STARTS_WITH_ENTRY.match(line):
            line = _after_label(lines[number], n_below)
        elif not data and _is_title(line, following):
            continue
        if line:
            data[number] = line
    # pandas heads a column that has no name with 0.
    if [line.replace(",", " ").split() for line in data.values()][:1] == [["0"]]:
        rest = dict(list(data.items())[1:])
        if len(rest) > 2 and all(re.match(rf"{i}[ ,]\S+$", x) for i, x in enumerate(rest.values())):
            return rest
    return data


def _after_label(line: str, n_lines_below: int) -> str:
    """Return the entries behind a label, as in `w = [-3 0`, or nothing for a header or a title."""
    rest = re.sub(r"^.*?(?:[=:]|<-)|^[^\s,]*", "", _bare(line), count=1).strip()
    plain = re.sub(rf"linspace|{M0}|{MISSING}", "0", rest)
    if "linspace@" in line:
        return rest or _bare(line)
    if not re.fullmatch(r"[-+±\d.,:eE\s]*", plain):
        return ""
    # A single number is a remark such as `B1 = 2` or a count, unless the label opens the list.
    opens_list = re.search(r"(?i)(=|<-)\s*[\[(]|^\W*(w|offsets?\w*)\s*[=:]", line)
    is_count = rest == str(n_lines_below)
    return rest if len(re.findall(NUMBER, plain)) > 1 or (opens_list and not is_count) else ""


def _is_title(line: str, following: str) -> bool:
    """Tell whether a line that starts with a number is a title, such as `7 T protocol`."""
    is_above_header = re.match(r"\d.*[a-zA-Z]", line) and _is_header(following)
    return bool(is_above_header or _STARTS_WITH_QUANTITY.match(line))


def _is_header(line: str) -> bool:
    return bool(re.fullmatch(r"(?i)\D*(offset|ppm|hz)\D*", line))


def _without_notes(lines: Lines) -> Lines:
    """Drop the words that follow the offsets of a column, as in `3.5 amide`."""
    note = rf"[ ,]+(?!{MISSING}|linspace)[^\W\d](?!\d+$(?<!0))(?:[^\d]|(?<=[a-zA-Z])\d)*$"
    bare = {
        number: re.sub(rf"(?<=[\d.]){note}", "", line).strip(",") for number, line in lines.items()
    }
    if not all(re.fullmatch(rf"{NUMBER}|[-+]?\d+,\d+|{M0}", line) for line in bare.values()):
        return lines
    # A first line such as `7 rats` may as well be a title, and is left to be refused.
    for number, line in list(lines.items())[:1]:
        if line[0].isdigit() and not re.search(rf"\b{M0}\b", line):
            bare[number] = line
    return bare


def _parse(lines: Lines, unit: str) -> list[float]:
    words = [(number, word) for number, line in lines.items() for word in line.split()]
    if _has_decimal_commas([word for _, word in words]):
        words = [(number, word.replace(",", ".")) for number, word in words]
    offsets: list[float] = []
    for number, word in words:
        for entry in filter(None, word.split(",")):
            with about(f"line {number} has {entry[:30]!r}"):
                offsets += _m0(lines[number], unit) if re.fullmatch(M0, entry) else _expand(entry)
            if len(offsets) > MAX_OFFSETS:
                raise InputError(f"the list is past the limit of {MAX_OFFSETS:,} offsets.")
    if not offsets:
        raise InputError("the file holds no numbers. List one offset per frame.")
    return offsets


def _m0(line: str, unit: str) -> list[float]:
    """Return the offset for the word M0, unless it may be the label of a number on its line."""
    numbers = [abs(float(number)) for number in re.findall(NUMBER, re.sub(M0, "", line))]
    if unit == "hz" or len(numbers) == 1 or max(numbers, default=0) >= abs(M0_LISTED_PPM) / 2:
        raise InputError(
            "write each M0 frame as one number, such as -300 ppm or -100000 Hz, and start "
            "comments with #."
        )
    return [M0_LISTED_PPM]


def _has_decimal_commas(words: list[str]) -> bool:
    """Tell whether commas stand for decimal points, as in `-3,5`, and not between numbers."""
    numbers = [number for word in words for number in word.split(":")]
    with_comma = [number for number in numbers if "," in number]
    if len(numbers) < 2 or not with_comma or any("." in number for number in numbers):
        return False
    return all(re.fullmatch(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?", number) for number in with_comma)


def _check_no_thousands(lines: Lines, unit: str | None) -> None:
    """Refuse `1,050`, `1 050` and in Hz `1.050`, where the mark may well separate thousands."""
    numbers = [word.strip("+-,") for line in lines.values() for word in line.split()]
    commas = [number for number in numbers if "," in number]
    points = [number for number in numbers if "." in number]
    grouped = r"[1-9]\d{0,2}(%s\d{3})+([.,]\d+)?"
    marked = []
    if len(numbers) > 1 and (unit != "ppm" or points):
        marked += commas if all(re.fullmatch(grouped % ",", n) for n in commas) else []
    whole = any(number.isdecimal() and number.strip("0") for number in numbers)
    if unit == "hz" and (whole or commas):
        marked += points if all(re.fullmatch(r"\d\d?\.\d{3}(,\d+)?", n) for n in points) else []
    spaced = [line.lstrip("+-") for line in lines.values() if " " in line]
    if len(spaced) < len(lines) and all(re.fullmatch(grouped % " ", line) for line in spaced):
        marked += spaced
    if marked:
        raise InputError(
            f"the mark in {marked[0]} may separate thousands or decimals. Write the numbers "
            "without thousands separators, and decimals as in 1.05."
        )


def _expand(entry: str) -> list[float]:
    """Expand a number, a linspace, or a MATLAB range `first:last` or `first:step:last`."""
    if found := re.fullmatch(rf"linspace@({NUMBER})@({NUMBER})@(\d+)", entry):
        first, last, count = map(float, found.groups())
        if not 2 <= count <= MAX_OFFSETS:
            raise InputError(f"linspace needs a count from 2 to {MAX_OFFSETS:,}.")
        return [first + (last - first) * i / (count - 1) for i in range(int(count))]
    if "±" in entry:
        raise InputError(
            "it does not say which sign was measured first, and the wrong order swaps amide and "
            "NOE. List both offsets in the order of the frames."
        )
    if not re.fullmatch(f"{NUMBER}(?::{NUMBER}){{0,2}}", entry):
        raise InputError(
            "this is not a number. List one offset per frame, and start comments with #."
        )
    first, *rest = map(float, entry.split(":"))
    if not rest:
        return [first]
    step = rest[0] if len(rest) == 2 else 1.0
    n_steps = (rest[-1] - first) / step if step else math.inf
    if not 0 <= n_steps < MAX_OFFSETS:
        raise InputError("the range is empty or too long. Write it as first:step:last.")
    return [first + i * step for i in range(math.floor(n_steps + 1e-9) + 1)]
