"""The cost of a fit with its gradient and full Hessian, in closed form for Lorentzians.

The cost is the sum of squared residuals r. Its Hessian is 2 (J'J + sum of r times the model's
second derivatives), and a Lorentzian has those only among its own amplitude, width and centre.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.fitting.jacobians import sum_of_squares
from cestlearn.physics.lorentzian import scaled_distance
from cestlearn.physics.pools import PoolTable
from cestlearn.physics.signal_model import SignalModel

_FEW_VOXELS = 32


class Expansion(NamedTuple):
    """The cost to second order in the parameters, with one row per voxel."""

    cost: Tensor
    gradient: Tensor
    hessian: Tensor


def expand_cost(point: Tensor, z: Tensor, offsets_ppm: Tensor, model: SignalModel) -> Expansion:
    """Expand the cost of spectra `z` (n, n_offsets) around `point` (n, n_parameters)."""
    if isinstance(model, PoolTable) and model.is_lorentzian:
        return _of_lorentzians(point, z, offsets_ppm, model)
    return _by_autograd(point, z, offsets_ppm, model)


@torch.enable_grad()
def _by_autograd(point: Tensor, z: Tensor, offsets_ppm: Tensor, model: SignalModel) -> Expansion:
    """One pass gives a row of every voxel's Hessian.

    With few voxels a pass is all overhead, so each row gets a copy of them, and one pass does all.
    """
    n, size = point.shape
    free = torch.tensor([model.columns.index(name) for name in model.free_names]).to(point.device)
    copies = len(free) if n <= _FEW_VOXELS else 1
    points = point.detach().repeat(copies, 1).requires_grad_()
    cost = sum_of_squares(points, z.repeat(copies, 1), offsets_ppm, model)
    gradient = torch.autograd.grad(cost.sum(), points, create_graph=True)[0]
    hessian = point.new_zeros(n, size, size)
    for rows in free.split(copies):
        picked = gradient.gather(1, rows.repeat_interleave(n)[:, None]).sum()
        found = torch.autograd.grad(picked, points, retain_graph=True)[0]
        hessian[:, rows] = found.view(copies, n, size).transpose(0, 1)
    return Expansion(cost[:n].detach(), gradient[:n].detach(), hessian)


def _of_lorentzians(point: Tensor, z: Tensor, offsets_ppm: Tensor, table: PoolTable) -> Expansion:
    """With the line d = 1 / (1 + u²), the Jacobian's rows are multiples of d, u²d² and ud²."""
    n, amplitude, per_width = point.shape[1], point[:, 1::3], 1 / point[:, 2::3]
    u = scaled_distance(point, offsets_ppm, table)
    rows = point.new_empty(len(point), n + 1, len(offsets_ppm))
    d, uudd, udd = (rows[:, first:n:3] for first in (1, 2, 3))
    rows[:, 0] = 1
    torch.addcmul(u.new_ones(()), u, u, out=d).reciprocal_()
    ud = u * d
    torch.mul(ud, ud, out=uudd)
    torch.mul(ud, d, out=udd)
    lines = torch.mul(d, amplitude[..., None], out=ud)
    residual = torch.sub(point[:, :1] - z, lines.sum(dim=1), out=rows[:, n])
    gram = rows @ rows.mT

    # Each name is the sum over offsets of that product. u²d = 1 - d gives the missing ones.
    r_d, r_uudd, r_udd = (gram[:, n, first:n:3] for first in (1, 2, 3))
    rd = torch.mul(d, residual[:, None], out=ud)
    r_uuddd, r_uddd = ((rd * one).sum(dim=2) for one in (uudd, udd))
    bend = 8 * r_uuddd - 2 * (r_d - r_uudd)
    for index, pool in enumerate(table.pools):
        if pool.plateau_ppm:  # The flat top does not bend.
            bend[:, index] += 2 * (residual * (u[:, index] == 0)).sum(dim=1)

    factors = torch.ones_like(point)
    factors[:, 1::3] = -1
    factors[:, 2::3] = -2 * amplitude * per_width
    factors[:, 3::3] = -4 * amplitude * per_width
    gradient = 2 * factors * gram[:, n, :n]
    hessian = (gram[:, :n, :n] * (2 * factors[:, None])).mul_(factors[..., None])
    height = amplitude * per_width * per_width
    second = {
        (1, 2): -4 * per_width * r_uudd,
        (1, 3): -8 * per_width * r_udd,
        (2, 2): height * (16 * r_uuddd - 4 * r_uudd),
        (2, 3): height * (32 * r_uddd - 16 * r_udd),
        (3, 3): -8 * height * bend,
    }
    for (i, j), values in second.items():
        for row, column in {(i, j), (j, i)}:
            hessian[:, row::3, column::3].diagonal(dim1=1, dim2=2).add_(values)

    for index, pool in enumerate(table.pools):
        if pool.relative_to_water and table.water_index is not None:
            water, own = 3 * table.water_index + 3, 3 * index + 3
            gradient[:, water] += gradient[:, own]
            hessian[:, water] += hessian[:, own]
            hessian[:, :, water] += hessian[:, :, own]
    return Expansion(gram[:, n, n], gradient, hessian)
