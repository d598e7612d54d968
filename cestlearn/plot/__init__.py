"""Figures for a paper. Each function returns a matplotlib Figure, whose `savefig` writes it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cestlearn.plot.map_figures import maps
    from cestlearn.plot.region_figures import region_spectra, region_values
    from cestlearn.plot.spectrum_figures import spectrum

__all__ = ["maps", "region_spectra", "region_values", "spectrum"]
_HOMES = {
    "maps": "map_figures",
    "region_spectra": "region_figures",
    "region_values": "region_figures",
    "spectrum": "spectrum_figures",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that tables can import `labels` without waiting for matplotlib.
    if name not in _HOMES:
        raise AttributeError(f"module 'cestlearn.plot' has no attribute '{name}'")
    return getattr(import_module(f"cestlearn.plot.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
