"""A mask for scans that come without one."""

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.tensors import row_medians, some_columns
from cestlearn.core.threads import by_batches

_MIN_BRIGHTNESS = 0.1
_VOXELS_PER_BATCH = 2048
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
    order, rows = offsets_ppm.argsort(), images.permute(2, 1, 0, 3).flatten(0, 2)
    rows = rows.nan_to_num(nan=0, posinf=0, neginf=0)
    mean = rows.mean(dim=0)[order]
    # A broad dip has large steps too, but they hardly change from one offset to the next.
    is_steep = mean.diff().abs().median() > _MAX_ROUGHNESS / 3 * mean.median()

    def levels(some: Tensor) -> Tensor:
        signal = some_columns(some.contiguous(), order)
        steps = torch.zeros_like(signal)
        if len(order) >= _MIN_FRAMES_FOR_ROUGHNESS:
            steps = signal.diff(n=2 if is_steep else 1).abs()
        return torch.column_stack([row_medians(signal), row_medians(steps)])

    found = by_batches(levels, _VOXELS_PER_BATCH, rows).unflatten(0, images.shape[2::-1])
    brightness, roughness = found.permute(3, 2, 1, 0).contiguous()
    return brightness, (brightness > 0) & (roughness < _MAX_ROUGHNESS * brightness)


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
