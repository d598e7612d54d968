"""A mask for scans that come without one."""

import torch
from torch import Tensor

from cestlearn.core.errors import InputError

_MIN_BRIGHTNESS = 0.1
_MAX_ROUGHNESS = 0.2
_MIN_FRAMES_FOR_ROUGHNESS = 20


def mask_from_signal(images: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Mark the voxels of `images` (x, y, z, n_frames) that are bright and have a smooth spectrum.

    Smoothness is what removes the background of normalised images, where noise divided by noise
    is as bright as tissue. The mask keeps everything with signal, so also scalp and muscle.
    """
    brightness, mask = _brightness_and_smoothness(images, offsets_ppm)
    if not mask.any():
        raise InputError(
            "no voxel holds a smooth spectrum. Check that the offsets are in the order of the "
            "frames, or give a mask."
        )
    return _bright(brightness, mask)


def smooth_spectra(images: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Mark the voxels of `images` (x, y, z, n_frames) whose spectrum is more than noise."""
    return _brightness_and_smoothness(images, offsets_ppm)[1]


def _brightness_and_smoothness(images: Tensor, offsets_ppm: Tensor) -> tuple[Tensor, Tensor]:
    signal = images.nan_to_num(nan=0, posinf=0, neginf=0)[..., offsets_ppm.argsort()]
    brightness = signal.median(dim=-1).values
    smooth = brightness > 0
    if len(offsets_ppm) >= _MIN_FRAMES_FOR_ROUGHNESS:
        steps = signal.diff(dim=-1)
        smooth &= steps.abs().median(dim=-1).values < _MAX_ROUGHNESS * brightness
        # A broad dip has large steps too, but they hardly change from one offset to the next.
        mean = signal.mean(dim=(0, 1, 2))
        if mean.diff().abs().median() > _MAX_ROUGHNESS / 3 * mean.median():
            bends = steps.diff(dim=-1).abs().median(dim=-1).values
            smooth = (brightness > 0) & (bends < _MAX_ROUGHNESS * brightness)
    return brightness, smooth


def mask_from_brightness(images: Tensor) -> Tensor:
    """Mark the bright voxels of `images` (x, y, z, n_frames), whose spectra may oscillate."""
    brightness = images.nan_to_num(nan=0, posinf=0, neginf=0).mean(dim=-1)
    if not (brightness > 0).any():
        raise InputError("the images hold no signal. Check the files.")
    return _bright(brightness, brightness > 0)


def _bright(brightness: Tensor, mask: Tensor) -> Tensor:
    candidates = brightness[mask]
    bright = torch.kthvalue(candidates, max(1, int(0.98 * len(candidates)))).values
    return mask & (brightness > _MIN_BRIGHTNESS * bright)
