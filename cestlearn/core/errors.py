"""Errors that the user can act on. The command line prints them without a traceback.

A message names a Python argument in backticks, and the command line spells it as its own option.
"""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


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


@contextmanager
def users_code(what: object) -> Iterator[None]:
    """Report a fault in a user's module by its last line outside the libraries."""
    try:
        yield
    except CestlearnError:
        raise
    except Exception as error:
        libraries = (sysconfig.get_path("purelib"), str(Path(__file__).parents[1]), "<")
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        where = f" in line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
        cause = " ".join(str(error).split())
        raise InputError(f"{what} fails{where}: {type(error).__name__}: {cause}") from error


@contextmanager
def device_errors() -> Iterator[None]:
    """Give a remedy for what torch reports of a full or limited device. It imports no torch."""
    try:
        yield
    except RuntimeError as error:
        text = str(error)
        if "DefaultCPUAllocator" in text:
            raise MemoryError(text) from error
        if "out of memory" in text or "_ALLOC_FAILED" in text:
            raise CestlearnError(
                "the GPU has run out of memory. End the other programs that use it, run fewer jobs "
                "at once, lower the batch size of a training, or use the CPU."
            ) from error
        if "not currently implemented for the MPS device" in text:
            raise CestlearnError(
                "this version of torch cannot do a step on Apple's GPU. Use `device='cpu'`."
            ) from error
        raise


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse `purpose` unless `modules` are installed, and name the extra that brings them."""
    if not all(map(find_spec, modules)):
        raise CestlearnError(
            f"{purpose} needs more packages. In cestlearn's folder, run: pip install '.[{extra}]'"
        )


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest valid spelling, or else every choice."""
    choices = list(choices)
    closest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean '{closest[0]}'?" if closest else f"Choose from: {', '.join(choices)}."


def listed(names: Sequence[str]) -> str:
    """Join names for a sentence, as in "amide, NOE and MT"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
