"""Lorentzian fitting, linear projection and protocol shortening for CEST MRI."""

from importlib import import_module
from typing import Any

__version__ = "0.9.0"

# Loaded on first use, so that `--help` and config errors need not wait for torch.
_HOMES = {
    "pipeline.scans": "load_scan load_scans LoadedScan ScanOverTime",
    "pipeline.fit": "fit_scan",
    "pipeline.exchange_api": "fit_bloch_mcconnell",
    "fitting.exchange_fit": "ExchangeFit",
    "pipeline.predict": "predict_scan",
    "pipeline.maps": "Maps MapsOverTime",
    "pipeline.stored_maps": "load_maps",
    "pipeline.view": "view",
    "experiments.api": "train evaluate Run",
    "experiments.simulate": "simulate",
    "experiments.export": "export",
    "io.model_files": "load_model save_model",
    "io.pool_files": "pool_mapping",
    "fitting.api": "fit_spectra lorentzian_difference mtr_asymmetry mtr_rex arex",
    "selection.api": "selection_path",
    "preprocessing.api": "z_spectrum estimate_b0 correct_b0 correct_b1 denoise_pca",
    "physics.bloch_mcconnell": "saturate Tissue ExchangingPool",
    "physics.parameters": "Parameter Stage",
    "physics.pools": "Pool PoolTable",
    "physics.signal_model": "SignalModel",
    "models.base": "Model",
    "models.linear": "LinearProjection",
    "models.network": "Network Blueprint",
    "training.fista": "GroupFISTA",
    "training.data": "VoxelDataModule",
    "training.rowlasso_module": "RowLassoModule",
    "training.network_module": "NetworkModule",
    "experiments.data_module": "StudyDataModule",
    "settings.fit_methods": "FIT_METHODS FitMethod",
    "settings.learners": "LEARNERS Learner",
    "settings.data_sources": "DATA_SOURCES DataSource",
    "io.formats": "FORMATS Format",
    "core.cautions": "CestWarning",
    "core.errors": "CestlearnError InputError",
    "core.status": "Status",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = [*_MODULES, "plot"]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("cestlearn.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'cestlearn' has no attribute '{name}'")
    return getattr(import_module(f"cestlearn.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
