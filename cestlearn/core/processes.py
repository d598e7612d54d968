"""Processes that work for a command, and never outlast it."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

CAN_FORK = sys.platform == "linux"


@contextmanager
def process_pool(
    count: int, may_fork: bool, prepare: Callable[[], object] = tuple
) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose processes call `prepare` first, and are killed when the block ends."""
    context = multiprocessing.get_context("fork" if CAN_FORK and may_fork else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, context, _start, (prepare,))
    try:
        yield pool
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        pool.shutdown()


def _start(prepare: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command answers Ctrl-C for all.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
