import math

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cestlearn.core.scan import Grid
from cestlearn.evaluation import image_quality


def two_images(shape):
    generator = np.random.default_rng(0)
    first = generator.uniform(0.2, 0.8, shape)
    return first, first + generator.normal(0.02, 0.05, shape)


def test_ssim_and_psnr_match_scikit_image_slice_by_slice():
    first, second = two_images((24, 20, 2))
    grid = Grid(torch.ones(24, 20, 2, dtype=torch.bool))
    columns = [torch.tensor(image).reshape(-1, 1) for image in (first, second)]
    ours = image_quality.ssim(*columns, grid).reshape(24, 20, 2)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected = structural_similarity(first, second, channel_axis=2, **options)
    assert ours[5:-5, 5:-5].mean() == pytest.approx(expected, rel=1e-9)
    expected = peak_signal_noise_ratio(first, second, data_range=1)
    assert image_quality.psnr(*columns) == pytest.approx(expected)


def test_the_background_adds_no_similarity():
    columns = [torch.tensor(image) for image in two_images((36, 3))]
    tight = torch.ones(6, 6, 1, dtype=torch.bool)
    padded = torch.nn.functional.pad(tight, (0, 0, 9, 9, 9, 9))
    first, second = (image_quality.ssim(*columns, Grid(mask)) for mask in (tight, padded))
    torch.testing.assert_close(first, second)


def test_region_measures_skip_missing_values():
    values = torch.tensor([1, 3, math.nan, 8, 10, 12])
    lesion = torch.arange(6) < 3
    reference = torch.where(lesion, 2.0, 12.0)
    assert image_quality.coefficient_of_variation(values[~lesion]) == pytest.approx(0.2)
    cnr = image_quality.contrast_to_noise(values[lesion], values[~lesion])
    assert cnr == pytest.approx(8 / math.sqrt(2 + 4))
    assert image_quality.contrast_kept(values, reference, lesion, ~lesion) == pytest.approx(0.8)
    assert math.isnan(image_quality.contrast_kept(values, reference + 200, lesion, ~lesion))
    assert image_quality.map_nrmse(values, reference) == pytest.approx(math.sqrt(22 / 5) / 8)
