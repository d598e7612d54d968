"""Keep float32 exact in fits and corrections, whatever a user has set for their own network.

Autocast and TF32 round the factors of a matrix product to two or three digits. A spline's product
is then wrong by as much as a CEST effect is large.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps")


class _ExactProducts:
    """TF32 is a setting of the whole process, so the last thread to leave puts it back."""

    def __init__(self) -> None:
        self._lock, self._n_inside, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._n_inside == 0:
                self._switch_off()
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if self._n_inside == 0:
                self._undo.close()

    def _switch_off(self) -> None:
        """Use both of torch's interfaces, since it raises an error if they disagree."""
        backends: Any = (torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None))
        before = [(one, one.fp32_precision) for one in backends if hasattr(one, "fp32_precision")]
        overall = "highest"
        with suppress(RuntimeError):  # The user has taken the newer interface.
            overall = torch.get_float32_matmul_precision()
        if overall == "highest" and all(value in ("none", "ieee") for _, value in before):
            return
        for backend, value in before:
            self._undo.callback(_restore, backend, value)
        if overall != "highest":
            self._undo.callback(torch.set_float32_matmul_precision, overall)
            torch.set_float32_matmul_precision("highest")
        for backend, _ in before:
            backend.fp32_precision = "ieee"


def _restore(backend: Any, value: str) -> None:
    backend.fp32_precision = "none"  # It then follows `torch.backends.fp32_precision` again.
    if backend.fp32_precision != value:
        backend.fp32_precision = value


_exact_products = _ExactProducts()


@contextmanager
def full_precision() -> Iterator[None]:
    """Switch autocast and TF32 off within a block, or within a function as `@full_precision()`."""
    with _exact_products, ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield
