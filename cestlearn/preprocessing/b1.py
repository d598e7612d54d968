"""Z-B1 correction from spectra at several saturation amplitudes."""

from collections.abc import Sequence

import torch
from torch import Tensor


def correct_b1(
    z: Tensor, levels_ut: Sequence[float], relative_b1: Tensor, target_ut: float
) -> Tensor:
    """Read each voxel's Z at `target_ut` from the line through its levels.

    `z` is (n_levels, n_voxels, n_offsets) by ascending B1, and `relative_b1` is (n_voxels,). Z is
    not linear in B1, so with more than two levels the line joins the pair around the target.
    """
    levels = z.new_tensor(levels_ut)
    nominal = target_ut / relative_b1  # The setting that would have given this voxel the target.
    upper = torch.searchsorted(levels, nominal).clamp(1, len(levels) - 1)
    weight = (nominal - levels[upper - 1]) / (levels[upper] - levels[upper - 1])
    voxels = torch.arange(z.shape[1], device=z.device)
    return torch.lerp(z[upper - 1, voxels], z[upper, voxels], weight[:, None])
