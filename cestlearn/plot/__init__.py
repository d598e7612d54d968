"""Figures of maps and spectra: `maps` and `spectrum` each return a matplotlib Figure."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cestlearn.plot.api import maps, spectrum

__all__ = ["maps", "spectrum"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that tables can import `labels` without waiting for matplotlib.
    if name not in __all__:
        raise AttributeError(f"module 'cestlearn.plot' has no attribute '{name}'")
    return getattr(import_module("cestlearn.plot.api"), name)


def __dir__() -> list[str]:
    return __all__
