"""Small matrices gain nothing from many threads, and on a busy machine wait for the slowest."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch


@contextmanager
def at_most_threads(limit: int) -> Iterator[None]:
    """Limit torch's threads within the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(limit, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)


one_thread = partial(at_most_threads, 1)
