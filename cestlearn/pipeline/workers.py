"""Work on several scans at once, each in a process: reading and drawing hold the interpreter."""

import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from cestlearn.core.second_process import CAN_FORK
from cestlearn.core.threads import usable_cores

_LEAST_GAIN_S = 1.5 if CAN_FORK else 10.0
"""What processes must promise to save. Each imports matplotlib, and without a fork torch too."""
_SHARE_OF_MEMORY = 0.5
_MOST_WITHOUT_KNOWN_MEMORY = 4

Launch = Callable[[Path, Sequence[Callable[[], Any]]], list[Any]]
"""Runs tasks as jobs that log in a folder, and returns their results."""


@dataclass(frozen=True)
class Spreading:
    """Where a table's scans are worked on."""

    jobs: int | None = None
    """The number of processes, or of a launcher's jobs. None chooses it."""
    launch: Launch | None = None
    on_gpu: bool = False
    prepare: Callable[[], object] = tuple
    """Gives a fresh interpreter what this one has, such as the user's plugins."""


class Cost(NamedTuple):
    """What one scan took in this process, in seconds on the clock and summed over the cores."""

    wall_s: float
    cpu_s: float


def count_workers(spreading: Spreading, n_scans: int, cost: Cost | None) -> int:
    """Return how many processes should share the scans that are left. 1 means this one alone.

    Unless the user has chosen, there are several only if the last scan's `cost` promises a gain,
    and no more than the cores and the memory allow.
    """
    if spreading.jobs:
        return min(spreading.jobs, n_scans)
    if cost is None or spreading.on_gpu:
        return 1
    count = max(1, min(usable_cores(), n_scans, _room_for_processes()))
    # A scan that took longer than its work was kept waiting by a busy machine.
    gain_s = n_scans * min(cost) - math.ceil(n_scans / count) * cost.cpu_s
    return count if gain_s > max(_LEAST_GAIN_S, 0.1 * n_scans * min(cost)) else 1


@contextmanager
def in_processes(
    work: Callable[[Any], Any], tasks: Sequence[Any], count: int, spreading: Spreading
) -> Iterator[Iterator[Any]]:
    """Yield the results of `work` in the order of `tasks`. No process outlasts the block."""
    threads = max(1, usable_cores() // count) if spreading.jobs else 1
    # After a fork, neither OpenMP's threads nor a GPU can be used.
    forks = CAN_FORK and threads == 1 and not spreading.on_gpu
    context = multiprocessing.get_context("fork" if forks else "spawn")
    others = set(multiprocessing.active_children())
    arguments = (_ByValue(work), threads, tuple if forks else spreading.prepare)
    pool = ProcessPoolExecutor(count, context, _start, arguments)
    try:
        with warnings.catch_warnings():  # Our other threads are idle, and hold no lock.
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            futures = [pool.submit(_do, task) for task in tasks]
        yield (future.result() for future in futures)
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        pool.shutdown()


@dataclass
class _ByValue:
    """A function that reaches a fresh interpreter whole, with its closures and users' classes."""

    function: Callable[[Any], Any]

    def __call__(self, task: Any) -> Any:
        return self.function(task)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.function),)


_work: Callable[[Any], Any]


def _start(work: Callable[[Any], Any], threads: int, prepare: Callable[[], object]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command answers Ctrl-C for all.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # A killed worker must not hold the command's lock.
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    torch.set_num_threads(threads)
    prepare()


def _do(task: Any) -> Any:
    return _work(task)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _room_for_processes() -> int:
    """Return how many processes with this one's peak of memory fit beside it."""
    if sys.platform == "win32":
        return _MOST_WITHOUT_KNOWN_MEMORY
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):  # A container's limit.
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", usable_cores())):
        if (megabytes := os.environ.get(name, "")).isdecimal() and int(megabytes):
            limits.append(int(megabytes) * 2**20 * count)
    return int(_SHARE_OF_MEMORY * min(limits) / peak)
