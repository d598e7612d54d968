"""Z-B1 correction from spectra at several saturation amplitudes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor


def correct_b1(
    z: Sequence[Tensor], levels_ut: Sequence[float], relative_b1: Tensor, target_ut: float
) -> Tensor:
    """Read each voxel's Z at `target_ut` from the line through its levels.

    `z` has (n_voxels, n_offsets) for each ascending level, and `relative_b1` is (n_voxels,). Z is
    not linear in B1, so with more than two levels the line joins the pair around the target.
    """
    nominal = target_ut / relative_b1[:, None]  # The setting that gives this voxel the target.
    found = None
    for (low, high), (low_z, high_z) in zip(pairwise(levels_ut), pairwise(z), strict=True):
        line = torch.lerp(low_z, high_z, (nominal - low) / (high - low))
        found = line if found is None else line.where(nominal > low, found)
    assert found is not None
    return found
