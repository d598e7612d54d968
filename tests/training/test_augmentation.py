import numpy as np
import torch

from cestlearn.core.protocol import FRAME, Input, Protocol
from cestlearn.training.augmentation import shifted
from references.scans import random_parameters
from references.scipy_fit import lorentzians


def protocol_of(offsets):
    return Protocol((Input("b1_map"), *(Input(FRAME, offset) for offset in offsets)))


def with_b1_map(z):
    return torch.from_numpy(np.column_stack([np.ones(len(z)), z]))


def test_a_shifted_spectrum_is_the_closed_form_in_any_order_of_columns():
    offsets = np.random.default_rng(0).permutation(np.linspace(-8, 8, 161))
    parameters = random_parameters((4,))
    x = with_b1_map(lorentzians(parameters, offsets))
    moved = shifted(x, protocol_of(offsets), torch.full((4,), 0.23))
    expected = with_b1_map(lorentzians(parameters, offsets - 0.23))
    inside = [True, *(offsets > -7.7)]  # Beyond the first offset, the spectrum is held constant.
    np.testing.assert_allclose(moved[:, inside], expected[:, inside], atol=2e-4)
