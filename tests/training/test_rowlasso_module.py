"""The layer, the proximal optimiser and `RowLassoModule` under a user's own Trainer."""

from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.linear_model import LinearRegression, MultiTaskLasso
from sklearn.preprocessing import scale
from torch.utils.data import DataLoader

from cestlearn import InputError
from cestlearn.core.cautions import CestWarning, collect_cautions
from cestlearn.models.linear import LinearProjection
from cestlearn.training.data import VoxelDataModule
from cestlearn.training.fista import GroupFISTA
from cestlearn.training.rowlasso_module import RowLassoModule
from references.scans import random_parameters, random_spectra, read_rows

_SPECTRA, _TARGETS = random_spectra((1800,), noise=0.001), random_parameters((1800,))[:, 4::3]
X, Y, HELD_X, HELD_Y = _SPECTRA[:1500], _TARGETS[:1500], _SPECTRA[1500:], _TARGETS[1500:]
BARE = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def sklearn_rowlasso(x, y, relative_lambda):
    alpha = relative_lambda * np.linalg.norm(x.T @ y / len(x), axis=1).max()
    lasso = MultiTaskLasso(alpha, fit_intercept=False, tol=1e-11, max_iter=200_000)
    return alpha, lasso.fit(x, y).coef_


@pytest.fixture
def data():
    return VoxelDataModule(X, Y, validation=(HELD_X, HELD_Y), card="the card")


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("relative", [0.3, 0.005])
def test_the_model_is_the_refit_on_scikit_learns_inputs(new_trainer, data, relative, accelerator):
    assert np.linalg.cond(data.moments.gram.numpy()) > 1e4
    module, last = RowLassoModule(relative), ModelCheckpoint()
    optimal = EarlyStopping("violation", stopping_threshold=1e-4, patience=100)
    trainer = new_trainer(
        max_epochs=100,
        callbacks=[optimal, last, LearningRateMonitor()],
        logger=CSVLogger(".", "logs", ""),
        accelerator=accelerator,
    )
    with collect_cautions() as cautions:
        trainer.fit(module, data)
    model, (_, weight) = module.model, sklearn_rowlasso(scale(X), scale(Y), relative)
    assert model.inputs == np.flatnonzero(weight.any(axis=0)).tolist()
    assert 1 < len(model.inputs) < X.shape[1] and model.card == "the card" and not cautions
    np.testing.assert_allclose(
        2 * module.weight, weight, atol=2e-3
    )  # Each target weighs a quarter.
    reference = LinearRegression().fit(X[:, model.inputs], Y)
    np.testing.assert_allclose(model.coefficients, reference.coef_, atol=1e-8)
    active = [row["active_inputs"] for row in read_rows(Path("logs/metrics.csv"))]
    assert float(active[-1]) == len(model.inputs)

    expected = reference.predict(HELD_X[:, model.inputs])
    error = np.sqrt(np.mean(((expected - HELD_Y) / Y.std(axis=0)) ** 2))
    loaded = RowLassoModule.load_from_checkpoint(last.best_model_path, weights_only=True)
    assert trainer.validate(loaded, data) == [{"validation_error": pytest.approx(error, rel=1e-4)}]
    np.testing.assert_allclose(torch.cat(trainer.predict(loaded, data)), expected, atol=1e-5)
    loaded.model(torch.tensor(X[:, model.inputs])).sum().backward()


def test_a_short_fit_warns_and_its_checkpoint_resumes_to_the_same_weights(new_trainer, data):
    whole, resumed = RowLassoModule(0.005), RowLassoModule(0.005)
    keep_all = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    with pytest.warns(CestWarning, match="not optimal"):
        new_trainer(**BARE, max_steps=3, callbacks=keep_all).fit(whole, data)
    trainer = new_trainer(**BARE, max_epochs=3, callbacks=keep_all)
    trainer.fit(resumed, data, ckpt_path="saved/epoch=0.ckpt")
    assert resumed.weight.equal(whole.weight) and resumed.model.inputs == whole.model.inputs


def test_target_weights_choose_what_drives_the_selection(new_trainer):
    module = RowLassoModule(0.3, target_weights=np.array([1, 1, 0, 0]))
    new_trainer(**BARE, max_epochs=10).fit(module, VoxelDataModule(X, Y))
    _, weight = sklearn_rowlasso(scale(X), scale(Y[:, :2]), 0.3)
    assert module.model.inputs == np.flatnonzero(weight.any(axis=0)).tolist()
    assert len(module.model.coefficients) == 4


def test_mistakes_are_named(new_trainer, data):
    trainer, loader = new_trainer(**BARE, fast_dev_run=True), DataLoader(X)
    with pytest.raises(InputError, match="not a DataLoader"):
        trainer.fit(RowLassoModule(0.1), loader, loader)
    with pytest.raises(InputError, match="needs 4 numbers"):
        trainer.fit(RowLassoModule(0.1, target_weights=[1]), data)


def test_the_layer_and_the_optimiser_serve_a_users_own_module(new_trainer):
    x, y = scale(X[:, ::8]), scale(Y)
    alpha, expected = sklearn_rowlasso(x, y, 0.3)

    class Own(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = LinearProjection(range(x.shape[1]), y.shape[1])

        def training_step(self, batch):
            return (self.model(batch[0]) - batch[1]).square().sum(dim=1).mean() / 2

        def configure_optimizers(self):
            return GroupFISTA(self.parameters(), len(x) / np.linalg.norm(x, 2) ** 2, alpha)

    own, data = Own(), VoxelDataModule(x, y, batch_size=len(x))
    with pytest.warns(UserWarning, match="no `validation_step`"):
        new_trainer(**BARE, max_steps=80, enable_checkpointing=False).fit(own, data)
    np.testing.assert_allclose(own.model.coefficients, expected, atol=1e-4)
    assert (own.model.dependence.numpy() == (expected != 0)).all() and not expected.all()
