"""Gradients through a converged fit, by the implicit function theorem.

At a minimum the cost's gradient g(p, z) is zero for every parameter that no bound holds, so
dp/dz = -H^-1 dg/dz for those, and 0 for the others. H is the full Hessian: J'J alone is wrong
wherever a residual remains. The solver's iterations play no part. In a fit with stages, the same
holds for each, and the parameters that it holds pass their gradient on to the stage before.
"""

from typing import Any

import torch
from torch import Tensor

from cestlearn.core.devices import exact_device
from cestlearn.fitting.jacobians import sum_of_squares
from cestlearn.fitting.stages import steps_of
from cestlearn.physics.signal_model import SignalModel

_VOXELS_PER_BATCH = 2048
_MAX_NEWTON_STEPS = 60
_DONE = 1e-11
_NEAR_BOUND = 1e-3
"""Like `_DONE`, this is a share of the distance between a parameter's bounds."""
_ROUNDING = 1e-13


def differentiable_minimum(
    parameters: Tensor, z: Tensor, offsets_ppm: Tensor, table: SignalModel
) -> Tensor:
    """Refine the solver's `parameters` (n_voxels, n_parameters), and link their gradient to `z`."""
    device = exact_device(z.device)
    parameters, z, offsets = (one.to(device).double() for one in (parameters, z, offsets_ppm))
    for step in steps_of(table, offsets.detach()):
        moves = parameters.new_tensor([name in step.names for name in table.columns]).bool()
        starts = table.without(parameters, *step.absent).split(_VOXELS_PER_BATCH)
        batches = zip(starts, z[:, step.used].split(_VOXELS_PER_BATCH), strict=True)
        found = [_Minimum.apply(y, offsets[step.used], p, table, moves) for p, y in batches]
        parameters = torch.where(moves, torch.cat(found), parameters)
    return parameters


class _Minimum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, z: Tensor, offsets_ppm: Tensor, start: Tensor, table: SignalModel, moves: Tensor
    ) -> Any:
        bounds = torch.where(moves, start.new_tensor(table.limits)[1:], start.detach()[:, None])
        point = _refine(start.detach(), z.detach(), offsets_ppm.detach(), table, bounds)
        ctx.table = table
        ctx.save_for_backward(z, offsets_ppm, point, bounds, moves)
        return point

    @staticmethod
    def backward(ctx: Any, wanted: Tensor) -> Any:
        if torch.is_grad_enabled():  # Autograd would take the fit for linear, and say nothing.
            raise RuntimeError("the fit has no second derivatives, so drop create_graph=True")
        z, offsets_ppm, point, bounds, moves = (saved.detach() for saved in ctx.saved_tensors)
        lower, upper = bounds.unbind(1)
        hessian = _derivatives(point, z, offsets_ppm, ctx.table)[1]
        # A vanished pool's width and centre have no curvature. They stay where they are.
        curvature = hessian.diagonal(dim1=1, dim2=2)
        scale = torch.where((lower < point) & (point < upper) & (curvature > 0), curvature, 0)
        scale = scale.rsqrt().nan_to_num(posinf=0)
        inverse = torch.linalg.pinv(scale[:, None] * hessian * scale[..., None], hermitian=True)
        direction = scale * (inverse @ (scale * wanted)[..., None])[..., 0]
        with torch.enable_grad():
            sources = (z.requires_grad_(), offsets_ppm.requires_grad_(), point.requires_grad_())
            gradient = _gradient(point, z, offsets_ppm, ctx.table)
            by_z, by_offsets, by_held = torch.autograd.grad(gradient, sources, -direction)
        return by_z, by_offsets, by_held.masked_fill(moves, 0), None, None


def _gradient(point: Tensor, z: Tensor, offsets_ppm: Tensor, table: SignalModel) -> Tensor:
    cost = sum_of_squares(point, z, offsets_ppm, table).sum()
    return torch.autograd.grad(cost, point, create_graph=True)[0]


@torch.enable_grad()
def _derivatives(
    point: Tensor, z: Tensor, offsets_ppm: Tensor, table: SignalModel
) -> tuple[Tensor, Tensor]:
    """Return the cost's gradient and Hessian. One pass gives a row of every voxel's Hessian."""
    point = point.detach().requires_grad_()
    gradient = _gradient(point, z, offsets_ppm, table)
    rows = [torch.autograd.grad(row.sum(), point, retain_graph=True)[0] for row in gradient.T]
    return gradient.detach(), torch.stack(rows, dim=1)


def _refine(
    start: Tensor, z: Tensor, offsets_ppm: Tensor, table: SignalModel, bounds: Tensor
) -> Tensor:
    """Take projected Newton steps to the minimum, as the theorem holds only there."""
    result, voxels = start.clamp(*bounds.unbind(1)), torch.arange(len(start), device=start.device)
    damping = torch.zeros_like(start[:, 0])
    for _ in range(_MAX_NEWTON_STEPS):
        if len(voxels) == 0:
            break
        point, spectra = result[voxels], z[voxels]
        lower, upper = bounds[voxels].unbind(1)
        span = upper - lower
        gradient, hessian = _derivatives(point, spectra, offsets_ppm, table)
        curvature = hessian.diagonal(dim1=1, dim2=2).abs()
        room = torch.where(gradient > 0, point - lower, upper - point)
        # A parameter that is about to meet its bound steps alone, so that clipping harms no other.
        near_bound = room <= (_NEAR_BOUND * span).minimum(gradient.abs() / curvature)
        alone = near_bound | (curvature == 0)
        system = hessian.masked_fill(alone[:, None] | alone[..., None], 0)
        system += torch.diag_embed((curvature + (curvature == 0)) * (alone + damping[:, None]))
        factor, failure = torch.linalg.cholesky_ex(system)
        step = torch.cholesky_solve(-gradient[..., None], factor)[..., 0]
        trial = (point + step).clamp(lower, upper)
        before, after = (sum_of_squares(p, spectra, offsets_ppm, table) for p in (point, trial))
        better = (failure == 0) & (after <= before + _ROUNDING * before.sqrt())
        result[voxels[better]] = trial[better]
        going = ~(better & ((trial - point).abs() <= _DONE * span).all(dim=1))
        damping = torch.where(better, damping / 10, (30 * damping).clamp_min(1e-5))[going]
        voxels = voxels[going]
    return result
