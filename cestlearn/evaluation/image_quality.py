"""The KALE paper's measures of maps. Voxels without a value do not count."""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

from cestlearn.core.scan import Grid
from cestlearn.evaluation.error_measures import nrmse
from cestlearn.evaluation.regions import ratio

_WINDOW_SIGMA_VOXELS = 1.5
_MIN_CONTRAST = 0.1
_STABILISERS = (0.01**2, 0.03**2)


def ssim(first: Tensor, second: Tensor, grid: Grid) -> Tensor:
    """Return the structural similarity around each voxel of images (n_voxels, n) whose range is 1.

    The Gaussian window lies in the slice and holds voxels of the mask alone, so that an empty
    background adds no similarity.
    """
    valid = (first.isfinite() & second.isfinite()).double()
    x, y = (torch.where(valid > 0, image.double(), 0) for image in (first, second))
    sigmas = [_WINDOW_SIGMA_VOXELS] * 3 + [0]
    if 1 not in grid.mask.shape:
        sigmas[2] = 0

    def window_sum(values: Tensor) -> Tensor:
        volume = grid.to_volume(values, fill=0).numpy()
        blurred = scipy.ndimage.gaussian_filter(volume, sigmas, mode="constant", truncate=3.5)
        return torch.from_numpy(blurred)[grid.mask]

    weight = window_sum(valid)
    mean_x, mean_y, squares, product = (
        window_sum(v) / weight for v in (x, y, x * x + y * y, x * y)
    )
    c1, c2 = _STABILISERS
    levels, agreement = mean_x**2 + mean_y**2, mean_x * mean_y
    index = (2 * agreement + c1) * (2 * (product - agreement) + c2)
    return (index / ((levels + c1) * (squares - levels + c2))).masked_fill(valid == 0, torch.nan)


def psnr(first: Tensor, second: Tensor) -> float:
    """Return the peak signal-to-noise ratio in dB, for a peak value of 1."""
    return float(-10 * (first - second).double().square().nanmean().log10())


def mean_and_sd(values: Tensor) -> tuple[float, float]:
    """Return the mean and the sample standard deviation of the finite values."""
    array = values.numpy(force=True)  # NumPy picks the finite values faster than torch.
    finite = array[np.isfinite(array)]
    mean = float(finite.mean(dtype=float)) if len(finite) else math.nan
    return mean, float(finite.std(ddof=1, dtype=float)) if len(finite) > 1 else math.nan


def coefficient_of_variation(values: Tensor) -> float:
    """Return the standard deviation over the magnitude of the mean (COV)."""
    mean, sd = mean_and_sd(values)
    return ratio(sd, abs(mean))


def contrast_to_noise(lesion: Tensor, healthy: Tensor) -> float:
    """Return the distance between two regions' means, over the root of their variances' sum."""
    (mean_a, sd_a), (mean_b, sd_b) = mean_and_sd(lesion), mean_and_sd(healthy)
    return ratio(abs(mean_a - mean_b), float(np.hypot(sd_a, sd_b)))


def contrast_kept(values: Tensor, reference: Tensor, lesion: Tensor, healthy: Tensor) -> float:
    """Return the lesion's mean minus the healthy region's, as a share of that in `reference`.

    It is NaN where the reference has next to no contrast.
    """
    both = values.isfinite() & reference.isfinite()
    found, true = (v[lesion & both].mean() - v[healthy & both].mean() for v in (values, reference))
    visible = true.abs() >= _MIN_CONTRAST * reference[healthy & both].mean().abs()
    return ratio(float(found), float(true)) if visible else math.nan


def map_nrmse(values: Tensor, reference: Tensor) -> float:
    """Return the NRMSE of a map (n_voxels,), over the voxels where both have values."""
    both = values.isfinite() & reference.isfinite()
    error = (values - reference)[both].double().square().mean().sqrt()
    return nrmse(float(error), float(reference[both].mean()))
