"""The functions of `import cestlearn`. Arrays or tensors go in, and tensors come out."""

from pathlib import Path

from numpy.typing import ArrayLike
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.tensors import as_float_tensor
from cestlearn.fitting.result import Fit
from cestlearn.fitting.voxelwise import fit_voxelwise
from cestlearn.models.linear import LinearProjection
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.presets import PRESETS

# `cestlearn.io` is imported on use, so that fitting needs only torch, NumPy and SciPy.


def fit_spectra(
    z: ArrayLike | Tensor,
    offsets_ppm: ArrayLike | Tensor,
    pools: str | Path | PoolTable = "five_pool_7t",
    method: str = "voxelwise",
    backend: str = "auto",
) -> Fit:
    """Fit a multi-pool Lorentzian model to each Z-spectrum.

    Args:
        z: Normalised and corrected spectra, (..., n_offsets), on any device.
        offsets_ppm: (n_offsets,), in any order. Repeats count as separate samples.
        pools: The name of a preset, the path of a YAML pool file, or a `PoolTable`.
        method: "voxelwise" fits each spectrum by itself.
        backend: "numba" (CPU, computes in float32), "torch" (any device, computes in the
            precision of `z`), or "auto" for the faster one on the device of `z`.
    """
    if method != "voxelwise":
        raise InputError(f"there is no method '{method}'. {suggest(method, ['voxelwise'])}")
    if isinstance(pools, str) and pools in PRESETS:
        pools = PRESETS[pools]
    elif not isinstance(pools, PoolTable):
        from cestlearn.io.pool_files import load_pools

        pools = load_pools(pools)
    return fit_voxelwise(as_float_tensor(z), as_float_tensor(offsets_ppm), pools, backend)


def load_model(path: str | Path) -> LinearProjection:
    """Open a `model.safetensors`. The model's `card` describes its inputs and targets."""
    from cestlearn.io.model_files import read_model

    return read_model(Path(path))[0]
