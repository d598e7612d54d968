import numpy as np
import torch

from cestlearn import fit_spectra
from cestlearn.core.protocol import FRAME, Input, Protocol
from cestlearn.physics.presets import PRESETS
from cestlearn.training.augmentation import diseased, shifted
from tests.references.scipy_fit import lorentzians
from tests.scans import OFFSETS, random_parameters, random_spectra

TABLE = PRESETS["five_pool_7t"]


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


def test_the_targets_of_diseased_voxels_are_the_fit_of_their_spectra():
    z = random_spectra((200,), noise=0.002)
    y = fit_spectra(z, OFFSETS).parameters
    generator = torch.Generator().manual_seed(0)
    new_x, new_y = diseased(with_b1_map(z), y, protocol_of(OFFSETS), TABLE, generator)
    again = fit_spectra(new_x[:, 1:], OFFSETS).parameters
    assert len(new_y) > 150 and (new_x[:, 0] == 1).all() and new_x.min() > -0.05
    assert (again - new_y)[:, 1::3].abs().amax(dim=1).quantile(0.9) < 1e-3
    assert new_y[:, 4].std() > 3 * y[:, 4].std()


def test_disease_follows_the_b0_shift():
    parameters = random_parameters((20,))
    y = torch.from_numpy(np.column_stack([parameters, np.full(20, 0.3)]))
    x = with_b1_map(lorentzians(parameters, OFFSETS - 0.3))
    new_x, new_y = diseased(x, y, protocol_of(OFFSETS), TABLE, torch.Generator().manual_seed(0))
    expected = lorentzians(new_y[:, :16].numpy(), OFFSETS - 0.3)
    np.testing.assert_allclose(new_x[:, 1:], expected, atol=1e-4)
    assert (new_y[:, 16] == 0.3).all()
