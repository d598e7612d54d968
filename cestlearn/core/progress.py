"""Progress on standard error: bars in a terminal, and plain lines in a log."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(description: str, total: int, unit: str) -> "tqdm[Any]":
    return tqdm(desc=description, total=total, unit=unit, leave=False, disable=None)


def each(items: Iterable[Item], description: str, unit: str) -> Iterator[Item]:
    """Iterate with a bar, after a line that stays."""
    items = list(items)
    say(f"{description}: {len(items)} {unit}{'s' * (len(items) != 1)}")
    with bar(description, len(items), unit) as progress:
        for item in items:
            yield item
            progress.update()
