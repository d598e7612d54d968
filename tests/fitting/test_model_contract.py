"""What every signal model must do. SciPy, on the same model written in NumPy, is the oracle."""

import json
from functools import cache, partial

import numpy as np
import pytest
import torch

from cestlearn import FIT_METHODS, Status, fit_spectra
from cestlearn.fitting.jacobians import spectrum_and_jacobian
from cestlearn.io.pool_files import load_pools, stored_model
from cestlearn.settings.fit_methods import MODEL_KINDS
from references import signal_models as oracle

OFFSETS = np.concatenate([[-80, -40, -20, -10, -7], np.arange(-24, 25) / 4, [7, 8, 10, 20, 40, 80]])
NOISE = 0.001
SCAN = {"b1_ut": 0.8, "t1_s": 1.6, "saturation_s": 2.0, "frequency_mhz": 300.0}
LINES = {"baseline": 0.98, "water": (0.75, 1.5, 0.03), "amide": (0.06, 1.2, 3.5)}
LINES |= {"noe": (0.1, 3.0, -3.4), "mt": (0.15, 45.0, -2.0)}
BACKGROUND = {"rate": 20, "width": 0.3, "constant": 0.85, "slope": -0.01, "floor": 0.05}


def named(quantities, values):
    return {
        f"{p}_{q}": v
        for p, three in values.items()
        for q, v in zip(quantities, three, strict=False)
    }


def line_case(extra=(), **shapes):
    changes = {pool: {"shape": shape} for pool, shape in shapes.items()} | {"amine": None}
    shapes = dict.fromkeys(list(LINES)[1:], "lorentzian") | shapes
    semisolid = oracle.super_lorentzian_spline() if "super_lorentzian" in shapes.values() else None
    truth = named(("amplitude", "width", "center"), {pool: LINES[pool] for pool in shapes})
    formula = partial(oracle.lines, shapes=shapes, semisolid=semisolid)
    return (
        {"preset": "five_pool_7t", "pools": changes},
        formula,
        truth | {"baseline": 0.98} | dict(extra),
    )


def plof_case(preset, **peaks):
    truth = named(("rate", "width", "center"), peaks)
    truth |= {f"background_{name}": value for name, value in BACKGROUND.items()}
    return preset, partial(oracle.plof, pools=tuple(peaks)), truth


def own_case():
    pools = {"water": (25, 0.35), "mt": (0.15,), "amide": (0.06, 1.2, 3.5), "noe": (0.1, 3, -3.4)}
    return oracle.SteadyState, oracle.steady_state, named(("rate", "width", "center"), pools)


CASES = {
    "lorentzian": line_case,
    "gaussian": partial(line_case, noe="gaussian"),
    "pseudo_voigt": partial(line_case, {"water_gaussian_share": 0.3}, water="pseudo_voigt"),
    "super_lorentzian": partial(line_case, {"mt_width": 110.0}, mt="super_lorentzian"),
    "plof_brain": partial(plof_case, "plof_brain", amide=(0.07, 1, 3.5), guanidine=(0.08, 1, 2)),
    "plof_muscle": partial(
        plof_case,
        "plof_muscle",
        amide=(0.05, 0.9, 3.55),
        phosphocreatine=(0.07, 0.5, 2.6),
        creatine=(0.08, 0.7, 1.95),
    ),
    "own": own_case,
}


class Case:
    def __init__(self, name):
        pools, self.formula, truth = CASES[name]()
        self.model = load_pools(pools)
        self.known = {name: SCAN[name] for name in self.model.needs}
        self.truth = truth | self.known
        self.x = OFFSETS[~oracle.within(OFFSETS, self.model.exclude_ppm)]
        self.clean = self.formula(self.x, self.truth)
        self.z = self.clean + np.random.default_rng(0).normal(0, NOISE, (256, len(self.x)))
        self.result = self.fit(self.z)

    def fit(self, z, *arguments, **known):
        return fit_spectra(z, self.x, self.model, *arguments, **self.known | known)


@pytest.fixture(params=CASES)
def case(request, make=cache(Case)):  # noqa: B008
    return make(request.param)


def test_every_kind_that_fits_single_spectra_has_a_case():
    kinds = {name for name, kind in MODEL_KINDS.items() if not kind.fit_scan}
    assert {load_pools(make()[0]).kind for make in CASES.values()} == kinds


def test_the_spectrum_and_its_jacobian_are_those_of_the_equations(case):
    point = torch.tensor([case.truth[name] for name in case.model.columns], dtype=torch.float64)
    z, jacobian = spectrum_and_jacobian(point, torch.tensor(case.x), case.model)
    np.testing.assert_allclose(z, case.clean, atol=1e-6)
    for name, slope in zip(case.model.columns, jacobian, strict=True):
        up, down = (
            case.formula(case.x, case.truth | {name: case.truth[name] + h}) for h in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(slope, (up - down) / 2e-6, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_the_fit_ends_where_scipy_does(case, backend):
    fit = case.fit(case.z[:2], "voxelwise", backend)
    for row, z in enumerate(case.z[:2]):
        expected, cost = oracle.scipy_fit(case.formula, case.model, z, case.x, case.known)
        found = {name: float(fit[name][row]) for name in case.model.columns}
        assert np.sum((case.formula(case.x, found) - z) ** 2) == pytest.approx(cost, rel=5e-3)
        for pool, name in case.model.strengths.items():
            assert found[name] == pytest.approx(expected[name], rel=0.01), pool


def test_an_amplitude_is_the_pools_effect_on_z_at_its_peak(case):
    found = {name: float(case.result[name][0]) for name in case.model.columns}
    x = np.linspace(-5, 5, 2001)
    for pool, name in case.model.strengths.items():
        effect = case.formula(x, found | {name: 0}) - case.formula(x, found)
        expected = effect[np.abs(x - found[f"{pool}_center"]) < 0.5].max()
        assert float(case.result[f"{pool}_amplitude"][0]) == pytest.approx(expected, rel=0.05)


def test_standard_errors_are_the_scatter_between_noisy_copies(case):
    fit = case.result
    assert (fit.status == Status.OK).all()
    # Two stages leave a misfit. It counts as noise, and the linear error estimate ignores its bend.
    scale, most = (NOISE / fit.residual.mean(), 1.5) if case.model.stages else (1, 1.3)
    for pool, strength in case.model.strengths.items():
        for name in (strength, f"{pool}_amplitude"):
            assert 0.7 < scale * fit.standard_errors[name].median() / fit[name].std() < most, name


def test_gradients_are_those_of_fitting_again(case):
    z = torch.tensor(case.z[:1], requires_grad=True)
    step = 1e-6 * torch.randn(z.shape, dtype=z.dtype, generator=torch.Generator().manual_seed(0))
    # With a gradient wanted, each fit is refined to its exact minimum.
    at, up, down = case.fit(torch.cat([z, z + step, z - step]))["amide_amplitude"]
    slope = (torch.autograd.grad(at, z)[0] * step).sum()
    assert float(slope) == pytest.approx(float((up - down).detach()) / 2, rel=0.01)


@pytest.mark.parametrize("method", [name for name in FIT_METHODS if name != "voxelwise"])
def test_every_method_shows_a_lesion(case, method):
    name, z = case.model.strengths["amide"], case.z[:64].reshape(8, 8, -1).copy()
    z[:4] += case.formula(case.x, case.truth | {name: case.truth[name] * 0.85}) - case.clean
    found, alone = (case.fit(z, one)["amide_amplitude"] for one in (method, "voxelwise"))
    for half in (slice(0, 3), slice(5, 8)):
        assert float(found[half].mean()) == pytest.approx(float(alone[half].mean()), rel=0.04)


def test_a_model_comes_back_from_json(case):
    bound = case.result.table
    stored = stored_model(json.loads(json.dumps(bound.to_dict())))
    assert stored == bound and stored.map_names == tuple(case.result)
    assert [stored.unit(name) for name in case.result] == [bound.unit(name) for name in case.result]
    assert stored.has_formula == (bound.kind != "own")
