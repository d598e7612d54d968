"""Every gradient is checked against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline
from torch.autograd import gradcheck
from torch.autograd.functional import hessian

import cestlearn
from cestlearn import ExchangingPool, InputError, Parameter, Tissue
from cestlearn.fitting.curvature import expand_cost
from cestlearn.physics.presets import PRESETS

TABLE = PRESETS["five_pool_7t"]
OFFSETS = torch.cat([torch.linspace(-5, 5, 41), torch.tensor([-50, -20, -8, 8, 20, 50])]).double()
INSIDE = [0.95, 0.7, 1.3, 0.05, 0.05, 1, 3.5, 0.1, 3.5, -3.3, 0.15, 30, -2, 0.04, 1.6, 2]


def spectra(parameters=INSIDE, n=2, noise=0.002, seed=0):
    clean = cestlearn.z_spectrum(np.array(parameters), OFFSETS)
    draws = np.random.default_rng(seed).standard_normal((n, len(OFFSETS)))
    return (clean + noise * torch.from_numpy(draws)).requires_grad_()


def fitted(z, offsets=OFFSETS, pools=TABLE, backend="torch"):
    return cestlearn.fit_spectra(z, offsets, pools, backend=backend).parameters


def n_at_bounds(parameters):
    _, lower, upper = parameters.new_tensor(TABLE.limits)
    return ((parameters == lower) | (parameters == upper)).sum(dim=1)


def check(function, *inputs):
    assert gradcheck(function, inputs, atol=1e-6, rtol=1e-4, fast_mode=True)


def test_the_fit_without_active_bounds():
    z = spectra()
    assert n_at_bounds(fitted(z)).max() == 0
    check(fitted, z, OFFSETS.clone().requires_grad_())


def test_the_whole_jacobian_of_a_fit_with_active_bounds():
    beyond = [*INSIDE[:8], 6, -3.3, 0.15, 30, 0, *INSIDE[13:]]  # NOE too wide, MT too central.
    z = spectra(beyond, n=1)
    assert n_at_bounds(fitted(z)).min() >= 2
    assert gradcheck(lambda z: fitted(z, backend="numba"), z)


def test_a_vanished_pool_leaves_the_other_gradients_right():
    z = spectra([*INSIDE[:4], -0.03, *INSIDE[5:]], noise=0)
    pools = list(TABLE.pools)
    pools[1] = replace(pools[1], center=Parameter(3.5, 3.4, 3.6), width=Parameter.fixed(1))
    table = replace(TABLE, pools=tuple(pools))
    assert (fitted(z, pools=table)[:, 4] == 0).all()
    check(lambda z: fitted(z, pools=table)[:, [0, 1, 4, 7, 10, 13]], z)


def test_relative_centres_plateaus_and_excluded_offsets():
    water, amide, *others = TABLE.pools
    pools = (replace(water, plateau_ppm=0.1), replace(amide, relative_to_water=True), *others)
    table, z = replace(TABLE, pools=pools, exclude_ppm=((7, 9),)), spectra()
    check(lambda z: fitted(z, pools=table), z)
    fitted(z, pools=table).sum().backward()
    assert (z.grad[:, OFFSETS == 8] == 0).all()


def test_asking_for_gradients_does_not_worsen_the_fit_and_failed_voxels_get_none():
    z = spectra(n=200, noise=0.005).detach().float()
    z[3, 5] = torch.nan
    plain = cestlearn.fit_spectra(z, OFFSETS)
    fit = cestlearn.fit_spectra(z.requires_grad_(), OFFSETS)
    ratio = (fit.fitted - z).square().sum(1) / (plain.fitted - z).square().sum(1)
    assert fit.parameters.dtype == torch.float32 and ratio.nan_to_num(1).max() < 1.0001
    assert fit.standard_errors["amide_amplitude"].numpy().shape == (200,)
    fit["amide_amplitude"].nansum().backward()
    assert z.grad.isfinite().all() and not z.grad[3].any() and z.grad[4].any()


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 0), (torch.float64, 2e-4)])
def test_asking_for_gradients_moves_no_amplitude_even_where_the_cost_is_flat(dtype, most):
    z = spectra(n=200, noise=0.02).detach().to(dtype)
    plain, live = (fitted(one, backend="numba") for one in (z, z.clone().requires_grad_()))
    assert (live - plain)[:, 1::3].abs().max() <= most


def test_float32_has_the_gradient_of_float64():
    double = spectra(n=600, noise=0.004)
    single = double.detach().float().requires_grad_()
    for z in (single, double):
        fitted(z, backend="numba")[:, 4].sum().backward()
    errors = (single.grad - double.grad).norm(dim=1) / double.grad.norm(dim=1)
    assert errors.quantile(0.99) < 1e-3


def test_the_closed_form_of_the_hessian_is_that_of_autograd():
    water, amide, *others = TABLE.pools
    pools = (replace(water, plateau_ppm=0.7), replace(amide, relative_to_water=True), *others)
    table, z = replace(TABLE, pools=pools), spectra(n=1, noise=0.05).detach()
    point = z.new_tensor(INSIDE)

    def cost(parameters):
        return (table.spectrum(parameters, OFFSETS) - z).square().sum()

    expected = cost(point), torch.func.grad(cost)(point), hessian(cost, point)
    for found, value in zip(expand_cost(point[None], z, OFFSETS, table), expected, strict=True):
        torch.testing.assert_close(found[0], value, rtol=1e-9, atol=1e-12)


def test_two_pools_that_coincide_have_the_gradient_of_their_sum():
    water, amide, *others = TABLE.pools
    amide = replace(amide, center=Parameter.fixed(3.5), width=Parameter.fixed(1))
    one, two = (amide,), (amide, replace(amide, name="twin"))
    z, found = spectra(), []
    for pools in (one, two):
        parameters = fitted(z, pools=replace(TABLE, pools=(water, *others, *pools)))
        found += torch.autograd.grad(parameters[:, 13::3].sum(), z)
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-6)


def test_line_shapes_and_contrasts():
    parameters = torch.tensor(INSIDE, dtype=torch.float64, requires_grad=True)
    check(cestlearn.z_spectrum, parameters, OFFSETS.clone().requires_grad_())
    check(lambda z: cestlearn.mtr_rex(cestlearn.fit_spectra(z, OFFSETS), "amide"), spectra())
    check(lambda z: cestlearn.mtr_asymmetry(z, OFFSETS), spectra())


def test_the_chain_of_corrections():
    def corrected(z, relative_b1):
        z = cestlearn.correct_b0(z, OFFSETS, cestlearn.estimate_b0(z, OFFSETS))
        z = torch.stack([cestlearn.denoise_pca(level, 2) for level in z])
        return cestlearn.correct_b1(z, [1.0, 0.7], relative_b1)

    z = spectra(n=120).detach().view(2, 60, -1).requires_grad_()
    check(corrected, z, torch.linspace(0.8, 1.2, 60).double().requires_grad_())


def test_the_corrections_agree_with_scipy_and_a_closed_form():
    z, order = spectra(n=1).detach()[0], OFFSETS.argsort()
    spline = CubicSpline(OFFSETS[order], z[order], bc_type="natural")
    expected = spline((OFFSETS + 0.25).clamp(-50, 50))
    np.testing.assert_allclose(cestlearn.correct_b0(z, OFFSETS, 0.25), expected, atol=1e-9)
    assert cestlearn.estimate_b0(z, OFFSETS) == pytest.approx(0.05, abs=0.02)
    levels = np.array([[0.4], [0.6]])
    assert cestlearn.correct_b1(levels, [1.0, 0.5], 1.25) == pytest.approx(0.56)
    assert cestlearn.correct_b0(z, OFFSETS, torch.nan).isnan().all()


def test_the_simulator():
    def signal(values):
        t1_s, t2_s, fraction, rate, b1_ut, offset_ppm = values
        amide = ExchangingPool(fraction / 1000, 100 * rate, 500.0, offset_ppm)
        return cestlearn.saturate(Tissue(t1_s, t2_s, {"amide": amide}), OFFSETS, b1_ut, 2.0, 298.0)

    assert gradcheck(signal, torch.tensor([1.3, 0.05, 2, 1.5, 0.8, 3.5]).double().requires_grad_())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: cestlearn.z_spectrum(z, OFFSETS), "last axis must hold baseline"),
        (lambda z: cestlearn.correct_b0(z, OFFSETS, [0, 0, 0]), "shift_ppm has shape"),
        (lambda z: cestlearn.correct_b1(z, [1, 1], 1.0), "different levels"),
        (lambda z: cestlearn.correct_b1(z, [1, 2], 100.0), "per cent"),
        (lambda z: cestlearn.denoise_pca(z, 0), "1 or more"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(spectra())


@pytest.mark.cuda
def test_the_fit_on_a_gpu():
    check(fitted, spectra().detach().cuda().requires_grad_())


def test_what_is_derived_from_a_fit():
    def derived(z, offsets):
        fit = cestlearn.fit_spectra(z, offsets)
        return fit.fitted - fit.spectra

    check(derived, spectra(), OFFSETS.clone().requires_grad_())
    check(lambda z: cestlearn.lorentzian_difference(z, OFFSETS).at(3.5), spectra())


def test_what_has_no_gradient_says_so():
    z = spectra(n=30)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(fitted(z).sum(), z, create_graph=True)
    assert not cestlearn.lorentzian_difference(z, OFFSETS, "kale").spectra.requires_grad
    with torch.inference_mode():
        assert not fitted(z).requires_grad


def test_background_voxels_leave_shared_gradients_finite():
    z = spectra(n=4).detach()
    z[0], z[1, 3] = 0, torch.nan
    offset, b1 = (torch.tensor(value, requires_grad=True) for value in (0.01, 1.1))
    shift = cestlearn.estimate_b0(z.requires_grad_(), OFFSETS) + offset
    corrected = cestlearn.correct_b0(z, OFFSETS, shift)
    merged = cestlearn.correct_b1(torch.stack([corrected, 0.98 * corrected]), [0.7, 1], b1)
    fitted(merged).nansum().backward()
    assert offset.grad.abs() > 0 and b1.grad.abs() > 0
    assert z.grad.isfinite().all() and not z.grad[:2].any()
