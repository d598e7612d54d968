"""A user's formula: what is traced, what falls back to torch, and what is refused."""

import numpy as np
import pytest
import torch

from cestlearn import InputError, Parameter, PoolTable, SignalModel, Stage, Status, fit_spectra
from cestlearn.fitting.backends.tracing import trace
from cestlearn.fitting.jacobians import spectrum_and_jacobian
from cestlearn.io.pool_files import load_pools
from references.signal_models import SteadyState, scipy_fit, steady_state

X = torch.arange(-20, 21, dtype=torch.float64) / 4
TRUTH = {"depth": 0.7, "size": 1.3}
PARAMETERS = {"depth": Parameter(0.5, 0, 1), "size": Parameter(1, 0.3, 3)}
TABLE = {"baseline": Parameter(1, 0, 2), "pools": load_pools("five_pool_7t").pools}


def model_of(line, **attributes):
    def formula(self, x, p):
        return 1 - p["depth"] * line(x, p["size"])

    return type(
        "Dip", (SignalModel,), {"parameters": PARAMETERS, "formula": formula} | attributes
    )()


def bell(x, size):
    return torch.exp(-((x / size) ** 2))


def smoothed(x, size):
    line = bell(x, size)
    return (line + line.roll(1, -1) + line.roll(-1, -1)) / 3


TRACED = [
    lambda x, s: torch.exp(-(abs(x) ** s)),
    lambda x, s: 2 ** (-x.square() / s) * torch.tensor(0.9),
    lambda x, s: np.float64(0.5) * torch.rsqrt(1 + (x * s).pow(4)),
    lambda x, s: (1 + (x / s) ** 10) ** -1.5,
    lambda x, s: torch.where(x >= s, 0.1, torch.cos(x / s / 4) ** 2),
    lambda x, s: torch.sigmoid(s - x.abs()) - 0.1 * torch.tanh(x / s).sin(),
    lambda x, s: torch.clamp(1 - torch.log(1 + x * x / s), min=0.1, max=0.95),
    lambda x, s: torch.maximum(torch.relu(1 - x.abs() / s), torch.minimum(x.sin(), s / 9)),
]
IN_TORCH = [smoothed, lambda x, s: torch.erfc(x.abs() / s), lambda x, s: bell(x, s) * (x < 3)]


@pytest.mark.parametrize("line", TRACED + IN_TORCH)
def test_any_formula_ends_where_scipy_does(line):
    model = model_of(line)
    assert (trace(model, {"depth": 1, "size": 1}, len(X)) is not None) == (line in TRACED)

    def formula(x, p):
        return model.spectrum(X.new_tensor([p["depth"], p["size"]]), X).numpy()

    z = formula(X, TRUTH) + np.random.default_rng(0).normal(0, 0.01, len(X))
    expected, fit = scipy_fit(formula, model, z, X.numpy(), {})[0], fit_spectra(z, X, model)
    assert {name: float(fit[name]) for name in fit} == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    "pools",
    [
        "plof_brain",
        SteadyState(),
        {
            "preset": "five_pool_7t",
            "pools": {
                "mt": {"shape": "super_lorentzian"},
                "water": {"shape": "pseudo_voigt", "plateau_ppm": 0.2},
            },
        },
    ],
)
def test_our_own_formulas_run_in_the_kernel(pools):
    model = load_pools(pools)
    assert trace(model, dict.fromkeys(model.free_names, 1), 30) is not None


def test_a_formula_that_mixes_its_offsets_gets_its_true_jacobian():
    model, point = model_of(smoothed), X.new_tensor([0.7, 1.3])
    expected = torch.autograd.functional.jacobian(lambda p: model.spectrum(p, X), point)
    torch.testing.assert_close(spectrum_and_jacobian(point, X, model)[1], expected.T)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_model_can_give_slopes_that_autodiff_cannot(backend):
    def line(x, size):
        return bell(x, size.detach() if isinstance(size, torch.Tensor) else size)

    def jacobian(self, x, p):
        return {"size": -2 * p["depth"] * bell(x, p["size"]) * x**2 / p["size"] ** 3}

    z = 1 - 0.7 * bell(X, 1.3)
    with pytest.raises(InputError, match="Z does not depend on size"):
        fit_spectra(z, X, model_of(line), backend=backend)
    with torch.inference_mode():
        fit = fit_spectra(z, X, model_of(line, jacobian=jacobian), backend=backend)
        assert fit.standard_errors["size"] < 1e-3
    assert fit.parameters.tolist() == pytest.approx([0.7, 1.3], rel=1e-4)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_parameter_may_be_tiny_throughout(backend):
    parameters = PARAMETERS | {"size": Parameter(1e-8, 3e-9, 3e-8)}
    model = model_of(lambda x, size: bell(x, size * 1e8), parameters=parameters)
    fit = fit_spectra(1 - 0.7 * bell(X, 1.3), X, model, backend=backend)
    assert float(fit["size"]) * 1e8 == pytest.approx(1.3, rel=1e-4)


@pytest.mark.parametrize("method", ["voxelwise", "kale", "robust"])
def test_each_voxel_is_fitted_with_its_own_t1(method):
    t1_s = np.linspace(1, 2.5, 40)
    truth = {name: one.start for name, one in SteadyState.parameters.items()} | {"amide_rate": 0.08}
    z = steady_state(X.numpy(), truth | {"t1_s": t1_s[:, None]})
    z += np.random.default_rng(0).normal(0, 1e-4, z.shape)
    t1_s[5] = 0
    fit = fit_spectra(z, X, SteadyState, method, t1_s=t1_s)
    assert fit.status[5] == Status.BAD_FIELD_MAP and (fit.status == Status.OK).sum() == 39
    np.testing.assert_allclose(np.delete(fit["amide_rate"].numpy(), 5), 0.08, rtol=0.01)
    np.testing.assert_allclose(np.delete(fit["t1_s"].numpy(), 5), np.delete(t1_s, 5), rtol=1e-5)


def test_a_pool_without_a_centre_has_its_largest_effect_as_its_amplitude():
    model = model_of(lambda x, size: bell(x - 1.5, size), strengths={"dip": "depth"})
    fit = fit_spectra(1 - 0.7 * bell(X - 1.5, 1.3), X, model)
    assert float(fit["dip_amplitude"]) == pytest.approx(0.7, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "known", "message"),
    [
        (SteadyState, {}, "needs the T1 of water. Give `t1_s`"),
        (SteadyState, {"t1_s": 1500}, "`t1_s` is 1500. Give the T1 of water in s"),
        (SteadyState, {"t1_s": [1, 2]}, "one for each spectrum"),
        (model_of(lambda x, s: s / x), {}, "the formula is not finite at 0 ppm"),
        (model_of(lambda x, s: (s * x * x).sqrt()), {}, "slope by size is not finite at 0 ppm"),
        (model_of(lambda x, s: np.exp(x * s)), {}, r"Dip fails in line \d+ of test_formulas.py"),
        (model_of(bell, needs=["t1"]), {}, "Did you mean 't1_s'"),
        (model_of(bell, parameters={"depth": (1, 0, 2)}), {}, "set parameters ="),
        (model_of(bell, parameters={"../a": Parameter(1, 0, 2)}), {}, "cannot name a file"),
        (model_of(bell, parameters={"status": Parameter(1, 0, 2)}), {}, "Rename the parameter"),
        (model_of(bell, strengths={"dip": "dept"}), {}, "Did you mean 'depth'"),
        (model_of(bell, stages=[Stage(("depth",))]), {}, "size is in 0 stages"),
        (type("Changed", (PoolTable,), {"formula": bell})(**TABLE), {}, "of a built-in model"),
        (dict, {}, "Derive it from SignalModel"),
        ("none", {}, "fits no spectrum"),
    ],
)
def test_a_doubtful_model_is_refused(model, known, message):
    with pytest.raises(InputError, match=message):
        fit_spectra(1 - 0.7 * bell(X, 1.3), X, model, **known)
