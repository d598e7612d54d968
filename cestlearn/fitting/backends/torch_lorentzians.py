"""The normal equations of a sum of Lorentzians in torch, arranged for a CPU's cache.

With the line d = 1 / (1 + u^2), a pool's slopes by its amplitude, width and centre are multiples
of d, u^2 d^2 and u d^2. One matrix product of these rows, the baseline's ones and the residual
gives J'J, J'r and the cost. The multiples are applied to that small result.
"""

import torch
from torch import Tensor

from cestlearn.physics.lorentzian import scaled_distance
from cestlearn.physics.pools import PoolTable

_BYTES_IN_CACHE = 2**20


class NormalEquations:
    """J'J, J'r and r'r for one pool table and one list of offsets. It serves one thread."""

    def __init__(self, offsets_ppm: Tensor, table: PoolTable) -> None:
        self._offsets, self._table, size = offsets_ppm, table, len(table.parameters) + 1
        n_voxels = max(_BYTES_IN_CACHE // (size * offsets_ppm.nbytes), 32)
        self._rows = offsets_ppm.new_empty(n_voxels, size, len(offsets_ppm))
        self._rows[:, 0] = 1

    def __call__(self, point: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the three at `point` (n_voxels, n_parameters), for `z` (n_voxels, n_offsets)."""
        n, table = point.shape[1], self._table
        gram = point.new_empty(len(point), n + 1, n + 1)
        for part in zip(*(one.split(len(self._rows)) for one in (point, z, gram)), strict=True):
            self._fill(*part)
        factors = torch.ones_like(point)
        factors[:, 1::3] = -1
        factors[:, 2::3] = -2 * point[:, 1::3] / point[:, 2::3]
        factors[:, 3::3] = 2 * factors[:, 2::3]
        hessian = (factors[:, None] * factors[..., None]).mul_(gram[:, :n, :n])
        gradient = factors * gram[:, n, :n]
        for index, pool in enumerate(table.pools):
            if pool.relative_to_water and table.water_index is not None:
                for slopes in (gradient, hessian, hessian.mT):
                    slopes[:, 3 * table.water_index + 3] += slopes[:, 3 * index + 3]
        return hessian, gradient, gram[:, n, n].clone()

    def _fill(self, point: Tensor, z: Tensor, gram: Tensor) -> None:
        rows = self._rows[: len(point)]
        d, by_width, by_center = rows[:, 1:-1].unflatten(1, (-1, 3)).unbind(2)
        u = scaled_distance(point, self._offsets, self._table)
        torch.reciprocal(torch.addcmul(u.new_ones(()), u, u), out=d)
        torch.mul(u.mul_(d), u, out=by_width)
        torch.mul(u, d, out=by_center)
        fitted = torch.bmm(point[:, None, 1::3].contiguous(), d)[:, 0]
        torch.sub(point[:, :1], fitted.add_(z), out=rows[:, -1])
        torch.bmm(rows, rows.mT, out=gram)
