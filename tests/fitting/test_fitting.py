import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cestlearn import InputError, Parameter, PoolTable, Status, fit_spectra
from cestlearn.physics.lorentzian import z_spectrum
from cestlearn.physics.presets import PRESETS
from cestlearn.settings.fit_methods import FIT_METHODS
from references.pool_tables import ELABORATE, PLAIN, WATER
from references.scans import OFFSETS, random_parameters, random_spectra
from references.scipy_fit import scipy_costs, share_as_good

both_backends = pytest.mark.parametrize("backend", ["numba", "torch"])


@both_backends
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noise_free_parameters_are_recovered(backend, dtype):
    z = random_spectra((7, 5)).astype(dtype)
    fit = fit_spectra(z, OFFSETS, backend=backend)
    assert (fit.status == Status.OK).all()
    assert fit["amide_amplitude"].shape == (7, 5)
    assert fit.fitted.numpy().dtype == dtype
    np.testing.assert_allclose(fit.parameters, random_parameters((7, 5)), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(fit.fitted, z, atol=1e-5)


@both_backends
def test_plateaus_relative_centres_fixed_parameters_and_left_out_ranges(backend):
    parameters = random_parameters((20,))
    parameters[:, 0], parameters[:, 3] = 1, 0.3
    table = replace(ELABORATE, baseline=Parameter.fixed(1))
    z = z_spectrum(torch.tensor(parameters), torch.tensor(OFFSETS), table)
    z[:, OFFSETS == 12], z[:, OFFSETS == 20] = 0.1, np.nan
    fit = fit_spectra(z, OFFSETS, table, backend=backend)
    np.testing.assert_allclose(fit.parameters, parameters, rtol=2e-3, atol=1e-5)
    assert (fit["baseline"] == 1).all()


@both_backends
@pytest.mark.parametrize("preset", ["five_pool_7t", "four_pool_3t"])
def test_noisy_fits_are_as_good_as_scipy(backend, preset):
    z = random_spectra((60,), noise=0.01)
    fit = fit_spectra(z, OFFSETS, preset, backend=backend)
    assert share_as_good(fit, z, OFFSETS, scipy_costs(z, OFFSETS, PRESETS[preset])) >= 0.95


@both_backends
def test_residual_and_r_squared(backend):
    z = random_spectra((10,), noise=0.01)
    fit = fit_spectra(z, OFFSETS, backend=backend)
    mean_square = ((fit.fitted.numpy() - z) ** 2).mean(axis=1)
    np.testing.assert_allclose(fit.residual, np.sqrt(mean_square), rtol=1e-3)
    np.testing.assert_allclose(fit.r_squared, 1 - mean_square / z.var(axis=1), rtol=1e-5)


@both_backends
def test_a_parameter_pushed_against_a_bound_ends_exactly_on_it(backend):
    table = replace(PLAIN, baseline=Parameter(0.9, 0.5, 0.95))
    fit = fit_spectra(random_spectra((30,)), OFFSETS, table, backend=backend)
    assert (fit["baseline"] == 0.95).all()
    for name, parameter in table.parameters.items():
        assert parameter.lower <= fit[name].min() and fit[name].max() <= parameter.upper


@both_backends
def test_bad_voxels_get_a_reason_and_affect_only_themselves(backend):
    clean = random_spectra((40,), noise=0.005)
    z = clean.copy()
    z[0, 5], z[1, 9], z[2], z[3, 7] = np.nan, np.inf, 0, 50
    z[4] = 0.8 + 0.1 * (-1) ** np.arange(len(OFFSETS))
    fit, reference = (fit_spectra(one, OFFSETS, backend=backend) for one in (z, clean))
    reasons = ["NOT_FINITE", "NOT_FINITE", "NO_SIGNAL", "OUT_OF_RANGE", "POOR_FIT"]
    assert [Status(code).name for code in fit.status[:5].tolist()] == reasons
    assert fit.parameters[:5].isnan().all()
    torch.testing.assert_close(fit.parameters[5:], reference.parameters[5:])


@both_backends
def test_running_out_of_iterations_gives_no_values(backend, monkeypatch):
    monkeypatch.setattr("cestlearn.fitting.solver.MAX_ITERATIONS", 2)
    fit = fit_spectra(random_spectra((5,)), OFFSETS, backend=backend)
    assert (fit.status == Status.NOT_CONVERGED).all()
    assert fit.parameters.isnan().all()


def test_numba_results_do_not_depend_on_lane_or_thread():
    z = random_spectra((2500,), noise=0.01)
    forwards, backwards = fit_spectra(z, OFFSETS), fit_spectra(z[::-1], OFFSETS)
    assert torch.equal(forwards.parameters, backwards.parameters.flip(0))


@given(st.permutations(range(len(OFFSETS))), st.integers(0, 10))
def test_offsets_may_come_in_any_order_and_repeat(order, n_repeated):
    order = order + order[:n_repeated]
    fit = fit_spectra(random_spectra((3,))[:, order], OFFSETS[order])
    np.testing.assert_allclose(fit.parameters, random_parameters((3,)), rtol=1e-3, atol=1e-5)


@both_backends
@pytest.mark.parametrize("shape", [(), (1,), (0,)])
def test_one_spectrum_or_none(backend, shape):
    table = PoolTable(Parameter(1, 0.5, 1), (WATER,))
    fit = fit_spectra(random_spectra(shape), OFFSETS, table, backend=backend)
    assert fit["water_width"].shape == fit.status.shape == shape
    assert (fit.status == Status.OK).all()


Z = random_spectra((4,))


@pytest.mark.parametrize(
    ("z", "offsets", "options", "message"),
    [
        (Z.T, OFFSETS, {}, "last axis"),
        (1000 * Z, OFFSETS, {}, "not normalised"),
        (Z, 298 * OFFSETS, {}, "look like Hz"),
        (Z[:, ::-1], OFFSETS, {}, "water dip is at"),
        (Z[:, OFFSETS > -2], OFFSETS[OFFSETS > -2], {}, "noe pool .* no sample"),
        (Z[:, ::5], OFFSETS[::5], {}, "cannot determine 16"),
        (Z + 0j, OFFSETS, {}, "complex"),
        (Z, OFFSETS, {"pools": "five_pool_7T"}, "Did you mean 'five_pool_7t'"),
        (Z, OFFSETS, {"backend": "nmba"}, "Did you mean 'numba'"),
        (Z, OFFSETS, {"method": "magic"}, "voxelwise"),
    ],
)
def test_wrong_input_is_refused(z, offsets, options, message):
    with pytest.raises(InputError, match=message):
        fit_spectra(z, offsets, **options)


def test_the_fitter_needs_only_torch_numpy_and_scipy():
    absent = "numba llvmlite yaml nibabel pydantic lightning hydra matplotlib safetensors tqdm"
    absent += " isal PIL threadpoolctl"
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent.split()}))
import cestlearn
assert "torch" not in sys.modules
for method in {list(FIT_METHODS)}:
    fit = cestlearn.fit_spectra([[{Z[0].tolist()}] * 2] * 2, {OFFSETS.tolist()}, method=method)
    print(float(fit["amide_amplitude"].mean()))
"""
    printed = subprocess.check_output([sys.executable, "-c", script])
    expected = [random_parameters((4,))[0, 4]] * len(FIT_METHODS)
    assert list(map(float, printed.split())) == pytest.approx(expected, rel=1e-3)


@pytest.mark.cuda
def test_cuda_fit_stays_on_the_device():
    fit = fit_spectra(torch.tensor(random_spectra((50,)), device="cuda").float(), OFFSETS)
    assert fit.parameters.is_cuda and fit.fitted.is_cuda
    np.testing.assert_allclose(fit.parameters.cpu(), random_parameters((50,)), rtol=1e-3, atol=1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("table", [PLAIN, ELABORATE])
def test_cuda_batches_and_graphs_reach_the_cost_of_the_cpu(table, dtype):
    z = torch.tensor(random_spectra((500,), noise=0.005), dtype=dtype)
    expected = fit_spectra(z, OFFSETS, table, backend="torch").residual
    for copies, in_inference in ((1, True), (100, False), (3, True)):
        with torch.inference_mode(in_inference):
            fit = fit_spectra(z.cuda().repeat(copies, 1), OFFSETS, table)
        assert (fit.residual.cpu().view(copies, -1) < 1.005 * expected).float().mean() > 0.99


@pytest.mark.cuda
def test_cuda_graphs_count_iterations_and_keep_no_growing_memory(monkeypatch):
    z, reserved = torch.tensor(random_spectra((3000,), noise=0.005)).float().cuda(), []
    for _ in range(10):
        fit_spectra(z, OFFSETS)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[3]
    monkeypatch.setattr("cestlearn.fitting.solver.MAX_ITERATIONS", 3)
    assert fit_spectra(z, OFFSETS).iterations.max() == 6  # With the second start.


@pytest.mark.cuda
def test_a_new_process_may_start_with_more_voxels_than_a_cuda_graph_takes():
    script = f"""
import cestlearn, torch
z = torch.tensor({Z.tolist()}, device="cuda").repeat(20_000, 1)
z += 0.005 * torch.randn_like(z)
print(float((cestlearn.fit_spectra(z, {OFFSETS.tolist()}).status == 0).float().mean()))
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) > 0.999
