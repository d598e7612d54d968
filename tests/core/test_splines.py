import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline, make_smoothing_spline

from cestlearn.core.splines import sample_weights
from cestlearn.preprocessing.b0 import apply_shift
from references.scans import OFFSETS

LISTS = [OFFSETS, np.array([-1.0, 2]), np.array([-1.0, 0.5, 2]), np.linspace(-1, 1, 201)]


@pytest.mark.parametrize("offsets", LISTS)
def test_the_weights_are_those_of_scipys_natural_spline(offsets):
    ours = sample_weights(offsets)
    theirs = CubicSpline(offsets, np.eye(len(offsets)), bc_type="natural")
    at = np.random.default_rng(0).uniform(offsets[0] - 0.02, offsets[-1] + 0.02, (3, 50))
    np.testing.assert_allclose(ours(at), theirs(at), atol=1e-10)
    np.testing.assert_allclose(ours(0.3), theirs(0.3), atol=1e-10)
    np.testing.assert_allclose(ours.bend(at), theirs(at, 2), atol=1e-7)
    np.testing.assert_allclose(ours.squared_weights(at), (theirs(at) ** 2).sum(axis=2))


@pytest.mark.parametrize("stiffness", [0.001, 0.5, 30])
def test_a_stiff_spline_is_scipys_smoothing_spline(stiffness):
    offsets, at = OFFSETS[np.abs(OFFSETS) < 3], np.linspace(-2.5, 2.5, 77)
    trust = np.random.default_rng(0).uniform(0.5, 3, len(offsets))
    theirs = make_smoothing_spline(offsets, np.eye(len(offsets)), trust, stiffness)
    np.testing.assert_allclose(sample_weights(offsets, stiffness, trust)(at), theirs(at), atol=1e-9)


@pytest.mark.parametrize("offsets", LISTS)
def test_any_shift_reads_the_right_piece_also_on_a_knot(offsets):
    random = np.random.default_rng(0)
    shifts = np.r_[random.uniform(-2, 2, 30), 0, np.diff(offsets)[:9], -300, 300]
    z = random.random((len(shifts), len(offsets)))
    expected = [
        CubicSpline(offsets, one, bc_type="natural")((offsets + shift).clip(*offsets[[0, -1]]))
        for one, shift in zip(z, shifts, strict=True)
    ]
    found = apply_shift(*map(torch.tensor, (z, offsets, shifts)))
    np.testing.assert_allclose(found, expected, atol=1e-10)
