"""How the Numba kernels are compiled.

Numba keeps the result beside the source or, in a read-only install, in the user's cache folder.
It watches only the entry point's file: after an edit to what that imports, touch `numba_*.py`.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For functions that only compiled code calls."""


def entry_point(function: Callable[..., None]) -> Any:
    """Compile a kernel that Python calls, and keep it on disk for the next run."""
    try:
        return njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:  # Neither place can be written, as in some containers.
        return njit(nogil=True, error_model="numpy")(function)
