"""Lorentzian fitting, linear projection and protocol shortening for CEST MRI."""

from importlib import import_module
from typing import Any

__version__ = "0.7.0"

# Loaded on first use, so that `--help` and config errors need not wait for torch.
_HOMES = {
    "fit_spectra": "api",
    "lorentzian_difference": "api",
    "mtr_asymmetry": "api",
    "mtr_rex": "api",
    "arex": "api",
    "selection_path": "api",
    "load_model": "api",
    "z_spectrum": "differentiable",
    "estimate_b0": "differentiable",
    "correct_b0": "differentiable",
    "correct_b1": "differentiable",
    "denoise_pca": "differentiable",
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
