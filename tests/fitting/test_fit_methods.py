"""What every method must do, and then what each does for itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

from cestlearn import InputError, Parameter, Status, fit_spectra
from cestlearn.fitting.fitter import Fitter, load_backend
from cestlearn.physics.presets import PRESETS
from cestlearn.settings.fit_methods import FIT_METHODS
from references.scans import OFFSETS, TYPICAL, random_parameters, random_spectra
from references.scipy_fit import lorentzians

every_method = pytest.mark.parametrize("method", FIT_METHODS)
both_backends = pytest.mark.parametrize("backend", ["numba", "torch"])
TABLE = PRESETS["five_pool_7t"]
AMIDE = list(TABLE.parameters).index("amide_amplitude")


def noisy(parameters, noise, seed=0):
    z = lorentzians(parameters, OFFSETS)
    return z + noise * np.random.default_rng(seed).standard_normal(z.shape)


def gradient(shape):
    """Parameters whose amide rises by 30% along the first axis."""
    parameters = np.tile(TYPICAL, (*shape, 1))
    parameters[..., AMIDE].T[...] *= np.linspace(0.85, 1.15, shape[0])
    return parameters


def amide_error(fit, parameters):
    return float(np.sqrt(np.mean((fit["amide_amplitude"].numpy() - parameters[..., AMIDE]) ** 2)))


@every_method
@both_backends
@pytest.mark.parametrize("shape", [(13, 10), (9, 5, 3)])
def test_a_smooth_image_is_recovered_and_again_the_same(method, backend, shape):
    parameters = gradient(shape)
    z = noisy(parameters, 0.0003)
    fit, again = (
        fit_spectra(z, OFFSETS, method=method, backend=backend, r_s=1e3) for _ in range(2)
    )
    assert amide_error(fit, parameters) < 0.3 * parameters[..., AMIDE].std()
    assert torch.equal(fit.parameters, again.parameters)
    misfit = lorentzians(fit.parameters.numpy(), OFFSETS) - z
    np.testing.assert_allclose(fit.residual, np.sqrt((misfit**2).mean(axis=-1)), rtol=0.01)
    assert (fit.clusters is not None) == method.startswith("kale")


@every_method
def test_what_lies_outside_the_mask_or_the_used_offsets_has_no_effect(method):
    z, mask = noisy(gradient((9, 8)), 0.005), np.ones((9, 8), bool)
    mask[:2], mask[5, 5] = False, False
    table = replace(TABLE, exclude_ppm=((40, 60),))
    rows = fit_spectra(z[mask], OFFSETS, table, method, mask=mask)
    z[~mask], z[..., OFFSETS == 50] = 1000, np.nan
    image = fit_spectra(z, OFFSETS, table, method, mask=mask)
    assert torch.equal(image.parameters[mask], rows.parameters)
    assert (image.status[~mask] == Status.OUTSIDE_MASK).all()
    assert image.parameters[~mask].isnan().all()


@every_method
def test_bounds_and_fixed_parameters_hold(method):
    water, amide, *others = TABLE.pools
    amide = replace(amide, amplitude=Parameter(0.03, 0.02, 0.04), center=Parameter.fixed(3.45))
    table = replace(TABLE, pools=(water, amide, *others))
    fit = fit_spectra(noisy(gradient((12, 9)), 0.01), OFFSETS, table, method)
    _, lower, upper = torch.tensor(table.limits, dtype=torch.float64)
    assert ((fit.parameters >= lower - 1e-6) & (fit.parameters <= upper + 1e-6)).all()


@every_method
@both_backends
def test_identical_spectra_and_tiny_images(method, backend):
    lone = np.zeros((3, 3), bool)
    lone[1, 2] = True
    z = np.tile(lorentzians(TYPICAL, OFFSETS), (3, 3, 1))
    for mask in (None, lone, np.eye(3)):
        fit = fit_spectra(z, OFFSETS, method=method, backend=backend, mask=mask)
        values = fit["amide_amplitude"][fit.status != Status.OUTSIDE_MASK]
        np.testing.assert_allclose(values, TYPICAL[AMIDE], rtol=1e-3)
    assert fit_spectra(z * np.nan, OFFSETS, method=method, backend=backend).parameters.isnan().all()


@every_method
@pytest.mark.parametrize("n_background", [1, 20])
def test_broken_voxels_are_flagged_and_spare_the_rest(method, n_background):
    parameters = gradient((14, 13 + n_background))
    z = noisy(parameters, 0.003)
    broken, good = z.copy(), np.ones(z.shape[:2], bool)
    broken[3, 3], broken[8, 2] = np.nan, 0
    broken[:, 13:] = np.random.default_rng(1).uniform(0, 1.5, z[:, 13:].shape)
    good[3, 3] = good[8, 2] = good[:, 13:] = False
    fit, clean = (fit_spectra(broken, OFFSETS, method=method, mask=m) for m in (None, good))
    assert fit["amide_amplitude"][~good].isnan().all()
    errors = [(f["amide_amplitude"].numpy() - parameters[..., AMIDE])[good] for f in (fit, clean)]
    assert np.std(errors[0]) < 1.3 * np.std(errors[1])


@pytest.mark.parametrize("method", ["kale", "ideal", "robust"])
def test_a_lone_odd_voxel_keeps_its_values(method):
    parameters = gradient((16, 16))
    parameters[4, 4, AMIDE] *= 2
    parameters[10, 10, 3::3] += 0.3
    fit = fit_spectra(noisy(parameters, 0.003), OFFSETS, method=method)
    assert fit["amide_amplitude"][4, 4] == pytest.approx(parameters[4, 4, AMIDE], rel=0.1)
    assert fit["water_center"][10, 10] == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("method", ["kale", "kale_groupwise", "robust"])
def test_uniform_tubes_keep_their_own_values(method):
    tubes = random_parameters((12,), seed=3)
    tubes[:, AMIDE] = np.linspace(0.01, 0.15, 12)
    parameters = np.repeat(tubes, 4, axis=0)[:, None].repeat(8, axis=1)
    fit = fit_spectra(noisy(parameters, 0.0002), OFFSETS, method=method)
    np.testing.assert_allclose(fit["amide_amplitude"], parameters[..., AMIDE], atol=0.001)


@both_backends
def test_a_boxed_fit_reaches_scipys_cost(backend):
    z, start = random_spectra((20,), noise=0.005), random_parameters((20,), seed=5)
    reach = np.tile([0.05, *[0.02, 0.3, 0.01] * 5], (20, 1))
    offsets = torch.tensor(OFFSETS)
    fitter = Fitter(load_backend(backend, offsets.device), TABLE, offsets, offsets.isfinite())
    found = fitter.boxed(*map(torch.tensor, (z, start, reach)))
    lower, upper = (np.clip(start + side * reach, *TABLE.limits[1:]) for side in (-1, 1))
    for i, spectrum in enumerate(z):
        oracle = least_squares(
            lambda p, y: lorentzians(p, OFFSETS) - y,
            start[i],
            bounds=(lower[i], upper[i]),
            args=(spectrum,),
        )
        assert found.cost[i] == pytest.approx(2 * oracle.cost, rel=0.002)
    np.testing.assert_allclose(found.parameters, found.parameters.numpy().clip(lower, upper), 1e-6)


def test_kale_keeps_each_voxel_in_the_box_of_its_cluster():
    z = noisy(gradient((300,)), 0.01)
    voxels, groups = (fit_spectra(z, OFFSETS, method=m) for m in ("kale", "kale_groupwise"))
    assert torch.equal(voxels.clusters, groups.clusters)
    clusters, used = voxels.clusters.numpy(), []
    for number in np.flatnonzero(np.bincount(clusters) > 1):
        inside = clusters == number
        np.testing.assert_allclose(groups.spectra[inside][0], z[inside].mean(axis=0), atol=1e-6)
        assert len(groups.parameters[inside].unique(dim=0)) == 1
        moved = (voxels.parameters - groups.parameters)[inside].abs().amax(dim=0)
        used.append(moved.numpy() / z[inside].std(axis=0, ddof=1).max())
    furthest = np.max(used, axis=0)
    assert furthest[1::3].max() <= 10
    assert [furthest[2::3].max(), furthest[3::3].max()] == pytest.approx([100, 0.5], rel=1e-3)


def test_ideal_holds_a_voxel_within_a_tenth_of_the_coarser_fit():
    parameters = np.tile(TYPICAL, (2, 2, 1))
    parameters[0, 0, AMIDE] *= 1.6
    # A misfit that all voxels share keeps the boxes cheap enough to stay.
    ripple = 0.02 * (OFFSETS < -15) * (-1) ** np.arange(len(OFFSETS))
    z = lorentzians(parameters, OFFSETS) + ripple
    fit = fit_spectra(z, OFFSETS, method="ideal")
    mean = fit_spectra(z.mean(axis=(0, 1)), OFFSETS)["amide_amplitude"]
    np.testing.assert_allclose(fit["amide_amplitude"] / mean, [[1.1, 0.9], [0.9, 0.9]], rtol=2e-3)


@pytest.mark.parametrize("noise", [0.003, 0.02])
def test_robust_finds_the_noise_level_itself(noise):
    parameters = gradient((24, 24, 4))
    z = noisy(parameters, noise)
    plain, robust = (fit_spectra(z, OFFSETS, method=m) for m in ("voxelwise", "robust"))
    listed = fit_spectra(z.reshape(-1, len(OFFSETS)), OFFSETS, method="robust")
    assert amide_error(robust, parameters) < 0.5 * amide_error(plain, parameters)
    assert amide_error(listed, parameters.reshape(-1, 16)) < 0.9 * amide_error(plain, parameters)


@pytest.mark.parametrize(("shape", "size"), [((30, 30, 3), (2, 2, 8)), ((2700,), None)])
def test_robust_keeps_a_lesion_in_one_thick_slice_or_in_a_list(shape, size):
    parameters, lesion = np.tile(TYPICAL, (30, 30, 3, 1)), np.zeros((30, 30, 3), bool)
    lesion[10:15, 10:16, 1] = True
    parameters[lesion, AMIDE] /= 2
    z = noisy(parameters, 0.007).reshape(*shape, -1)
    fit = fit_spectra(z, OFFSETS, method="robust", voxel_size=size)
    amide = fit["amide_amplitude"].reshape(lesion.shape)
    assert amide[~lesion].mean() - amide[lesion].mean() == pytest.approx(0.02, rel=0.1)


def test_robust_leaves_a_region_with_a_shifted_line_to_itself():
    parameters = np.tile(TYPICAL, (40, 40, 1))
    parameters[10:15, 10:15, AMIDE + 2] = 3.8
    fit = fit_spectra(noisy(parameters, 0.005), OFFSETS, method="robust")
    assert fit["amide_center"][10:15, 10:15].mean() == pytest.approx(3.8, abs=0.05)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((9,), {"method": "ideal"}, "needs an image"),
        ((2, 2, 2, 2), {"method": "robust"}, "one image at a time"),
        ((3, 3), {"method": "robust", "voxel_size": (1, 0)}, "positive length"),
        ((3, 3), {"mask": np.ones((3, 4))}, "mask has shape"),
        ((9,), {"method": "kale", "k": 1}, "from 2 to 200"),
        ((9,), {"method": "kale", "r_s": 0}, "positive number"),
        ((9,), {"method": "kale", "r_n": np.inf}, "positive number"),
        ((9,), {"method": "kale", "seed": -1}, "seed is -1"),
    ],
)
def test_wrong_settings_are_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        fit_spectra(random_spectra(shape), OFFSETS, **options)


@pytest.mark.cuda
@every_method
def test_every_method_runs_on_cuda(method):
    parameters = gradient((13, 10))
    fit = fit_spectra(torch.tensor(noisy(parameters, 0.0003)).cuda(), OFFSETS, method=method)
    assert fit.parameters.is_cuda and fit.standard_errors["amide_amplitude"].is_cuda
    np.testing.assert_allclose(fit["amide_amplitude"].cpu(), parameters[..., AMIDE], rtol=0.1)


def test_kale_frees_a_voxel_from_its_box_although_its_cluster_fits_badly():
    parameters = np.tile(TYPICAL, (400, 1))
    parameters[7, 3::3] += 0.2
    ripple = 0.003 * (-1) ** np.arange(len(OFFSETS))
    # With this rule the first clusters are the last, so the odd voxel shares one.
    z = np.concatenate([noisy(parameters, 0.001) * scale + ripple for scale in (1, 0.8, 0.6)])
    fit = fit_spectra(z, OFFSETS, method="kale", r_s=10)
    assert (fit.clusters == fit.clusters[7]).sum() > 100
    assert fit["water_center"][7] == pytest.approx(0.2, abs=0.02)
