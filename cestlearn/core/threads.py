"""Running work that lets go of the interpreter, such as kernels and zlib, on every core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_tasks(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Plain threads, because Numba's own would load a second OpenMP runtime beside torch's."""
    if len(tasks) == 1:  # KALE makes many small calls, each quicker than starting a thread.
        return [work(tasks[0])]
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(work, tasks))
