"""Water dips that ring, so that their minimum does not mark the water frequency.

In liquids with a long T2, a pulse train leaves oscillations near water that the offsets sample
at random. About half of such spectra look smooth by chance, and their dips are just as wrong.
"""

import torch
from torch import Tensor

from cestlearn.preprocessing.noise import noise_of

_CORE_PPM = 1.5
_WINDOW_PPM = 3.0
_MIN_BUMP, _BUMP_PER_NOISE = 0.04, 5.0
_MAX_LEVEL = 0.35
"""As a share of the dip's height. Further up, a bump leaves the minimum in place."""
_ALIKE = 0.05
_CONTAGIOUS_SHARE = 0.05
_MIN_WITNESSES = 10


def rings(z: Tensor, offsets_ppm: Tensor, usable: Tensor) -> Tensor:
    """Spectra with a bump in their dip, and all of a material in which many have one."""
    core, window = (z[:, offsets_ppm.abs() <= ppm] for ppm in (_CORE_PPM, _WINDOW_PPM))
    if core.shape[1] < 5:
        return torch.zeros_like(usable)
    troughs = torch.maximum(core.cummin(dim=1).values, core.flip(1).cummin(dim=1).values.flip(1))
    low, high = window.aminmax(dim=1, keepdim=True)
    deep = troughs < low + _MAX_LEVEL * (high - low)
    threshold = (_BUMP_PER_NOISE * noise_of(z, offsets_ppm)).nan_to_num(0).clamp_min(_MIN_BUMP)
    bumpy = usable & (((core - troughs) * deep).amax(dim=1) > threshold)
    if bumpy.sum() < _MIN_WITNESSES:
        return bumpy

    # The dip's area tells a liquid from a gel or a tissue.
    area = window.mean(dim=1)

    def count_alike(among: Tensor) -> Tensor:
        areas = area[among].sort().values
        return torch.searchsorted(areas, area + _ALIKE) - torch.searchsorted(areas, area - _ALIKE)

    enough = (_CONTAGIOUS_SHARE * count_alike(usable)).clamp_min(_MIN_WITNESSES)
    return bumpy | (usable & (count_alike(bumpy) >= enough))
