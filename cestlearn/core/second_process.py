"""A second process for the work of a command that needs a slow import, but no torch.

Importing matplotlib or SciPy, and drawing, hold the interpreter for as long as the fit of a volume
takes. The second process imports them while the command imports torch, and draws while it writes.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeVar

from cestlearn.core.processes import process_pool

Result = TypeVar("Result")

_pools: dict[int, Executor] = {}
"""By the process that has started them, as a table's forked workers must work for themselves."""
_seconds_aside: list[float] = []


def aside(function: Callable[..., Result], *arguments: Any) -> Callable[[], Result]:
    """Start a call in the second process, and return a function that waits for its result.

    Without that process, the call is made here when its result is first wanted.
    """
    here = cache(partial(function, *arguments))
    if pool := _pools.get(os.getpid()):
        with suppress(BrokenExecutor):
            future = pool.submit(_timed, function, *arguments)
            future.add_done_callback(_note_time)
            # If that process was killed or the call has failed, it is repeated where errors show.
            return lambda: here() if future.exception() else future.result()[0]
    return here


def cpu_seconds() -> float:
    """Return the processor time of this process, with that of its calls `aside`."""
    return time.process_time() + sum(_seconds_aside)


def _timed(function: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def _note_time(future: Future[tuple[Any, float]]) -> None:
    if not future.cancelled() and not future.exception():
        _seconds_aside.append(future.result()[1])


@contextmanager
def second_process(*get_ready: Callable[[], object]) -> Iterator[None]:
    """Serve `aside` within the block, after the calls `get_ready`. Enter before importing torch."""
    with process_pool(1, may_fork=True) as pool:
        for step in get_ready:
            pool.submit(step)
        _pools[os.getpid()] = pool
        try:
            yield
        finally:
            _pools.clear()
