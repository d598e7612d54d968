import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, MultiTaskLasso
from sklearn.preprocessing import scale

from cestlearn import InputError
from cestlearn.core.errors import ConvergenceError
from cestlearn.selection.goal import Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.selection.rowlasso import RowLassoProblem
from cestlearn.training.fista import GroupFISTA
from cestlearn.training.rowlasso import Steps, fit_rowlasso, fit_rowlasso_of_size
from references.scans import random_parameters, random_spectra

X = random_spectra((1500,), noise=0.001)
Y = random_parameters((1500,))[:, 4::3]


def goal(*weights):
    return Goal(weights, tuple((column,) for column in range(X.shape[1])))


ALL_TARGETS = goal(1, 1, 1, 1)


def moments_of(x, y):
    return Moments.of(torch.tensor(x), torch.tensor(y))


MOMENTS = moments_of(X, Y)
PROBLEM = RowLassoProblem(MOMENTS.gram, MOMENTS.cross)


def sklearn_rowlasso(alpha):
    lasso = MultiTaskLasso(alpha, fit_intercept=False, tol=1e-11, max_iter=200_000)
    return lasso.fit(scale(X), scale(Y)).coef_


def test_pooled_moments_are_those_of_all_voxels():
    shifted = X + np.arange(len(X))[:, None] // 500
    parts = [moments_of(shifted[rows], Y[rows]) for rows in (slice(400), slice(400, None))]
    pooled, columns = Moments.pooled(parts), np.hstack([shifted, Y])
    np.testing.assert_allclose(pooled.mean, columns.mean(axis=0))
    np.testing.assert_allclose(pooled.products / (len(X) - 1), np.cov(columns.T), atol=1e-14)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_moments_of_many_batches_with_gaps_a_drift_and_a_large_offset(n_threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: n_threads)
    columns = np.random.default_rng(0).standard_normal((11_000, 6)) + 1e6
    columns[:, 0] += np.linspace(0, 50, len(columns))
    columns[:2100, 1], columns[7000::9, 5] = np.nan, np.inf
    moments = Moments.of(columns[:, :4], columns[:, 4:])
    finite = columns[np.isfinite(columns).all(axis=1)]
    assert moments.count == len(finite)
    np.testing.assert_allclose(moments.mean, finite.mean(axis=0), rtol=1e-13)
    np.testing.assert_allclose(moments.products / (len(finite) - 1), np.cov(finite.T), atol=1e-8)


@pytest.mark.parametrize("inputs", [None, [3, 10, 20, 39]])
def test_least_squares_matches_scikit_learn(inputs):
    model = fit_least_squares(MOMENTS, inputs)
    reference = LinearRegression().fit(X[:, model.inputs], Y)
    np.testing.assert_allclose(model.coefficients, reference.coef_, atol=1e-8)
    x = X[:9, model.inputs]
    np.testing.assert_allclose(model.predict(x), reference.predict(x))


def test_the_largest_penalty_is_the_first_to_remove_everything():
    assert not sklearn_rowlasso(1.001 * PROBLEM.max_penalty).any()
    assert sklearn_rowlasso(0.999 * PROBLEM.max_penalty).any()


def test_a_penalty_selects_for_some_targets_and_the_refit_covers_all():
    model = fit_rowlasso(MOMENTS, goal(1, 0, 0, 0), 0.1, Steps())
    only_first = fit_rowlasso(moments_of(X, Y[:, :1]), goal(1), 0.1, Steps())
    assert model.inputs == only_first.inputs
    reference = LinearRegression().fit(X[:, model.inputs], Y)
    np.testing.assert_allclose(model.coefficients, reference.coef_, atol=1e-8)


def test_constant_selection_targets_are_refused():
    with pytest.raises(InputError, match="constant"):
        fit_rowlasso(moments_of(X, np.ones((len(X), 1))), goal(1), 0.1, Steps())


def test_running_out_of_steps_is_an_error():
    with pytest.raises(ConvergenceError, match="max_steps"):
        fit_rowlasso(MOMENTS, ALL_TARGETS, 0.001, Steps(max_steps=100))


def test_the_optimiser_trains_any_layer_by_autograd_and_resumes():
    x, y = torch.tensor(scale(X)), torch.tensor(scale(Y)) + 3
    layer = torch.nn.Linear(x.shape[1], y.shape[1], dtype=torch.float64)
    torch.nn.init.zeros_(layer.weight)
    torch.nn.init.zeros_(layer.bias)
    penalty = 0.3 * PROBLEM.max_penalty

    def new_optimiser():
        groups = [{"params": [layer.weight]}, {"params": [layer.bias], "penalty": 0}]
        return GroupFISTA(groups, lr=1 / PROBLEM.lipschitz, penalty=penalty)

    def closure():
        layer.zero_grad()
        ((layer(x) - y).square().sum() / (2 * len(x))).backward()

    state = new_optimiser().state_dict()
    for _ in range(200):  # Without its momentum, it would be far from done after these steps.
        optimiser = new_optimiser()
        optimiser.load_state_dict(state)
        for _ in range(5):
            optimiser.step(closure)
        state = optimiser.state_dict()
    np.testing.assert_allclose(layer.weight.detach(), sklearn_rowlasso(penalty), atol=1e-4)
    np.testing.assert_allclose(layer.bias.detach(), 3, atol=1e-4)


def test_predict_names_the_remedy_for_too_many_columns():
    with pytest.raises(InputError, match=r"model\.inputs"):
        fit_least_squares(MOMENTS, [1, 2]).predict(X)


@pytest.mark.cuda
def test_cuda_training_selects_the_same_inputs():
    on = [fit_rowlasso(MOMENTS, ALL_TARGETS, 0.05, Steps(accelerator=a)) for a in ("cpu", "cuda")]
    assert on[0].inputs == on[1].inputs


@pytest.mark.parametrize("size", [4, 12])
def test_steps_for_a_size_find_scikit_learns_inputs_at_the_paths_penalty(size):
    path, steps = SelectionPath(MOMENTS, ALL_TARGETS, "rowlasso"), Steps()
    penalty = path.certificate(size).relative_lambda * PROBLEM.max_penalty
    weight = sklearn_rowlasso(penalty)
    model = fit_rowlasso_of_size(path, size, steps)
    assert model.inputs == np.flatnonzero(weight.any(axis=0)).tolist() and len(model.inputs) == size
    error = np.square(scale(Y) - scale(X) @ weight.T).sum() / (2 * len(X))
    loss = (error + penalty * np.linalg.norm(weight, axis=0).sum()) / Y.shape[1]
    assert steps.history[-1]["loss"] == pytest.approx(loss, rel=1e-4)


def test_steps_that_stall_hand_over_to_the_path(monkeypatch):
    monkeypatch.setattr("cestlearn.training.rowlasso.PATIENCE", 100)
    path = SelectionPath(MOMENTS, ALL_TARGETS, "rowlasso")
    assert fit_rowlasso_of_size(path, 12, Steps()) is None
