"""Lorentzian fitting, linear projection and protocol shortening for CEST MRI."""

from importlib import import_module
from typing import Any

__version__ = "0.7.0"

# Loaded on first use, so that `--help` and config errors need not wait for torch.
_HOMES = {
    "fit_spectra": "fitting.api",
    "lorentzian_difference": "fitting.api",
    "mtr_asymmetry": "fitting.api",
    "mtr_rex": "fitting.api",
    "arex": "fitting.api",
    "selection_path": "selection.api",
    "load_model": "io.model_files",
    "z_spectrum": "preprocessing.api",
    "estimate_b0": "preprocessing.api",
    "correct_b0": "preprocessing.api",
    "correct_b1": "preprocessing.api",
    "denoise_pca": "preprocessing.api",
    "saturate": "physics.bloch_mcconnell",
    "Tissue": "physics.bloch_mcconnell",
    "ExchangingPool": "physics.bloch_mcconnell",
    "CestlearnError": "core.errors",
    "InputError": "core.errors",
    "Status": "core.status",
    "Parameter": "physics.pools",
    "Pool": "physics.pools",
    "PoolTable": "physics.pools",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cestlearn' has no attribute '{name}'")
    return getattr(import_module(f"cestlearn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
