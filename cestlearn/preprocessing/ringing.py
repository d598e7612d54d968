"""Water dips that ring, so that their minimum does not mark the water frequency.

In liquids with a long T2, a pulse train leaves oscillations near water that the offsets sample
at random. About half of such spectra look smooth by chance, and their dips are just as wrong.
"""

import torch
from torch import Tensor

from cestlearn.core.tensors import some_columns
from cestlearn.preprocessing.noise import noise_of

_CORE_PPM = 1.5
_WINDOW_PPM = 3.0
_MIN_BUMP, _BUMP_PER_NOISE = 0.04, 5.0
_MAX_LEVEL = 0.35
"""As a share of the dip's height. Further up, a bump leaves the minimum in place."""
_LIQUID_Z = 0.8
"""Without MT, Z recovers at least this far within the window."""
_RARE = 0.05
_RIVAL = 0.1
_ALIKE = 0.05
_CONTAGIOUS_SHARE = 0.05
_MIN_WITNESSES = 10


def rings(z: Tensor, offsets_ppm: Tensor, usable: Tensor) -> Tensor:
    """Mark the spectra with a bump in their dip, and all of a liquid in which many have one."""
    core, window = (some_columns(z, offsets_ppm.abs() <= ppm) for ppm in (_CORE_PPM, _WINDOW_PPM))
    if core.shape[1] < 5:
        return torch.zeros_like(usable)
    troughs = torch.maximum(core.cummin(dim=1).values, core.flip(1).cummin(dim=1).values.flip(1))
    low, high = window.aminmax(dim=1, keepdim=True)
    deep = troughs < low + _MAX_LEVEL * (high - low)
    heights, places = ((core - troughs) * deep).max(dim=1)
    bumpy = usable & (heights > _MIN_BUMP)
    if not len(rows := bumpy.nonzero()[:, 0]):
        return bumpy
    bumpy[rows] = heights[rows] > _BUMP_PER_NOISE * noise_of(z[rows], offsets_ppm).nan_to_num(0)
    liquid = usable & (high[:, 0] > _LIQUID_Z)
    on_right = (places > core.argmin(dim=1))[bumpy & liquid].float()
    if len(on_right) < _MIN_WITNESSES or not _RARE < on_right.mean() < 1 - _RARE:
        # Bumps on one side only are a CEST peak or a spoilt frame. They say nothing of other
        # voxels, and matter only where the second minimum rivals the first.
        return bumpy & (troughs.gather(1, places[:, None]) < low + _RIVAL * (high - low))[:, 0]

    # The dip's area tells one liquid from another.
    area = window.mean(dim=1)

    def count_alike(among: Tensor) -> Tensor:
        areas = area[among].sort().values
        return torch.searchsorted(areas, area + _ALIKE) - torch.searchsorted(areas, area - _ALIKE)

    enough = (_CONTAGIOUS_SHARE * count_alike(liquid)).clamp_min(_MIN_WITNESSES)
    return bumpy | (liquid & (count_alike(bumpy & liquid) >= enough))
