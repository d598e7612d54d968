"""Running work that lets go of the interpreter, such as kernels and zlib, on every core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import torch

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_tasks(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Do `work` on each task in plain threads. Numba's own would load a second OpenMP runtime."""
    if len(tasks) == 1:  # KALE makes many small calls, each quicker than starting a thread.
        return [work(tasks[0])]
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        # Each task gets the caller's context, where its cautions are collected.
        futures = [threads.submit(copy_context().run, work, task) for task in tasks]
        try:
            return [future.result() for future in futures]
        finally:
            threads.shutdown(cancel_futures=True)


def usable_cores() -> int:
    """Return torch's count, which follows OMP_NUM_THREADS, within what a scheduler has granted."""
    counts = [torch.get_num_threads()]
    if hasattr(os, "sched_getaffinity"):
        counts.append(len(os.sched_getaffinity(0)))
    if (granted := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
        counts.append(int(granted))
    return min(counts)
