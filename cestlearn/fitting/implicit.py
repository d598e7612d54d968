"""Gradients through a converged fit, by the implicit function theorem.

At a minimum the cost's gradient g(p, z) is zero for every parameter that no bound holds, so
dp/dz = -H^-1 dg/dz for those, and 0 for the others. H is the full Hessian: J'J alone is wrong
wherever a residual remains. The solver's iterations play no part. In a fit with stages, the same
holds for each, and the parameters that it holds pass their gradient on to the stage before.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cestlearn.core.devices import batch_size, exact_device
from cestlearn.core.threads import by_batches
from cestlearn.fitting.curvature import expand_cost
from cestlearn.fitting.jacobians import spectrum_and_jacobian, sum_of_squares
from cestlearn.fitting.stages import steps_of
from cestlearn.physics.signal_model import SignalModel

_VOXELS_PER_BATCH = 512
_MAX_NEWTON_STEPS = 30
_LAST_STEP, _LAST_STEP_IN_FLOAT32 = 1e-7, 1e-4
"""Newton's method squares the error, so a step this short leaves only rounding."""
_NEAR_BOUND = 1e-3
"""Like `_LAST_STEP`, this is a share of the distance between a parameter's bounds."""
_ROUNDING = 1e-13
_LEAST_DAMPING = 1e-5
_LEAST_PIVOT = 1e-6
_MAX_AMPLITUDE_CHANGE = 2e-4
_MAX_CHANGE = 5e-2
"""For any parameter, as a share of the distance between its bounds."""


def differentiable_minimum(
    parameters: Tensor, z: Tensor, offsets_ppm: Tensor, table: SignalModel
) -> Tensor:
    """Link the gradient of the solver's `parameters` (n_voxels, n_parameters) to `z`.

    The gradient is that of the exact minimum. In float64 so are the values, which lets finite
    differences agree with it, unless the cost is so flat that they would differ visibly from the
    solver's. In float32 the values stay the solver's.
    """
    device, is_double = exact_device(z.device), z.dtype == torch.float64
    last_step = _LAST_STEP if is_double else _LAST_STEP_IN_FLOAT32
    found, z, offsets = (one.to(device).double() for one in (parameters, z, offsets_ppm))
    exact = found
    for step in steps_of(table, offsets.detach()):
        moves = found.new_tensor([name in step.names for name in table.columns]).bool()
        spectra, used = z if step.used.all() else z[:, step.used], offsets[step.used]
        problem = _Problem(table, used.detach(), moves, last_step)
        minimum = _Minimum.apply(spectra, used, table.without(exact, *step.absent), problem)
        exact = torch.where(moves, minimum, exact)
    unmoved = found + (exact - exact.detach())
    if not is_double:
        return unmoved
    return torch.where(_is_near(found, exact.detach(), table)[:, None], exact, unmoved)


def _is_near(found: Tensor, exact: Tensor, table: SignalModel) -> Tensor:
    _, lower, upper = found.new_tensor(table.limits)
    is_amplitude = found.new_tensor([n.endswith("_amplitude") for n in table.map_names]).bool()
    change = (table.maps(exact) - table.maps(found))[:, is_amplitude].abs()
    is_far = ((exact - found).abs() > _MAX_CHANGE * (upper - lower)).any(dim=1)
    return ~(is_far | (change > _MAX_AMPLITUDE_CHANGE).any(dim=1))


class _Minimum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, _: Tensor, start: Tensor, problem: "_Problem") -> Any:
        """The second argument is the problem's offsets, through which their gradient flows."""
        ctx.problem, point = problem, problem.refine(start.detach(), z.detach())
        ctx.save_for_backward(z, point)
        return point

    @staticmethod
    def backward(ctx: Any, wanted: Tensor) -> Any:
        if torch.is_grad_enabled():  # Autograd would take the fit for linear, and say nothing.
            raise RuntimeError("the fit has no second derivatives, so drop create_graph=True")
        (z, point), problem = (saved.detach() for saved in ctx.saved_tensors), ctx.problem
        direction = by_batches(problem.solve, problem.batch_size, point, z, wanted)
        if problem.table.is_lorentzian and not any(ctx.needs_input_grad[1:]):
            return by_batches(problem.along, problem.batch_size, point, direction), None, None, None
        batches = (one.split(problem.batch_size) for one in (point, z, direction))
        by_z, by_offsets, by_held = zip(*map(problem.pull_back, *batches), strict=True)
        held = torch.cat(by_held).masked_fill(problem.moves, 0)
        return torch.cat(by_z), sum(by_offsets), held, None


@dataclass(frozen=True, eq=False)
class _Problem:
    """One stage of a fit, which `moves` some parameters and holds the others."""

    table: SignalModel
    offsets_ppm: Tensor
    moves: Tensor
    last_step: float

    @property
    def batch_size(self) -> int:
        n_bytes = 128 * len(self.moves) * (len(self.offsets_ppm) + len(self.moves))
        return batch_size(self.moves.device, _VOXELS_PER_BATCH, n_bytes)

    def bounds(self, point: Tensor) -> tuple[Tensor, ...]:
        limits = point.new_tensor(self.table.limits)[1:]
        return torch.where(self.moves, limits, point[:, None]).unbind(1)

    def refine(self, start: Tensor, z: Tensor) -> Tensor:
        """Take projected Newton steps to the minimum, as the theorem holds only there."""
        result, damping = start.clamp(*self.bounds(start)), torch.zeros_like(start[:, 0])
        voxels = torch.arange(len(start), device=start.device)
        for _ in range(_MAX_NEWTON_STEPS):
            if len(voxels) == 0:
                break
            state = by_batches(self._step, self.batch_size, result[voxels], z[voxels], damping)
            result[voxels], going = state[:, :-1], state[:, -1] >= 0
            voxels, damping = voxels[going], state[going, -1]
        return result

    def _step(self, point: Tensor, z: Tensor, damping: Tensor) -> Tensor:
        """Return each voxel's next point, followed by its next damping, or by -1 if it is done."""
        lower, upper = self.bounds(point)
        span = upper - lower
        before, gradient, hessian = expand_cost(point, z, self.offsets_ppm, self.table)
        curvature = hessian.diagonal(dim1=1, dim2=2).abs()
        room = torch.where(gradient > 0, point - lower, upper - point)
        # A parameter that is about to meet its bound steps alone, so that clipping harms no other.
        near_bound = room <= (_NEAR_BOUND * span).minimum(gradient.abs() / curvature)
        alone = near_bound | (curvature == 0)
        system = hessian.masked_fill_(alone[:, None] | alone[..., None], 0)
        extra = (curvature + (curvature == 0)) * (alone + damping[:, None])
        system.diagonal(dim1=1, dim2=2).add_(extra)
        factor, failure = torch.linalg.cholesky_ex(system)
        trial = (point - _substitute(factor, gradient)).clamp(lower, upper)
        after = sum_of_squares(trial, z, self.offsets_ppm, self.table)
        better = (failure == 0) & (after <= before + _ROUNDING * before.sqrt())
        # A damped step is too short, so it must be far shorter still to be the last.
        last = self.last_step * torch.where(damping < self.last_step, 1, 1e-4)[:, None] * span
        done = better & ((trial - point).abs() <= last).all(dim=1)
        damping = torch.where(better, damping / 10, (30 * damping).clamp_min(_LEAST_DAMPING))
        point = torch.where(better[:, None], trial, point)
        return torch.column_stack([point, damping.masked_fill(done, -1)])

    def solve(self, point: Tensor, z: Tensor, wanted: Tensor) -> Tensor:
        """Return H^-1 `wanted` for the parameters that no bound holds, and 0 for the others."""
        lower, upper = self.bounds(point)
        hessian = expand_cost(point, z, self.offsets_ppm, self.table).hessian
        # A vanished pool's width and centre have no curvature. They stay where they are.
        curvature = hessian.diagonal(dim1=1, dim2=2)
        is_free = (lower < point) & (point < upper) & (curvature > 0)
        scale = torch.where(is_free, curvature.rsqrt(), 0)
        system, scaled = hessian.mul_(scale[:, None]).mul_(scale[..., None]), scale * wanted
        system.diagonal(dim1=1, dim2=2).fill_(1)
        factor, failure = torch.linalg.cholesky_ex(system)
        direction = _substitute(factor, scaled)
        # Two pools may coincide, and then only their sum is known.
        singular = (failure != 0) | (factor.diagonal(dim1=1, dim2=2).amin(dim=1) < _LEAST_PIVOT)
        if singular.any():
            inverse = torch.linalg.pinv(system[singular], hermitian=True)
            direction[singular] = (inverse @ scaled[singular, :, None])[..., 0]
        return scale * direction

    def along(self, point: Tensor, direction: Tensor) -> Tensor:
        """Return -`direction` dg/dz, which needs only the model's Jacobian."""
        jacobian = spectrum_and_jacobian(point, self.offsets_ppm, self.table)[1]
        return jacobian.mul_(2 * direction[..., None]).sum(dim=1)

    @torch.enable_grad()
    def pull_back(self, point: Tensor, z: Tensor, direction: Tensor) -> tuple[Tensor, ...]:
        """Return -`direction` times the derivatives of g by `z`, by the offsets and by `point`."""
        z, offsets, point = (one.detach().requires_grad_() for one in (z, self.offsets_ppm, point))
        cost = sum_of_squares(point, z, offsets, self.table).sum()
        gradient = torch.autograd.grad(cost, point, create_graph=True)[0]
        return torch.autograd.grad(-(gradient * direction).sum(), (z, offsets, point))


def _substitute(factor: Tensor, vectors: Tensor) -> Tensor:
    """Solve by Cholesky factors. `cholesky_solve` does the same, but copies them first."""
    half = torch.linalg.solve_triangular(factor, vectors[..., None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
