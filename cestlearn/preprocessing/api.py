"""The line shapes and corrections of `import cestlearn`, which pass gradients on."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cestlearn.core.checks import check_offsets_in_ppm
from cestlearn.core.errors import InputError
from cestlearn.core.tensors import Array, as_float_tensor, some_columns
from cestlearn.fitting.api import as_spectra
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.pools import Pools
from cestlearn.preprocessing import b0, b1, denoising
from cestlearn.preprocessing.ringing import rings
from cestlearn.settings.fit_methods import DEFAULT_POOLS


def z_spectrum(parameters: Array, offsets_ppm: Array, pools: Pools = DEFAULT_POOLS) -> Tensor:
    """Compute a model's Z-spectra (..., n_offsets) from parameters like `fit.parameters`."""
    table, parameters = load_pools(pools), as_float_tensor(parameters)
    if parameters.shape[-1:] != (len(table.columns),):
        raise InputError(
            f"the parameters have shape {tuple(parameters.shape)}. Their last axis must hold "
            f"{', '.join(table.columns)}."
        )
    offsets = as_float_tensor(offsets_ppm).flatten().to(parameters)
    return table.spectrum(parameters, offsets)


def estimate_b0(z: Array, offsets_ppm: Array) -> Tensor:
    """Find the B0 shift in ppm, which is where each spectrum (..., n_offsets) has its water dip.

    The result is NaN for a spectrum that has no dip, or whose dip rings.
    """
    z, offsets, order = _ascending(z, offsets_ppm)
    rows = some_columns(z.reshape(-1, len(order)), order)
    shift = _on_finite(lambda z: b0.estimate_shift(z, offsets)[:, None], rows)[:, 0]
    shift = shift.masked_fill(rings(rows.detach(), offsets, shift.isfinite()), torch.nan)
    return shift.reshape(z.shape[:-1])


def correct_b0(z: Array, offsets_ppm: Array, shift_ppm: Array) -> Tensor:
    """Read Z(offset + shift) from a spline. `shift_ppm` is one value, or one for each spectrum."""
    z, offsets, order = _ascending(z, offsets_ppm)
    shift = _per_voxel(shift_ppm, z, "shift_ppm")
    rows = some_columns(z.reshape(-1, len(order)), order)
    rows = _on_finite(lambda z, shift: b0.apply_shift(z, offsets, shift), rows, shift)
    return some_columns(rows, order.argsort()).reshape(z.shape)


def correct_b1(
    z: Array, levels_ut: Sequence[float], relative_b1: Array, target_ut: float | None = None
) -> Tensor:
    """Interpolate spectra (n_levels, ..., n_offsets) to `target_ut`, by default the mean level."""
    z, (levels, order) = as_float_tensor(z), as_float_tensor(levels_ut).flatten().sort()
    if z.ndim < 2 or not 2 <= len(levels.unique()) == len(levels) == len(z):
        raise InputError(
            f"z has shape {tuple(z.shape)} for the levels {levels.tolist()}. Give two or more "
            "different levels, along the first axis."
        )
    relative = _per_voxel(relative_b1, z[0], "relative_b1")
    if relative.nanmedian() > 5:
        raise InputError("relative_b1 looks like per cent. Give 1 for the nominal B1.")
    relative = relative.masked_fill(relative <= 0, torch.nan)
    rows = [z[level].reshape(-1, z.shape[-1]) for level in order.tolist()]
    target = float(levels.mean()) if target_ut is None else target_ut
    return _on_finite(
        lambda b, *z: b1.correct_b1(z, levels.tolist(), b, target), relative, *rows
    ).reshape(z.shape[1:])


def denoise_pca(z: Array, rank: int) -> Tensor:
    """Rebuild spectra (..., n_offsets) from their `rank` leading principal components."""
    if rank < 1:
        raise InputError(f"the rank is {rank}. Give 1 or more.")
    z = as_float_tensor(z)
    rows = z.reshape(-1, z.shape[-1])
    return _on_finite(lambda z: denoising.denoise_pca(z, rank)[0], rows).reshape(z.shape)


def _on_finite(function: Callable[..., Tensor], *by_voxel: Tensor) -> Tensor:
    """Apply `function` to the finite voxels, and give NaN for the others.

    Those stay out, or they would turn a shared gradient into NaN.
    """
    # A NaN or an infinity shows in the sum, which is far quicker to check.
    sums = [values.detach()[..., None].flatten(1).sum(dim=1) for values in by_voxel]
    if (finite := torch.stack(sums).isfinite().all(dim=0)).all():
        return function(*by_voxel)
    result = function(*(values[finite] for values in by_voxel))
    return result.new_full((len(finite), result.shape[1]), torch.nan).index_put((finite,), result)


def _ascending(z: Array, offsets_ppm: Array) -> tuple[Tensor, Tensor, Tensor]:
    z, offsets = as_spectra(z, offsets_ppm)
    check_offsets_in_ppm(offsets)
    offsets, order = offsets.detach().cpu().double().sort()
    return z, offsets, order


def _per_voxel(values: Array, z: Tensor, name: str) -> Tensor:
    values = as_float_tensor(values).to(z)
    if values.ndim and values.shape != z.shape[:-1]:
        raise InputError(
            f"{name} has shape {tuple(values.shape)}. Give one value, or {tuple(z.shape[:-1])}."
        )
    return values.expand(z.shape[:-1]).flatten()
