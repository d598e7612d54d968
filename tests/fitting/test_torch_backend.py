"""The bounded solver on a model that is no sum of Lorentzians."""

import numpy as np
import torch
from scipy.optimize import least_squares as scipy_least_squares

from cestlearn.fitting.backends.torch_backend import least_squares


def test_a_decay_with_an_active_bound_ends_where_scipy_does():
    times, generator = torch.linspace(0, 3, 20).double(), np.random.default_rng(0)
    rates = np.linspace(0.5, 2.5, 8)[:, None]
    z = torch.tensor(np.exp(-rates * times.numpy()) + generator.normal(0, 0.01, (8, 20)))

    def decay(parameters):
        size, rate = parameters.T[..., None]
        curve = torch.exp(-rate * times)
        return size * curve, torch.stack([curve, -times * size * curve], dim=1)

    lower, upper, start = z.new_tensor([0, 0]), z.new_tensor([5, 2]), z.new_ones(8, 2)
    found = least_squares(decay, z, start, lower, upper, max_iterations=100)
    expected = [
        scipy_least_squares(
            lambda p, y: p[0] * np.exp(-p[1] * times.numpy()) - y,
            [1, 1],
            bounds=(0, [5, 2]),
            args=[y],
        ).x
        for y in z.numpy()
    ]
    assert found.converged.all() and (start == 1).all()
    np.testing.assert_allclose(found.parameters, expected, atol=1e-4)
    assert found.parameters[-1, 1] > 1.999
