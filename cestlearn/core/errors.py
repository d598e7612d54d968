"""Errors that the user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CestlearnError(Exception):
    """A problem whose message names the cause and the remedy."""


class InputError(CestlearnError, ValueError):
    """A file, array or setting that cannot be used as it is."""


class ProtocolError(InputError):
    """A scan that was not acquired the way a model or the rest of its study was."""


class OutputError(CestlearnError):
    """An output folder that must not be written to."""


class ConvergenceError(CestlearnError):
    """A solver that ran out of iterations."""


@contextmanager
def about(source: object) -> Iterator[None]:
    """Name `source` in input errors raised by code that sees only arrays."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest valid spelling, or else every choice."""
    choices = list(choices)
    closest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean '{closest[0]}'?" if closest else f"Choose from: {', '.join(choices)}."
