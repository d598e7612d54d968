"""What a subjects table's own columns, such as `group` and `time_h`, say about a study."""

import re
from collections.abc import Iterable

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
