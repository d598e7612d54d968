"""How the Numba kernels are compiled.

Numba keeps the result beside the source or, in a read-only install, in the user's cache folder.
It watches only the entry point's file, so the result's name holds a checksum of the shared ones.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_SHARED = ("compiling", "lanes", "numba_lorentzians", "numba_steps", "symbols", "kmeans")
_CONSTANTS = ("../solver", "../../physics/propagation")
_INNER: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
inner = njit(**_INNER)
"""For functions that only compiled code calls."""
borrowing = njit(**_INNER, _nrt=False)
"""For those that also make no array, and so need not count references to the ones they get."""


class _QuickCache(FunctionCache):
    """Numba's own first imports all that it could compile, and SciPy, which takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load a compiled kernel, which needs only Numba's runtime, or return None."""
        try:
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # Another Numba may differ within, and its own way knows what to do.
            return super().load_overload(sig, target_context)


def entry_point(function: Callable[..., None]) -> Any:
    """Compile a kernel that Python calls, and keep it on disk for the next run."""
    sources = (Path(__file__).parent / f"{name}.py" for name in (*_SHARED, *_CONSTANTS))
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in sources if path.is_file()))
    function.__qualname__ += f"_{checksum:08x}"
    try:
        kernel = njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:  # Neither place can be written, as in some containers.
        return njit(nogil=True, error_model="numpy")(function)
    kernel._cache = _QuickCache(function)
    return kernel
