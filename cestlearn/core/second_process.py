"""A second process for the work of a command that needs a slow import, but no torch.

Importing matplotlib or SciPy, and drawing, hold the interpreter for as long as the fit of a volume
takes. The second process imports them while the command imports torch, and draws while it writes.
"""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

Result = TypeVar("Result")
CAN_FORK = sys.platform == "linux"


class _SecondProcess:
    """A process at the end of a pipe. A process pool would hang if it died while it answered."""

    def __init__(self, get_ready: Sequence[Callable[[], object]]):
        context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
        self._pipe, its_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(its_end, self._pipe, get_ready))
        self._process.start()
        its_end.close()
        self.calls, self.cpu_s = ThreadPoolExecutor(1), 0.0

    def ask(self, call: Callable[[], Result]) -> Result:
        """Have it make a call. This raises an error if the call fails or the process has died."""
        self._pipe.send(call)
        result, seconds = self._pipe.recv()
        self.cpu_s += seconds
        return result

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self.calls.shutdown(cancel_futures=True)
        self._pipe.close()


_started: dict[int, _SecondProcess] = {}
"""By the process that has started it, as a table's forked workers must work for themselves."""


def in_second_process(function: Callable[..., Result], *arguments: Any) -> Callable[[], Result]:
    """Start a call in the second process, and return a function that waits for its result.

    Without that process, the call is made here when its result is first wanted. So is one that
    has failed there, which then shows its error.
    """
    here = cache(call := partial(function, *arguments))
    if not (second := _started.get(os.getpid())):
        return here
    future = second.calls.submit(second.ask, call)
    return lambda: here() if future.exception() else future.result()


def cpu_seconds() -> float:
    """Return the processor time of this process, with that of its calls in the second one."""
    return time.process_time() + sum(second.cpu_s for second in _started.values())


@contextmanager
def second_process(*get_ready: Callable[[], object]) -> Iterator[None]:
    """Keep a second process within the block, which first makes the calls `get_ready`.

    Enter the block before torch is imported.
    """
    with suppress(OSError):  # The system allows no further process.
        _started[os.getpid()] = _SecondProcess(get_ready)
    try:
        yield
    finally:
        if second := _started.pop(os.getpid(), None):
            second.end()


def _serve(pipe: Connection, other_end: Connection, get_ready: Sequence[Callable[[], Any]]) -> None:
    """Answer calls until the command ends, or until one fails."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command answers Ctrl-C.
    other_end.close()
    with suppress(Exception):
        for step in get_ready:
            step()
        while True:
            call, start = pipe.recv(), time.process_time()
            pipe.send((call(), time.process_time() - start))
