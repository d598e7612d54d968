"""Training voxels that were never scanned: copies that are shifted in B0."""

import torch
from torch import Tensor

from cestlearn.core.protocol import Protocol
from cestlearn.preprocessing.b0 import apply_shift


def shifted(x: Tensor, protocol: Protocol, shift_ppm: Tensor) -> Tensor:
    """Return the inputs (n_voxels, n_inputs) as if each water dip lay `shift_ppm` higher."""
    moved = x.clone()
    for level in protocol.levels.values():
        offsets, order = torch.tensor(list(level.values()), dtype=torch.float64).sort()
        columns = torch.tensor(list(level))[order]
        moved[:, columns] = apply_shift(x[:, columns], offsets, -shift_ppm)
    return moved
