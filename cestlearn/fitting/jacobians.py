"""Any signal model's cost and Jacobian.

A formula computes each offset by itself. If every offset gets its own copy of a parameter, one
backward pass therefore gives the whole Jacobian. A formula that mixes its offsets, as a convolution
does, is recognised by a trial, and takes one pass for each parameter.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from cestlearn.core.devices import batch_size
from cestlearn.core.errors import InputError, suggest, users_code
from cestlearn.core.threads import by_batches
from cestlearn.physics import lorentzian
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.signal_model import SignalModel

Linearised = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From parameters (n, n_parameters) to Z (n, n_offsets) and slopes (n, n_wanted, n_offsets)."""

_VOXELS_PER_BATCH, _LORENTZIANS_IN_CPU_CACHE = 4096, 512


def sum_of_squares(
    parameters: Tensor, z: Tensor, offsets_ppm: Tensor, model: SignalModel
) -> Tensor:
    """Return the summed squared residuals (n_voxels,) of spectra `z` (n_voxels, n_offsets)."""
    on_cpu = _LORENTZIANS_IN_CPU_CACHE if model.is_lorentzian else _VOXELS_PER_BATCH
    size = batch_size(z.device, on_cpu, 8 * parameters.shape[-1] * len(offsets_ppm))

    def of_batch(own: Tensor, spectra: Tensor) -> Tensor:
        return (model.spectrum(own, offsets_ppm) - spectra).square().sum(dim=1)

    # A user's formula need not be safe in threads.
    if model.is_lorentzian and len(z) > 4 * size and not offsets_ppm.requires_grad:
        return by_batches(of_batch, 2 * size, parameters, z)
    return torch.cat(list(map(of_batch, parameters.split(size), z.split(size))))


def spectrum_and_jacobian(
    parameters: Tensor, offsets_ppm: Tensor, model: SignalModel
) -> tuple[Tensor, Tensor]:
    """Return the spectrum (..., n_offsets) and its derivatives (..., n_parameters, n_offsets)."""
    if isinstance(model, PoolTable) and model.is_lorentzian:
        return lorentzian.spectrum_and_jacobian(parameters, offsets_ppm, model)
    rows, shape = parameters.reshape(-1, parameters.shape[-1]), parameters.shape
    z, jacobian = linearised(model, offsets_ppm, model.columns, rows[:2])(rows)
    return z.reshape(*shape[:-1], len(offsets_ppm)), jacobian.reshape(*shape, len(offsets_ppm))


def linearised(
    model: SignalModel, offsets_ppm: Tensor, wanted: Sequence[str], sample: Tensor
) -> Linearised:
    """Return the quickest right way to the derivatives by `wanted`, as tried on `sample` rows."""
    quick, general = (partial(_derive, model, offsets_ppm, wanted, way) for way in (True, False))
    with suppress(InputError):
        return quick if _is_pointwise(model, offsets_ppm, sample) else general
    return general


@torch.inference_mode(False)
@torch.enable_grad()
def _is_pointwise(model: SignalModel, offsets_ppm: Tensor, sample: Tensor) -> bool:
    """Whether Z at every second offset ignores the other offsets' copies of the parameters."""
    sample, offsets = sample.detach().clone(), offsets_ppm.detach().clone()
    copies = sample[..., None].expand(-1, -1, len(offsets)).clone().requires_grad_()
    z = model.evaluate(offsets, dict(zip(model.columns, copies.unbind(1), strict=True)))
    if not torch.allclose(z, model.spectrum(sample, offsets), atol=1e-6, equal_nan=True):
        return False
    for first in (0, 1) if z.requires_grad else ():
        slopes = torch.autograd.grad(z[:, first::2].sum(), copies, retain_graph=True)[0]
        if slopes[..., 1 - first :: 2].nan_to_num(0).any():
            return False
    return True


@torch.inference_mode(False)
def _derive(
    model: SignalModel, offsets_ppm: Tensor, wanted: Sequence[str], pointwise: bool, rows: Tensor
) -> tuple[Tensor, Tensor]:
    offsets, shape = offsets_ppm.detach().clone(), (len(rows), len(offsets_ppm))
    p = dict(zip(model.columns, rows.detach().T.clone()[..., None], strict=True))
    with torch.no_grad(), users_code(f"the jacobian of {model.title}"):
        slopes = {
            name: torch.as_tensor(one).to(rows) for name, one in model.jacobian(offsets, p).items()
        }
        slopes = {name: one.expand(shape) for name, one in slopes.items()}
    if unknown := [name for name in slopes if name not in p]:
        raise InputError(f"the jacobian has no parameter '{unknown[0]}'. {suggest(unknown[0], p)}")
    missing = [name for name in wanted if name not in slopes]
    leaves = {
        n: (p[n].expand(shape) if pointwise else p[n]).detach().requires_grad_() for n in missing
    }
    with torch.enable_grad():
        z = model.evaluate(offsets, p | leaves)
        if z.requires_grad and leaves:
            derive = _by_one_pass if pointwise else _by_passes
            found = zip(missing, derive(z, list(leaves.values())), strict=True)
            slopes |= {name: one for name, one in found if one is not None}
    zero = rows.new_zeros(()).expand(shape)
    jacobian = torch.stack([slopes.get(name, zero) for name in wanted], dim=1)
    return z.detach().to(rows, copy=True), jacobian


def _by_one_pass(z: Tensor, leaves: list[Tensor]) -> Sequence[Tensor | None]:
    return torch.autograd.grad(z.sum(), leaves, allow_unused=True)


def _by_passes(z: Tensor, leaves: list[Tensor]) -> Sequence[Tensor | None]:
    """J'v is linear in v, so its gradient by v is a column of J."""
    v = torch.ones_like(z, requires_grad=True)
    products = torch.autograd.grad((z * v).sum(), leaves, create_graph=True, allow_unused=True)
    return [
        None if one is None else torch.autograd.grad(one.sum(), v, retain_graph=True)[0]
        for one in products
    ]
