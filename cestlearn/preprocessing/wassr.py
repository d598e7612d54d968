"""B0 maps from WASSR: the centre about which a low-power spectrum best matches its mirror image."""

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.checks import MAX_B0_SHIFT_PPM
from cestlearn.core.errors import InputError
from cestlearn.core.precision import full_precision
from cestlearn.core.splines import sample_weights
from cestlearn.core.threads import by_batches
from cestlearn.preprocessing.b0 import minimum_index

_WINDOW_PPM = MAX_B0_SHIFT_PPM + 1
_MIN_SAMPLES = 11
_CENTRES = 121
_MAX_MISMATCH = 0.1
"""At the best centre, as a share of the spectrum's variance."""
_MIN_DEPTH_PER_ROUGHNESS = 5.0
_MAX_DARKEST_SHARE = 0.8
_VOXELS_PER_BATCH = 2048


@full_precision()
def wassr_shift(signal: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Find the B0 shift in ppm of each row of `signal`, or NaN if it has no symmetric dip.

    The signal needs no normalisation. Frames beyond ±3 ppm, such as M0, are not used.
    """
    samples, order = offsets_ppm.double().sort()
    near = samples.abs() <= _WINDOW_PPM
    samples, signal = samples[near], signal[:, order[near]]
    distinct = samples.unique().numpy()
    if len(distinct) < _MIN_SAMPLES or not distinct[1] < 0 < distinct[-2]:
        raise InputError(
            f"WASSR needs at least {_MIN_SAMPLES} offsets around water, within "
            f"±{_WINDOW_PPM:g} ppm. Check the WASSR offsets and their unit."
        )
    weights_at = sample_weights(samples.numpy())
    centres = np.linspace(distinct[1], distinct[-2], _CENTRES)
    spacing = np.diff(distinct).mean()
    distances = np.arange(1, len(distinct) + 1) * spacing / 2

    # Pairs fade out at the ends of the range, so that the mismatch is smooth in the centre.
    reach = np.minimum(centres - distinct[0], distinct[-1] - centres)
    fade = np.sqrt(np.clip((reach[:, None] - distances) / spacing + 0.5, 0, 1))
    right, left = (
        weights_at((centres[:, None] + sign * distances).clip(distinct[0], distinct[-1]))
        for sign in (1, -1)
    )
    differences = fade[..., None] * (right - left)
    # With this scale, noise costs the same at every centre.
    differences /= np.linalg.norm(differences, axis=(1, 2), keepdims=True)
    to_differences = torch.from_numpy(differences).flatten(0, 1).T.to(signal)
    to_centres = torch.from_numpy(weights_at(centres)).T.to(signal)

    def locate(batch: Tensor) -> Tensor:
        dark = batch.amin(dim=1) < _MAX_DARKEST_SHARE * batch.amax(dim=1)
        batch = batch - batch.mean(dim=1, keepdim=True)
        mismatch = (batch @ to_differences).square().unflatten(1, (_CENTRES, -1)).sum(dim=2)
        variance = batch.square().mean(dim=1, keepdim=True)
        # A flat flank is symmetric too, so the centre must lie in the lower half of the dip.
        low, high = batch.aminmax(dim=1, keepdim=True)
        share = (mismatch / variance).masked_fill(batch @ to_centres > (low + high) / 2, torch.inf)
        roughness = batch.diff(n=2, dim=1).abs().median(dim=1).values
        deep = (high - low)[:, 0] > _MIN_DEPTH_PER_ROUGHNESS * roughness
        # The flank of a dip beyond the range is darkest at one end, give or take noise.
        enclosed = batch[:, [0, -1]].amin(dim=1) - low[:, 0] > roughness
        found = dark & deep & enclosed & (share.amin(dim=1) < _MAX_MISMATCH)
        return minimum_index(share).masked_fill(~found, torch.nan)

    steps = by_batches(locate, _VOXELS_PER_BATCH, signal)
    return centres[0] + (centres[1] - centres[0]) * steps
