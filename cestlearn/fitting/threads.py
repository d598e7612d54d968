"""Running compiled kernels on every core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Task = TypeVar("Task")


def run_tasks(work: Callable[[Task], None], tasks: Sequence[Task]) -> None:
    """Plain threads, because Numba's own would load a second OpenMP runtime beside torch's."""
    if len(tasks) == 1:  # KALE makes many small calls, each quicker than starting a thread.
        work(tasks[0])
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(work, tasks))
