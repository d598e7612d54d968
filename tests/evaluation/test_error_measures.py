import math

import pytest
import torch

from cestlearn.evaluation.error_measures import nrmse, standardised_error


def test_the_nrmse_is_relative_to_the_magnitude_of_the_mean():
    assert nrmse(1.0, -4.0) == 0.25 and math.isnan(nrmse(1.0, 0.0))
    assert nrmse(torch.tensor([1.0, 2.0]), 4.0).tolist() == [0.25, 0.5]


def test_the_standardised_error_weighs_each_target_in_its_own_scale():
    squared, scale = torch.tensor([[4.0, 900.0], [0.0, 100.0]]), torch.tensor([2.0, 10.0])
    assert standardised_error(squared, scale).tolist() == pytest.approx([5**0.5, 0.5**0.5])
    weighted = standardised_error(squared, scale, torch.tensor([3, 1]))
    assert weighted.tolist() == pytest.approx([3**0.5, 0.5])
    assert standardised_error(torch.tensor([1.0, 7.0])) == 2


def test_a_target_without_weight_spoils_neither_the_error_nor_its_gradient():
    squared = torch.tensor([16.0, math.nan], requires_grad=True)
    error = standardised_error(squared, torch.tensor([2.0, 0.0]), torch.tensor([1.0, 0.0]))
    error.backward()
    assert error == 2 and squared.grad.tolist() == [1 / 16, 0]
