import numpy as np
import pytest
import torch

from cestlearn.core.scan import Grid
from cestlearn.core.tensors import quantiles_of


@pytest.mark.parametrize("shares", [[0], [0.5], [0.37], [1], [0.05, 0.5, 0.95]])
@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_quantiles_are_numpys_of_the_finite_values(shares, count):
    finite = np.random.default_rng(count).standard_normal(count)
    given = np.r_[np.nan, finite, np.inf]
    assert quantiles_of(torch.from_numpy(given), shares) == pytest.approx(
        np.quantile(finite, shares)
    )
    assert np.array_equal(given[1:-1], finite)


def test_the_rows_of_images_in_a_files_order_are_those_of_the_mask():
    random = np.random.default_rng(0)
    images, mask = random.random((5, 4, 3, 19)), random.random((5, 4, 3)) > 0.4
    rows = Grid(torch.from_numpy(mask)).rows_of(torch.from_numpy(np.asfortranarray(images)))
    assert rows.is_contiguous() and np.array_equal(rows, images[mask])
