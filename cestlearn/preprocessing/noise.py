"""The noise of Z-spectra, without a fit."""

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.devices import batch_size
from cestlearn.core.precision import full_precision
from cestlearn.core.threads import by_batches

_CLEAR_OF_WATER_PPM = 1.5
_MAX_SPAN_PPM = 6.0
_MIN_WINDOWS = 3
_VOXELS_PER_BATCH = 4096


@full_precision()
def noise_of(z: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Estimate each spectrum's noise SD, from what a cubic leaves of five samples in a row.

    The offsets ascend. The result is NaN if too few lie close together on the flanks.
    """
    offsets, filters = offsets_ppm.numpy(), []
    for first in range(len(offsets) - 4):
        window = offsets[first : first + 5]
        on_a_flank = window[0] >= _CLEAR_OF_WATER_PPM or window[-1] <= -_CLEAR_OF_WATER_PPM
        if on_a_flank and np.ptp(window) <= _MAX_SPAN_PPM:
            weights = 1 / (window[:, None] - window + np.eye(5)).prod(axis=1)
            filters.append(np.zeros(len(offsets)))
            filters[-1][first : first + 5] = weights / np.linalg.norm(weights)
    if len(filters) < _MIN_WINDOWS:
        return torch.full_like(z[:, 0], torch.nan)
    # A mean of magnitudes minds a sharp peak less than a mean of squares does.
    matrix = torch.from_numpy(np.array(filters).T).to(z)
    size = batch_size(z.device, _VOXELS_PER_BATCH, 8 * len(offsets))
    return by_batches(lambda rows: (rows @ matrix).abs().mean(dim=1), size, z) * (np.pi / 2) ** 0.5
