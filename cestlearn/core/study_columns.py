"""What a subjects table's own columns, such as `group` and `time_h`, say about a study."""

import re
from collections.abc import Iterable, Mapping

INDIVIDUAL, REPEAT = "individual", "repeat"
"""The columns that tie the scans of one person or animal together, and count its repeats."""
_TIME = re.compile(
    r"(?<![a-z])(time|timepoint|minutes?|hours?|days?|weeks?|months?|visit|session)(?![a-z])"
)
_NO_TIME_POINT = re.compile(r"(?<![a-z])(age|saturation|sat|echo|recovery|repetition)(?![a-z])")
_INDIVIDUAL = re.compile(r"(individual|animal|patient|participant|volunteer|rat|mouse)([ _]?id)?")


def time_columns(names: Iterable[str]) -> list[str]:
    """Return the columns whose headings name a time point, such as `time_h`, `Day` or `visit`."""
    return [n for n in names if _TIME.search(n.lower()) and not _NO_TIME_POINT.search(n.lower())]


def individual_columns(names: Iterable[str]) -> list[str]:
    """Return the columns that say whose scan it is, such as `animal` or `patient_id`."""
    return [name for name in names if _INDIVIDUAL.fullmatch(name.lower())]


def split_repeat(scan: str) -> tuple[str, str | None]:
    """Split the name of a time point, such as `rat_repeat_2`, into its subject and its number."""
    found = re.fullmatch(r"(.+)_repeat_(\d+)", scan)
    return (found[1], found[2]) if found else (scan, None)


def with_repeat(scan: str, columns: Mapping[str, str]) -> dict[str, str]:
    """Add to a time point's columns whose it is and which."""
    subject, number = split_repeat(scan)
    return {INDIVIDUAL: subject, **columns, REPEAT: number} if number else dict(columns)
