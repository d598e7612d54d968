"""Cautions: reasons to doubt a result that do not stop the work.

A caution is raised where it is found. Whoever writes a report collects those of its own block.
"""

import contextlib
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_NOT_THE_USERS = (str(Path(__file__).parents[1]), contextlib.__file__)
"""Our own files, and the one through which our decorators call."""


class CestWarning(UserWarning):
    """A reason to doubt a result. `subject` is the scan or model that it is about, or None."""

    def __init__(self, text: str, subject: str | None = None):
        super().__init__(text, subject)
        self.text, self.subject = text, subject

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}" if self.subject else self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CestWarning) and self.args == other.args

    def __hash__(self) -> int:
        return hash(self.args)


# A notebook cell that runs again must warn again. The user's own filters come first.
warnings.simplefilter("always", CestWarning, append=True)

_subject: ContextVar[str | None] = ContextVar("subject", default=None)
_collectors: ContextVar[tuple[tuple[list[CestWarning], bool], ...]] = ContextVar(
    "collectors", default=()
)


def caution(text: str) -> None:
    """Raise a `CestWarning` about the current subject."""
    repeat_cautions([CestWarning(text)])


def repeat_cautions(cautions: Iterable[CestWarning]) -> None:
    """Raise cautions that were collected earlier, as in a cache or in another process."""
    for given in cautions:
        warning = CestWarning(given.text, given.subject or _subject.get())
        for found, silent in reversed(_collectors.get()):
            if warning in found:
                break
            found.append(warning)
            if silent:
                break
        else:
            # It points at the user's line, which is the first outside the package.
            files = (frame.filename for frame in reversed(traceback.extract_stack()))
            depth = next((n for n, f in enumerate(files) if not f.startswith(_NOT_THE_USERS)), 0)
            warnings.warn(warning, stacklevel=depth + 1)


@contextmanager
def collect_cautions(silent: bool = False) -> Iterator[list[CestWarning]]:
    """Yield a list that gains each distinct caution of the block. If `silent`, they end there."""
    found: list[CestWarning] = []
    token = _collectors.set((*_collectors.get(), (found, silent)))
    try:
        yield found
    finally:
        _collectors.reset(token)


@contextmanager
def cautions_about(subject: str | None) -> Iterator[None]:
    """Make `subject` the subject of the block's cautions."""
    token = _subject.set(subject)
    try:
        yield
    finally:
        _subject.reset(token)
