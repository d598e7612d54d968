"""A user's own fit method, added with one object."""

import numpy as np
import pytest
import torch

from cestlearn import InputError, Status, fit_spectra, lorentzian_difference
from cestlearn.core.registry import implementation
from cestlearn.fitting.fit import Method, fit_by_method
from cestlearn.physics.presets import PRESETS
from cestlearn.settings.fit_methods import DEFAULT_POOLS, FIT_METHODS, FitMethod
from references.scans import OFFSETS, TYPICAL
from references.scipy_fit import lorentzians

NOISE = 0.01
Z = lorentzians(TYPICAL, OFFSETS) + np.random.default_rng(0).normal(0, NOISE, (9, 8, len(OFFSETS)))


@pytest.fixture
def add():
    yield lambda fit: FIT_METHODS.add(FitMethod("mine", fit=fit))
    FIT_METHODS.remove("mine")


def fit_smoothed(task):
    weights = task.layout.blur(torch.ones_like(task.z), sigma=1)
    return task.fitter.free(task.layout.blur(task.z, sigma=1) / weights)


@pytest.mark.parametrize("name", FIT_METHODS)
def test_every_entry_loads_and_reports_each_voxel_once(name):
    assert callable(implementation(FIT_METHODS[name].fit))
    done, z = [], torch.tensor(Z)
    z[0, 0] = torch.nan
    table, offsets = PRESETS[DEFAULT_POOLS], torch.tensor(OFFSETS)
    fit = fit_by_method(z, offsets, table, Method(name), on_progress=done.append)
    assert sum(done) == 72 and (fit.clusters is not None) == FIT_METHODS[name].clusters


def test_a_method_that_smooths_is_judged_by_the_measured_spectra(add):
    add(fit_smoothed)
    mine, plain = fit_spectra(Z, OFFSETS, method="mine"), fit_spectra(Z, OFFSETS)
    assert mine["amide_amplitude"].std() < 0.5 * plain["amide_amplitude"].std()
    assert mine.residual.mean() == pytest.approx(NOISE, rel=0.1)
    assert (mine.iterations > 0).all()
    with pytest.raises(InputError, match="takes the methods voxelwise, kale, kale_groupwise"):
        lorentzian_difference(Z, OFFSETS, method="mine")


def test_a_method_may_return_parameters_with_nan_where_it_failed(add):
    def know_the_truth(task):
        parameters = torch.tensor(TYPICAL).repeat(len(task.z), 1)
        parameters[0, 4] = torch.nan
        return parameters

    add(know_the_truth)
    fit = fit_spectra(Z[0], OFFSETS, method="mine", mask=np.arange(8) > 0)
    assert fit.status[:3].tolist() == [Status.OUTSIDE_MASK, Status.NOT_CONVERGED, Status.OK]
    misfit = Z[0, 2:] - lorentzians(TYPICAL, OFFSETS)
    np.testing.assert_allclose(fit.residual[2:], np.sqrt((misfit**2).mean(axis=1)))


@pytest.mark.parametrize("fit", [lambda task: task.z, lambda task: None])
def test_a_result_of_another_shape_is_refused(add, fit):
    add(fit)
    with pytest.raises(InputError, match=r"'mine' must return .* \(72, 16\)"):
        fit_spectra(Z, OFFSETS, method="mine")
