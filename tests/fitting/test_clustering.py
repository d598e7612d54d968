import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from cestlearn.fitting.fitter import load_backend
from cestlearn.fitting.methods.clustering import build_hierarchy
from cestlearn.settings.fit_methods import Clustering
from references.scans import random_spectra

both_backends = pytest.mark.parametrize("backend", ["numba", "torch"])


def splitter(backend):
    return load_backend(backend, torch.device("cpu")).split_groups


def hierarchy_of(z, backend="numba", matrix_size=1024, **settings):
    z = torch.as_tensor(z).float()
    return build_hierarchy(z, matrix_size, Clustering(**settings), splitter(backend))


def first_centres(x, draws):
    """k-means++ as Arthur and Vassilvitskii define it."""
    centres = [x[int(draws[0] * len(x))]]
    for draw in draws[1:]:
        odds = np.min([((x - centre) ** 2).sum(axis=1) for centre in centres], axis=0).cumsum()
        centres.append(x[np.searchsorted(odds, draw * odds[-1], side="right")])
    return np.array(centres)


@both_backends
@pytest.mark.parametrize("k", [2, 3, 7])
def test_each_group_is_split_as_scikit_learn_splits_it(backend, k):
    z = random_spectra((900,), noise=0.005)
    generator = np.random.default_rng(k)
    rows, sizes, draws = generator.permutation(900), [500, 17, 190, 193], generator.random((4, k))
    parts = splitter(backend)(*map(torch.tensor, (z, rows, sizes, draws)))
    for group, places in enumerate(np.split(np.arange(900), np.cumsum(sizes)[:-1])):
        x = z[rows[places]]
        oracle = KMeans(k, init=first_centres(x, draws[group]), n_init=1, max_iter=10, tol=0)
        labels = oracle.fit_predict(x)
        assert parts.of_row[places].tolist() == labels.tolist()
        for part in range(k):
            members = x[labels == part]
            spread = members.std(axis=0, ddof=1) if len(members) > 1 else 0
            assert parts.sizes[group, part] == len(members)
            np.testing.assert_allclose(parts.means[group, part], members.mean(axis=0), atol=1e-6)
            np.testing.assert_allclose(parts.deviations[group, part], spread, atol=1e-5)


@given(st.integers(2, 5), st.floats(20, 200), st.floats(2, 12), st.integers(0, 9))
def test_a_cluster_is_split_until_it_meets_a_rule_and_no_further(k, r_s, r_n, seed):
    z = random_spectra((400,), noise=0.002)
    hierarchy = hierarchy_of(z, k=k, r_s=r_s, r_n=r_n, seed=seed)
    n_leaves, below = int(hierarchy.leaf_of_voxel.max()) + 1, []
    for level in reversed(hierarchy.levels):
        n_leaves -= int(level.is_leaf.sum())
        numbers, found = iter(range(n_leaves, len(z))), []
        for row, is_leaf in enumerate(level.is_leaf.tolist()):
            if is_leaf:
                members = z[hierarchy.leaf_of_voxel.numpy() == next(numbers)]
            else:
                members = np.concatenate([x for parent, x in below if parent == row])
            sd = members.std(axis=0, ddof=min(1, len(members) - 1))
            assert is_leaf == (sd.mean() < z.std() / r_s or len(members) < 1024 / r_n**2)
            assert level.largest_sd[row] == pytest.approx(sd.max(), abs=1e-5)
            found.append((level.parents[row], members))
        below = found
    assert len(below) == k and sum(len(members) for _, members in below) == len(z)


def test_the_defaults_stop_where_the_papers_rat_settings_do():
    z = random_spectra((400,), noise=0.004)
    default, paper = hierarchy_of(z), hierarchy_of(z, matrix_size=64 * 64, r_s=76, r_n=13)
    assert torch.equal(default.leaf_of_voxel, paper.leaf_of_voxel)


def test_the_seed_and_not_the_back_end_decides():
    z = random_spectra((300,), noise=0.005)
    runs = [("numba", 1), ("torch", 1), ("numba", 2)]
    first, same, other = (hierarchy_of(z, b, seed=seed).leaf_of_voxel for b, seed in runs)
    assert adjusted_rand_score(first, same) > 0.95 > adjusted_rand_score(first, other)


@both_backends
@pytest.mark.parametrize(("n_distinct", "copies"), [(1, 1), (1, 100), (2, 1), (2, 60), (9, 30)])
def test_identical_spectra_share_a_cluster(backend, n_distinct, copies):
    z = np.repeat(random_spectra((n_distinct,)), copies, axis=0)
    leaves = hierarchy_of(z, backend, r_s=1e300, r_n=1e300).leaf_of_voxel
    assert adjusted_rand_score(leaves, np.repeat(range(n_distinct), copies)) == 1
