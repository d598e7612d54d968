"""k-means++ within many groups of spectra at once: what both back ends compute.

A back end's `split_groups(z, rows, sizes, draws)` splits each group in k. `rows` lists the rows of
`z` group by group, and `draws` (n_groups, k) holds uniform random numbers. They choose the first
centres, each with odds that grow with the squared distance from the earlier ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LLOYD_STEPS = 10


class Parts(NamedTuple):
    """The k parts of each group. Some are empty where a group has under k distinct spectra."""

    of_row: Tensor
    """(n_rows,), from 0 to k - 1."""
    sizes: Tensor
    """(n_groups, k)."""
    means: Tensor
    """(n_groups, k, n_offsets)."""
    deviations: Tensor
    """Likewise: the standard deviation at each offset, which is 0 for a single spectrum."""

    @staticmethod
    def blank(z: Tensor, rows: Tensor, draws: Tensor) -> "Parts":
        """Make empty parts for a back end to fill."""
        spectra = (z.new_zeros(*draws.shape, z.shape[1]) for _ in range(2))
        return Parts(torch.empty_like(rows), rows.new_zeros(draws.shape), *spectra)


SplitGroups = Callable[[Tensor, Tensor, Tensor, Tensor], Parts]
