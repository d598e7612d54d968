"""`selection_path` against scikit-learn, exhaustive search and plain least squares."""

from functools import partial
from itertools import combinations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, LinearRegression, MultiTaskLasso
from sklearn.preprocessing import scale

from cestlearn import InputError, selection_path
from cestlearn.selection.budgets import size_within_error
from cestlearn.selection.goal import Candidates
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import METHODS
from cestlearn.selection.random_subsets import random_subsets
from cestlearn.training.rowlasso import Steps, fit_rowlasso
from references.scans import random_parameters, random_spectra

X = random_spectra((600,), noise=0.001)
Y = random_parameters((600,))[:, 4::3]
PATH = selection_path(X, Y)
PAIRS = [(column, column + 27) for column in range(27)]


def refit_error(x, y, columns):
    x, y = ((a - a.mean(axis=0)) / a.std(axis=0) for a in (x[:, sorted(columns)], y))
    return np.sqrt(np.mean((x @ np.linalg.lstsq(x, y)[0] - y) ** 2))


def sklearn_support(x, y, relative_lambda):
    alpha = relative_lambda * np.linalg.norm(x.T @ y, axis=1).max() / len(x)
    lasso = MultiTaskLasso(alpha, fit_intercept=False, tol=1e-11, max_iter=200_000).fit(x, y)
    return np.flatnonzero(lasso.coef_.any(axis=0)).tolist()


def test_every_size_is_certified_and_refitted():
    assert list(PATH) == list(range(1, 55)) and 55 not in PATH
    for size, model in PATH.items():
        assert len(model.inputs) == size
        assert PATH.certificate(size).exact and PATH.certificate(size).violation <= 1e-6
        reference = LinearRegression().fit(X[:, model.inputs], Y)
        np.testing.assert_allclose(model.coefficients, reference.coef_, atol=1e-8)
        np.testing.assert_allclose(model.intercept, reference.intercept_, atol=1e-8)
        assert PATH.error(size) == pytest.approx(refit_error(X, Y, model.inputs))


@pytest.mark.parametrize("size", [1, 5, 12, 30, 50])
def test_supports_are_scikit_learns_whatever_was_asked_for_before(size):
    relative = PATH.certificate(size).relative_lambda
    assert PATH[size].inputs == sklearn_support(scale(X), scale(Y), relative)
    assert PATH[size].inputs == selection_path(X, Y)[size].inputs


def test_weights_scale_the_squared_errors_and_the_refit_covers_every_target():
    path = selection_path(X, Y, targets=[3, 0], weights=[9, 1])
    weighted = scale(Y)[:, [3, 0]] * [3, 1]
    assert path[9].inputs == sklearn_support(
        scale(X), weighted, path.certificate(9).relative_lambda
    )
    assert path[9].inputs != selection_path(X, Y, targets=[3, 0])[9].inputs
    assert path[9].predict(X[:, path[9].inputs]).shape == Y.shape


def test_kept_inputs_have_no_penalty_and_unwanted_ones_never_enter():
    keep, unwanted = [0, 20], PATH[4].inputs
    path = selection_path(X, Y, keep=keep, leave_out=unwanted)
    assert list(path) == list(range(2, 51)) and path[2].inputs == keep
    free = np.setdiff1d(range(54), keep + unwanted)
    x, y = (
        part - LinearRegression().fit(X[:, keep], part).predict(X[:, keep])
        for part in (scale(X[:, free]), scale(Y))
    )
    chosen = free[sklearn_support(x, y, path.certificate(10).relative_lambda)]
    assert path[10].inputs == sorted([*keep, *chosen])


def test_groups_share_one_norm():
    """Against block coordinate descent on the voxels, and against FISTA."""
    path = selection_path(X, Y, groups=PAIRS)
    assert list(path) == list(range(2, 55, 2))
    relative, x, residual = path.certificate(12).relative_lambda, scale(X), scale(Y)
    penalty = relative * max(np.linalg.norm(x[:, pair].T @ residual) for pair in PAIRS)
    weights = np.zeros((27, 2, 4))
    for _, (group, pair) in product(range(600), enumerate(PAIRS)):
        moved = weights[group] + x[:, pair].T @ residual / (2 * len(x))
        moved *= max(0, 1 - penalty / (2 * len(x)) / np.linalg.norm(moved))
        residual -= x[:, pair] @ (moved - weights[group])
        weights[group] = moved
    assert path[12].inputs == sorted(np.array(PAIRS)[weights.any(axis=(1, 2))].ravel())
    assert path[12].inputs == fit_rowlasso(path.moments, path.goal, relative, Steps()).inputs


def test_inputs_that_enter_together_still_fill_every_size():
    x = np.array(list(product([-1.0, 1.0], repeat=4)))
    path = selection_path(x, x @ [0.1, 0.5, 0.5, 0.9])
    assert [path.certificate(size).exact for size in path] == [True, False, True, True]
    assert path[2].inputs in ([1, 3], [2, 3]) and path[3].inputs == [1, 2, 3]


def test_lasso_gives_each_target_its_own_support():
    model = selection_path(X, Y, "lasso", targets=[0, 1, 2])[6]
    supports = [np.array(model.inputs)[row != 0].tolist() for row in model.coefficients.numpy()]
    assert supports[3] == model.inputs == sorted({*supports[0], *supports[1], *supports[2]})
    for target, own in enumerate(supports[:3]):
        x, y = scale(X), scale(Y[:, target])
        alpha = selection_path(X, y).certificate(6).relative_lambda * abs(x.T @ y).max() / len(x)
        lasso = Lasso(alpha, tol=1e-11, max_iter=200_000).fit(x, y)
        assert len(own) == 6 and own == np.flatnonzero(lasso.coef_).tolist()
        refit = LinearRegression().fit(X[:, own], Y[:, target]).predict(X[:, own])
        np.testing.assert_allclose(model.predict(X[:, model.inputs])[:, target], refit)


@pytest.mark.parametrize("width", [1, 2])
def test_exchange_finds_the_best_subset_of_small_problems(width):
    """A local search promises no optimum, so a few near misses pass."""
    gaps, rowlasso_gaps = [], []
    for seed in range(6):
        columns = np.random.default_rng(seed).choice(54, 9 * width, replace=False)
        x, groups = X[:150, columns], np.arange(9 * width).reshape(width, 9).T
        paths = [selection_path(x, Y[:150], m, groups=groups) for m in ("exchange", "rowlasso")]
        for count in range(1, 9):
            best = min(refit_error(x, Y[:150], np.ravel(s)) for s in combinations(groups, count))
            found, start = (path.error(count * width) / best - 1 for path in paths)
            assert -1e-9 < found <= start + 1e-9
            gaps.append(found), rowlasso_gaps.append(start)
    assert np.mean(np.array(gaps) < 1e-9) >= 0.95 and max(gaps) < 0.01
    assert np.mean(np.array(rowlasso_gaps) < 1e-9) < 0.7


def test_no_single_swap_improves_on_exchange():
    path = selection_path(X, Y, "exchange", keep=[0])
    chosen = set(path[7].inputs)
    swaps = product(chosen - {0}, set(range(54)) - chosen)
    assert 0 in chosen
    assert min(refit_error(X, Y, chosen - {a} | {b}) for a, b in swaps) > path.error(7)


def test_random_subsets_are_least_squares_fits_within_the_constraints():
    path = selection_path(X, Y, groups=PAIRS, keep=[3], leave_out=[4])
    drawn = random_subsets(path.moments, path.goal, torch.Generator().manual_seed(0))
    held = Moments.of(X[:50] + 0.01, Y[:50])
    for size, coefficients, intercept in zip(path, *drawn, strict=True):
        columns = coefficients.any(dim=0).nonzero()[:, 0].tolist()
        assert len(columns) == size and {3, 30} <= set(columns) and not {4, 31} & set(columns)
        predicted = LinearRegression().fit(X[:, columns], Y).predict(X[:50, columns] + 0.01)
        expected = np.mean((predicted - Y[:50]) ** 2, axis=0)
        np.testing.assert_allclose(held.squared_errors_of(coefficients, intercept), expected, 1e-4)


@pytest.mark.parametrize("relative", [False, True])
def test_an_error_budget_gives_the_first_size_within_it_on_held_out_voxels(relative):
    x = X[:, ::3]
    path = selection_path(x, Y)
    halves = [(slice(300), slice(300, None)), (slice(300, None), slice(300))]
    paths = [selection_path(x[train], Y[train]) for train, _ in halves]

    def error(size):
        pairs = zip(paths, (held for _, held in halves), strict=True)
        misses = [p[size].predict(x[held, p[size].inputs]).numpy() - Y[held] for p, held in pairs]
        return np.sqrt(np.mean((np.array(misses) / Y.std(axis=0)) ** 2))

    folds = [tuple(Moments.of(x[rows], Y[rows]) for rows in half) for half in halves]
    limit = 1.1 * error(18)
    expected = next(size for size in path if error(size) <= limit)
    assert 5 < expected < 17
    within = partial(size_within_error, path, folds, 1.1 if relative else limit, relative)
    assert within(lambda _: [])[0] == expected
    assert within(lambda model: ["amide"] if len(model.inputs) < 17 else [])[0] == 17
    with pytest.raises(InputError, match="is blind to a change in amide"):
        within(lambda _: ["amide"])
    with pytest.raises(InputError, match="lowest standardised error"):
        size_within_error(path, folds, 0.01, relative, lambda _: [])


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_repeated_inputs_come_last_and_change_nothing(method):
    x = np.column_stack([np.full(len(X), 0.3), X[:, ::3], 1 - 2 * X[:, 39]]).astype("f4")
    y = np.column_stack([Y, np.full(len(Y), -1.0)]).astype("f4")
    path, clean = (selection_path(a, y, method, targets=[0]) for a in (x, x[:, 1:-1]))
    assert all(path[size].inputs == [i + 1 for i in clean[size].inputs] for size in clean)
    np.testing.assert_allclose(
        path[20].predict(x[:, path[20].inputs]), clean[18].predict(x[:, 1:-1]), atol=1e-5
    )
    assert (path[20].predict(x[:, path[20].inputs])[:, -1] == -1).all()


@given(st.integers(0, 10_000), st.sampled_from([3, 8, 200]), st.sampled_from(METHODS))
def test_collinear_inputs_and_few_voxels_give_least_squares_fits(seed, n_voxels, method):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(n_voxels, 4)) @ generator.integers(-1, 2, (4, 10)) + 5
    y = np.column_stack([x[:, :2] + generator.normal(size=(n_voxels, 2)), np.ones(n_voxels)])
    x, y = (values.astype("f4" if seed % 2 else "f8") for values in (x, y))
    path = selection_path(x, y, method)
    for model in path.values():
        assert model.predict(x[:, model.inputs]).isfinite().all()
    centred = x - x.mean(axis=0, dtype="f8")
    best = y.mean(axis=0) + centred @ np.linalg.lstsq(centred, y - y.mean(axis=0), 1e-5)[0]
    predicted = path[10].predict(x[:, path[10].inputs])
    np.testing.assert_allclose(predicted, best, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_constant_targets_change_neither_the_inputs_nor_the_error(method):
    path, alone = (selection_path(X, y, method) for y in (Y * [0, 1, 0, 0], Y[:, 1]))
    assert path[4].inputs == alone[4].inputs and path.error(4) == pytest.approx(alone.error(4))


def test_the_callers_threads_are_left_as_they_were():
    before = torch.get_num_threads()
    with pytest.raises(KeyError, match="from 1 to 54"):
        PATH[55]
    assert torch.get_num_threads() == before


def test_targets_that_the_kept_inputs_explain_need_no_search():
    path = selection_path(X, X[:, 5], "exchange", keep=[5])
    assert Candidates(path.moments, path.goal).problem is None
    assert len(path[3].inputs) == 3 and path.error(3) < 1e-6


def test_layouts_and_rows_with_nan_do_not_matter():
    x, y = np.vstack([X, X[:2]]), np.vstack([Y, Y[:2]])
    x[-1, 3], y[-2, 0] = np.nan, np.inf
    for given_x in (np.asfortranarray(x), x.astype(">f8"), torch.tensor(x, requires_grad=True)):
        model = selection_path(given_x, y)[8]
        np.testing.assert_allclose(model.coefficients, PATH[8].coefficients)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.ones(600)}, "constant"),
        ({"x": np.ones((600, 3))}, "varies"),
        ({"x": X.T}, "one row for each voxel"),
        ({"x": np.ones((600, 2001))}, "2,000 columns"),
        ({"y": np.full(600, np.nan)}, "no voxel"),
        ({"method": "exchnage"}, "Did you mean 'exchange'"),
        ({"targets": [4]}, "from 0 to 3"),
        ({"keep": [3.5]}, "column numbers"),
        ({"targets": [0, 0]}, "once"),
        ({"weights": {0: 1}}, "any weights"),
        ({"weights": [1, 2]}, "each of the 4"),
        ({"weights": [1, 1, 1, -1]}, "none below 0"),
        ({"groups": PAIRS, "keep": [0], "leave_out": [27]}, "both kept and left out"),
        ({"groups": PAIRS[1:]}, "column 0 is in no group"),
        ({"groups": [(0,), *PAIRS[1:]]}, "one length"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        selection_path(**{"x": X, "y": Y} | arguments)


@pytest.mark.cuda
def test_cuda_tensors_select_the_same_inputs():
    x, y = (torch.tensor(values, device="cuda") for values in (X, Y))
    model = selection_path(x, y)[8]
    assert model.inputs == PATH[8].inputs and model.predict(x[:, model.inputs]).is_cuda
