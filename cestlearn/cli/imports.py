"""Importing torch is the longest step of a short command."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Keep the garbage collector off the block's imports, now and when Python exits."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # SciPy and Numba are imported later.
        gc.enable()
        atexit.register(gc.freeze)  # Or their objects would be searched on the way out.


@contextmanager
def set_up_for_scans() -> Iterator[None]:
    """Prepare a fresh process for `fit` or `predict`, and start its second one."""
    from cestlearn.core.second_process import second_process
    from cestlearn.preprocessing.nonnegative import get_ready_to_solve
    from cestlearn.report.pictures import get_ready_to_draw

    # Idle threads of torch and NumPy would spin, and take the cores from those that have work.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with second_process(get_ready_to_solve, get_ready_to_draw):
        yield
