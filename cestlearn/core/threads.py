"""Running work that lets go of the interpreter, such as kernels and zlib, on every core."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from cestlearn.core.precision import full_precision

Task = TypeVar("Task")
Result = TypeVar("Result")
_ROWS_PER_PRODUCT = 4096


def run_tasks(
    work: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int | None = None
) -> list[Result]:
    """Do `work` on each task in plain threads. Numba's own would load a second OpenMP runtime."""
    n_threads = n_threads or torch.get_num_threads()
    if min(len(tasks), n_threads) <= 1:  # Many calls are quicker than the start of a thread.
        return list(map(work, tasks))
    with ThreadPoolExecutor(n_threads) as threads:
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


@contextmanager
def at_most_threads(limit: int) -> Iterator[None]:
    """Limit torch's threads within the block.

    Small matrices gain nothing from many threads, and on a busy machine wait for the slowest.
    With one thread, a long sum also rounds alike on any number of cores.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(min(limit, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)


one_thread = partial(at_most_threads, 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's small matrices on one thread, as its others spin for long after each call."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # `fit_spectra` does without it.

    return ThreadpoolController()


def on_single_cores(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Do `work` on each task, and give each one core.

    A matrix product on several rounds differently for each number of them, and results would
    depend on the computer and on how a study is spread.
    """
    n_threads = torch.get_num_threads()
    with one_thread():
        return run_tasks(work, tasks, n_threads)


def by_batches(work: Callable[..., Tensor], size: int, *by_row: Tensor) -> Tensor:
    """Apply `work` to batches of `size` rows, on a core each, and join the results row for row."""
    batches = list(zip(*(rows.split(size) for rows in by_row), strict=True))
    if not _are_plain_values(by_row):
        return torch.cat([work(*batch) for batch in batches])
    joined, lock = list[np.ndarray](), Lock()

    def run(number: int) -> None:
        result = work(*batches[number]).numpy()
        with lock:
            if not joined:  # NumPy asks for huge pages, which fill much sooner than torch's.
                joined.append(np.empty((len(by_row[0]), *result.shape[1:]), result.dtype))
        joined[0][number * size :][:size] = result

    on_single_cores(run, range(len(batches)))
    return torch.from_numpy(joined[0])


def _are_plain_values(tensors: Sequence[Tensor]) -> bool:
    """Tell whether NumPy can hold the tensors, and torch follows no derivative or trace of them."""
    is_followed = torch.jit.is_tracing() or torch.compiler.is_compiling()
    is_followed |= forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    return not is_followed and all(
        one.is_cpu and not one.requires_grad and one.dtype != torch.bfloat16 for one in tensors
    )


@full_precision()
def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """Return `rows @ matrix` for rows (..., n), alike on any number of cores."""
    if not rows.is_cpu or matrix.requires_grad:
        return rows @ matrix
    flat = rows.reshape(rows.shape[:-1].numel(), rows.shape[-1])
    result = by_batches(lambda batch: batch @ matrix, _ROWS_PER_PRODUCT, flat)
    return result.view(*rows.shape[:-1], matrix.shape[1])
