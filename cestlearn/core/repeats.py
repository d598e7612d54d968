"""The user's choice among a series' repeats or time points. Imported without torch."""

import re
from typing import Any, Literal

from cestlearn.core.errors import InputError

Repeats = Literal["average", "each"] | tuple[int, ...]
"""Numbers count from 1, and several are averaged."""
MAX_REPEATS = 1000


def parse_repeats(value: Any) -> Repeats | None:
    """Read a choice of repeats: `average`, `each`, or numbers and ranges such as `1 3-4`."""
    if value is None:
        return None
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    text = text.strip().lower()
    if text in ("average", "each"):
        return "average" if text == "average" else "each"
    ranges = [
        re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", word) for word in re.split(r"[\s,;]+", text)
    ]
    bounds = [(int(found[1]), int(found[2] or found[1])) for found in ranges if found]
    if len(bounds) < len(ranges) or not all(1 <= a <= b <= MAX_REPEATS for a, b in bounds):
        raise InputError("the repeats must be average, each, or numbers from 1 such as 1 2")
    return tuple(sorted({n for first, last in bounds for n in range(first, last + 1)}))
