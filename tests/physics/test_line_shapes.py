"""The line shapes against their definitions."""

import numpy as np
import pytest
import torch
from scipy.integrate import quad

from cestlearn.physics import line_shapes


@pytest.mark.parametrize("x", [1e-4, 0.003, -0.05, 0.4, 1.3, 3.0])
def test_the_super_lorentzian_is_its_integral(x):
    def integrand(c):
        return np.exp(-2 * (x / (3 * c * c - 1)) ** 2) / abs(3 * c * c - 1)

    expected = quad(integrand, 0, 1, points=[3**-0.5], limit=200)[0]
    found = line_shapes.super_lorentzian(torch.tensor(x, dtype=torch.float64))
    assert float(found) == pytest.approx(expected, abs=1e-6)


def test_the_bridge_joins_with_the_same_value_and_slope():
    x = torch.tensor([0.02 - 1e-7, 0.02 + 1e-7, 0], dtype=torch.float64, requires_grad=True)
    line = line_shapes.bridged_super_lorentzian(x, x.new_tensor(0.02))
    slope = torch.autograd.grad(line.sum(), x)[0]
    assert torch.allclose(line[0], line[1], atol=1e-5) and line[2] > line[0]
    assert torch.allclose(slope[0], slope[1], rtol=1e-4) and slope[2] == 0


def test_widths_are_full_widths_at_half_maximum():
    u, share = torch.tensor([-1.0, 0, 1]), torch.tensor(0.3)
    for line in (line_shapes.gaussian(u), line_shapes.pseudo_voigt(u, share)):
        assert line.tolist() == pytest.approx([0.5, 1, 0.5])
