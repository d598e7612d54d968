"""The functions of `import cestlearn`. Arrays or tensors go in, and tensors come out."""

import torch
from torch import Tensor

from cestlearn.core.checks import MAX_T1_S, check_offsets_in_ppm, spectrum_status
from cestlearn.core.errors import InputError
from cestlearn.core.status import blank_failed
from cestlearn.core.tensors import Array, as_float_tensor
from cestlearn.fitting import contrasts
from cestlearn.fitting.fit import Method, fit_by_method
from cestlearn.fitting.input_checks import check_normalised, check_shapes
from cestlearn.fitting.result import Fit
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.pools import Pools
from cestlearn.settings.fit_methods import BACKENDS, DEFAULT_POOLS, VOXELWISE, Clustering

mtr_rex = contrasts.mtr_rex


def fit_spectra(
    z: Array,
    offsets_ppm: Array,
    pools: Pools = DEFAULT_POOLS,
    method: str = VOXELWISE.name,
    backend: str = BACKENDS[0],
    *,
    mask: Array | None = None,
    voxel_size: Array | None = None,
    k: int = Clustering.k,
    r_s: float | None = Clustering.r_s,
    r_n: float | None = Clustering.r_n,
    seed: int = Clustering.seed,
    b1_ut: Array | None = None,
    t1_s: Array | None = None,
    saturation_s: float | None = None,
    frequency_mhz: float | None = None,
) -> Fit:
    """Fit a signal model, by default a sum of Lorentzians, to Z-spectra.

    Args:
        z: Normalised and corrected spectra, (..., n_offsets), on any device. Methods that use
            a voxel's neighbours take two or three leading axes for an image. With the default
            method, gradients flow back to `z`.
        offsets_ppm: (n_offsets,), in any order. Repeats count as separate samples.
        pools: The name of a preset, the path of a YAML pool file, a mapping with the keys of
            such a file, a `PoolTable`, or a `SignalModel`: an object, a class or "FILE.py:Class".
        method: The name of an entry of `FIT_METHODS`.
        backend: "numba" (CPU, computes in float32), "torch" (any device, computes in the
            precision of `z`), or "auto" for the faster one on the device of `z`.
        mask: The voxels to fit. `z` is the whole image, or holds its rows `image[mask]`.
        voxel_size: One length for each axis of the image, in any unit. The default is cubes.
        k, r_s, r_n, seed: KALE's clustering; see `Clustering`.
        b1_ut, t1_s, saturation_s, frequency_mhz: For a model that `needs` them, such as PLOF. Each
            is one number, or has the leading shape of `z`.
    """
    chosen = Method(method, backend, Clustering(k, r_s, r_n, seed))
    table = load_pools(pools)
    sizes = None if voxel_size is None else as_float_tensor(voxel_size).flatten().tolist()
    z, offsets_ppm = as_spectra(z, offsets_ppm)
    given = {
        "b1_ut": b1_ut,
        "t1_s": t1_s,
        "saturation_s": saturation_s,
        "frequency_mhz": frequency_mhz,
    }
    known = {name: as_float_tensor(value) for name, value in given.items() if value is not None}
    return fit_by_method(
        z, offsets_ppm, table, chosen, mask=_as_mask(mask), voxel_size=sizes, known=known
    )


def lorentzian_difference(
    z: Array,
    offsets_ppm: Array,
    method: str = VOXELWISE.name,
    backend: str = BACKENDS[0],
    *,
    mask: Array | None = None,
    k: int = Clustering.k,
    r_s: float | None = Clustering.r_s,
    r_n: float | None = Clustering.r_n,
    seed: int = Clustering.seed,
) -> contrasts.LorentzianDifference:
    """Fit water alone, and subtract the data from that fit.

    The arguments are those of `fit_spectra`. `method` needs the trait `fits_difference`.
    """
    chosen = Method(method, backend, Clustering(k, r_s, r_n, seed))
    z, offsets_ppm = as_spectra(z, offsets_ppm)
    return contrasts.lorentzian_difference(z, offsets_ppm, chosen, _as_mask(mask))


def mtr_asymmetry(z: Array, offsets_ppm: Array, at_ppm: float = 3.5) -> Tensor:
    """Return Z(-at_ppm) - Z(at_ppm) of normalised and corrected spectra (..., n_offsets)."""
    z, offsets_ppm = as_spectra(z, offsets_ppm)
    check_offsets_in_ppm(offsets_ppm)
    status = spectrum_status(z)
    check_normalised(z, status)
    return contrasts.mtr_asymmetry(blank_failed(z, status), offsets_ppm, at_ppm)


def arex(fit: Fit, pool: str, t1_s: Array) -> Tensor:
    """Return the pool's `mtr_rex` over T1, in 1/s. `t1_s` is one value, or one for each voxel."""
    t1_s = as_float_tensor(t1_s)
    if t1_s.numel() > 1 and t1_s.shape != fit.status.shape:
        raise InputError(
            f"T1 has shape {tuple(t1_s.shape)}, and the fit {tuple(fit.status.shape)}."
        )
    if t1_s[t1_s > 0].median() > MAX_T1_S:
        raise InputError(f"T1 is typically {t1_s[t1_s > 0].median():g}. Give it in seconds.")
    return contrasts.arex(mtr_rex(fit, pool), t1_s)


def as_spectra(z: Array, offsets_ppm: Array) -> tuple[Tensor, Tensor]:
    """Convert both to tensors. Offsets may be a row or a column, as MATLAB files hold them."""
    spectra, offsets = as_float_tensor(z), torch.atleast_1d(as_float_tensor(offsets_ppm).squeeze())
    check_shapes(spectra, offsets)
    return spectra, offsets


def _as_mask(mask: Array | None) -> Tensor | None:
    return None if mask is None else torch.gt(as_float_tensor(mask), 0)
