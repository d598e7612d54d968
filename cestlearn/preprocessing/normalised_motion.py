"""Motion that happened before the images were normalised.

A frame that is divided by an M0 in another pose gains a relief of the anatomy, and so do all frames
until the subject moves again. No registration can take that out.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.tensors import quantiles_of
from cestlearn.preprocessing.detail import Detail
from cestlearn.preprocessing.motion import is_plain
from cestlearn.preprocessing.poses import Volume, in_plane

_MIN_VOXELS = 100
_MIN_RELIEF = 0.005
"""In the typical voxel, as a share of Z."""
_TIMES_THE_NOISE = 3


def sudden_relief(
    frames: Tensor, offsets_ppm: Tensor, kept: Tensor, blank: Tensor
) -> tuple[int, int] | None:
    """Return two frames, counted from 1, between which a lasting relief comes or goes.

    `frames` (x, y, z, n) are Z-spectra, of which the `blank` voxels (x, y, z) do not count.
    """
    numbers = (kept & is_plain(offsets_ppm)).nonzero()[:, 0].tolist()
    if len(numbers) < 6:
        return None
    # Three slices from the middle tell as much as all of them.
    thinnest = in_plane(frames.shape, 0, across=1).index(1)
    count = min(frames.shape[thinnest], 3)
    slab = (thinnest, (frames.shape[thinnest] - count) // 2, count)
    images = frames.narrow(*slab)[..., numbers].masked_fill(blank.narrow(*slab)[..., None], np.nan)
    scaled = (image / quantiles_of(image.flatten(), [0.5])[0] for image in images.unbind(3))
    details = np.stack([Detail(image, [1, 1, 1]).values for image in scaled])
    details = details[:, np.isfinite(details).all(axis=0)]
    if details.shape[1] < _MIN_VOXELS:
        return None
    changes = np.array([_change(*pair) for pair in pairwise(details)])
    limit = max(_MIN_RELIEF, _TIMES_THE_NOISE * float(np.median(changes)))
    from_water = offsets_ppm[numbers].abs().numpy()
    for at in np.flatnonzero(changes[1:-1] > limit) + 1:
        # A spoilt frame or a peak's flank changes the next frame too, and a peak fades far out.
        sudden = changes[at] > 2 * max(changes[at - 1], changes[at + 1])
        before, after = from_water[: at + 1].argmax(), at + 1 + from_water[at + 1 :].argmax()
        if sudden and _change(details[before], details[after]) > limit:
            return numbers[at] + 1, numbers[at + 1] + 1
    return None


def _change(first: Volume, second: Volume) -> float:
    """Return the typical difference of two frames' detail, beyond a change of its strength."""
    weak, strong = sorted((first, second), key=lambda detail: float(np.abs(detail).mean()))
    gain = np.clip(weak @ strong / (weak @ weak + 1e-30), 0, 2)
    return quantiles_of(torch.from_numpy(np.abs(strong - gain * weak)), [0.5])[0]
