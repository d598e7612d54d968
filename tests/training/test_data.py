import numpy as np
import pytest
import torch

from cestlearn import InputError
from cestlearn.training.data import VoxelDataModule

X = np.random.default_rng(0).standard_normal((9000, 3))
Y = np.arange(9000.0)


def test_an_epoch_has_each_finite_voxel_once_with_its_own_target():
    x = X.copy()
    x[1000:, 1] = np.nan
    data = VoxelDataModule(x, Y, batch_size=100)
    loader = data.train_dataloader()
    seen_x, seen_y = map(torch.cat, zip(*loader, strict=True))
    rows = seen_y[:, 0].long()
    assert (data.n_inputs, data.n_targets, len(loader)) == (3, 1, 10)
    assert sorted(rows.tolist()) == list(range(1000))
    np.testing.assert_array_equal(seen_x, X[rows].astype("float32"))
    np.testing.assert_allclose(data.moments.mean[:3], X[:1000].mean(axis=0))
    assert not next(iter(loader))[1].equal(seen_y[:100])


def test_noise_reaches_training_batches_alone():
    x = torch.zeros(9000, 3)
    data = VoxelDataModule(x, Y, validation=(x, Y), noise=0.5, batch_size=9000)
    ((noisy, _),) = data.train_dataloader()
    held_x, held_y = map(torch.cat, zip(*data.val_dataloader(), strict=True))
    assert noisy.std() == pytest.approx(0.5, rel=0.05) and not x.any() and not held_x.any()
    assert held_y[:, 0].tolist() == Y.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "give both"),
        ({"y": Y[1:]}, "one row for each voxel"),
        ({"y": Y * np.nan}, "no voxel"),
        ({"validation": (X[:, :2], Y)}, "same columns"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        VoxelDataModule(**{"x": X, "y": Y} | arguments)
