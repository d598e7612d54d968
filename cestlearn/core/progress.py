"""Progress on standard error: bars in a terminal or a notebook, and plain lines in a log."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def say(message: str) -> None:
    """Print a line above any bars."""
    tqdm.write(message, file=sys.stderr)


def in_notebook() -> bool:
    """Tell whether this code runs in a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def bar(description: str, total: int, unit: str) -> "tqdm[Any]":
    """Open a progress bar, which stays hidden in a log."""
    hidden = False if in_notebook() else None  # A notebook is no terminal to tqdm.
    return tqdm(desc=description, total=total, unit=unit, leave=False, disable=hidden)


def each(items: Iterable[Item], description: str, unit: str) -> Iterator[Item]:
    """Iterate with a bar, after a line that stays."""
    items = list(items)
    say(f"{description}: {len(items)} {unit}{'' if len(items) == 1 else 's'}")
    with bar(description, len(items), unit) as progress:
        for item in items:
            yield item
            progress.update()
