"""Offset lists as people type them."""

import math
import re
import unicodedata

from cestlearn.core.errors import InputError

MAX_OFFSETS = 10_000
_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_UNIT = re.compile(r"(?<![a-z])(ppm|k?hz)(?![a-z])", re.IGNORECASE)
_STARTS_WITH_NUMBER = re.compile(r"""[,\s\["]*[-+−]?\.?\d|(?i:nan|inf)\b""")


def parse_offsets(text: str, unit: str | None) -> tuple[tuple[float, ...], str]:
    """Return the offsets in a text, and their unit. Without `unit`, the text's own holds."""
    text = unicodedata.normalize("NFKC", text)
    unit = _choose_unit(unit, _stated_units(text))
    return tuple(_parse(text, unit)), unit


def _stated_units(text: str) -> set[str]:
    """Return the units of the list, but not those of remarks such as `B1 = 42 Hz`."""
    units: set[str] = set()
    for line in text.lower().splitlines():
        if not _STARTS_WITH_NUMBER.match(line):
            line = re.sub(r"(?<=\d) ?(ppm|k?hz)", "", line)
        units.update(_UNIT.findall(line))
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


def _parse(text: str, unit: str) -> list[float]:
    if len(re.findall(r'(?m)^\s*"?\([\d.,]+\)', text)) > 1:
        raise InputError("numbers in round brackets may be negative. Write a minus sign instead.")
    words = _data_words(text)
    if unit == "hz":
        _check_no_thousands([word for _, word in words])
    if _has_decimal_commas([word for _, word in words]):
        words = [(line, word.replace(",", ".")) for line, word in words]
    offsets: list[float] = []
    for line, word in words:
        for entry in filter(None, word.split(",")):
            if not re.fullmatch(f"{_NUMBER}(?::{_NUMBER}){{0,2}}", entry):
                raise InputError(
                    f"line {line} has {entry[:30]!r}, which is not a number. List one offset per "
                    "frame, and start comments with #."
                )
            offsets += _expand(entry)
            if len(offsets) > MAX_OFFSETS:
                raise InputError(f"the list is past the limit of {MAX_OFFSETS:,} offsets.")
    if not offsets:
        raise InputError("the file holds no numbers. List one offset per frame.")
    return offsets


def _data_words(text: str) -> list[tuple[int, str]]:
    """Return the words that should be numbers, each with its line number."""
    words: list[tuple[int, str]] = []
    for number, line in enumerate(text.replace("−", "-").replace("\u2013", "-").splitlines(), 1):
        line = re.split(r"[#%]|//|\.\.\.", line, maxsplit=1)[0]
        line = " ".join(re.sub(r"""[\[\](){}"'‘’“”;]""", " ", _UNIT.sub("", line)).split())  # noqa: RUF001
        if not words and not _STARTS_WITH_NUMBER.match(line):
            # A header, unless it is a label in front of nothing but numbers.
            line = re.sub(r"^.*?[=:]|^[^\s,]*", "", line, count=1)
            if not re.fullmatch(r"[-+\d.,:eE\s]*", line) or len(re.findall(_NUMBER, line)) < 2:
                continue
        words += [(number, word) for word in re.sub(" ?: ?", ":", line).split()]
    return words


def _has_decimal_commas(words: list[str]) -> bool:
    """Tell whether commas stand for decimal points, as in `-3,5`, and not between numbers."""
    numbers = [number for word in words for number in word.split(":")]
    with_comma = [number for number in numbers if "," in number]
    if len(numbers) < 2 or not with_comma or any("." in number for number in numbers):
        return False
    return all(re.fullmatch(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?", number) for number in with_comma)


def _check_no_thousands(words: list[str]) -> None:
    """Refuse `1,050` or `1.050` beside whole numbers, which in Hz may well mean a thousand."""
    numbers = [word.lstrip("+-") for word in words]
    marked = [number for number in numbers if not number.isdecimal()]
    whole = any(number.isdecimal() and number.strip("0") for number in numbers)
    if marked and whole and all(re.fullmatch(r"\d\d?[.,]\d{3}", number) for number in marked):
        raise InputError(
            f"the mark in {marked[0]} may separate thousands or decimals. Write the numbers "
            "without thousands separators."
        )


def _expand(entry: str) -> list[float]:
    """Expand a number, or a MATLAB range `first:last` or `first:step:last`."""
    first, *rest = map(float, entry.split(":"))
    if not rest:
        return [first]
    step = rest[0] if len(rest) == 2 else 1.0
    n_steps = (rest[-1] - first) / step if step else math.inf
    if not 0 <= n_steps < MAX_OFFSETS:
        raise InputError(f"the range {entry} is empty or too long. Write it as first:step:last.")
    return [first + i * step for i in range(math.floor(n_steps + 1e-9) + 1)]
