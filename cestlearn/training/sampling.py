"""Draw training rows from blocks that weigh differently, such as voxels and their copies."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Pairs = tuple[Tensor, Tensor]
"""Inputs (n_voxels, n_inputs) and targets (n_voxels, n_targets)."""
Blocks = Sequence[tuple[int, float]]
"""The length and the weight of each block of rows, in the order in which they are stored."""


def draw_rows(blocks: Blocks, count: int, generator: torch.Generator | None = None) -> Tensor:
    """Draw `count` rows in a random order. A row repeats only once its block is used up."""
    total, start, drawn = sum(weight for length, weight in blocks if length), 0, []
    for length, weight in blocks:
        if length and (wanted := math.ceil(count * weight / total)):
            n_passes = math.ceil(wanted / length)
            passes = [torch.randperm(length, generator=generator) for _ in range(n_passes)]
            drawn.append(start + torch.cat(passes)[:wanted])
        start += length
    if len(drawn) == 1:  # It is in a random order already.
        return drawn[0][:count]
    rows = torch.cat(drawn)
    return rows[torch.randperm(len(rows), generator=generator)[:count]]
