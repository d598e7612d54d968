"""The kernel's sums from partial fractions, against the product of the Jacobian with itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cestlearn import fit_spectra
from cestlearn.physics.pools import Parameter, Pool, PoolTable
from references.pool_tables import ELABORATE, PLAIN
from references.scans import OFFSETS, random_spectra
from references.scipy_fit import lorentzians, share_as_good

LINE = Parameter(0.05, 0, 0.3), Parameter(1.5, 0.4, 5), Parameter(3, 2, 4)
TWINS = PoolTable(PLAIN.baseline, (PLAIN.pools[0], Pool("one", *LINE), Pool("other", *LINE)))


@pytest.mark.parametrize("table", [PLAIN, ELABORATE, TWINS])
def test_standard_errors_equal_those_from_the_jacobian(table):
    fit = fit_spectra(random_spectra((37,), noise=0.005), OFFSETS, table, backend="numba")
    if table is TWINS:  # From the very same line to ones that lie well apart.
        fit.parameters[:, 7:] = fit.parameters[:, 4:7]
        fit.parameters[1:, 9] += torch.logspace(-8, 0.3, 36)
    by_jacobian = replace(fit, error_kernel=None).standard_errors
    assert fit.error_kernel and list(fit.standard_errors) == list(by_jacobian)
    for name, errors in fit.standard_errors.items():
        np.testing.assert_allclose(errors, by_jacobian[name], rtol=1e-6, equal_nan=False)


def test_pools_that_start_as_the_same_line_are_fitted():
    truth = np.array([1, 0.8, 1.5, 0, 0.1, 1.5, 3, 0.05, 1.6, 3.1])
    z = lorentzians(truth, OFFSETS) + np.random.default_rng(0).normal(0, 1e-3, (10, len(OFFSETS)))
    fit = fit_spectra(z, OFFSETS, TWINS, backend="numba")
    assert (fit.residual < 1.3e-3).all() and fit.parameters.isfinite().all()


def test_a_line_far_broader_than_the_scan_is_fitted_as_well_as_in_float64():
    near = np.abs(OFFSETS) <= 5
    z, offsets = random_spectra((60,), noise=0.002)[:, near], OFFSETS[near]
    quick, exact = (fit_spectra(z, offsets, PLAIN, backend=name) for name in ("numba", "torch"))
    costs = len(offsets) * exact.residual.square().numpy()
    assert share_as_good(quick, z, offsets, costs) >= 0.95
