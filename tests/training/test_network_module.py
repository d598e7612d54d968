"""`NetworkModule` under a user's own Trainer."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger
from scipy.stats import norm
from sklearn.linear_model import LinearRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from cestlearn import InputError
from cestlearn.core.errors import ConvergenceError
from cestlearn.models.network import Blueprint, Network
from cestlearn.training.data import VoxelDataModule
from cestlearn.training.network_module import NetworkModule
from cestlearn.training.objectives import Supervised
from references.scans import read_rows

_RANDOM = np.random.default_rng(0)
_INPUTS = 3 + 0.1 * _RANDOM.standard_normal((10_000, 4))
_TARGETS = _INPUTS @ [[10, 0], [-20, 1], [0, 2], [5, 0]] + _RANDOM.normal(0, [1, 0.1], (10_000, 2))
X, Y = _INPUTS[:640], _TARGETS[:640]
HELD_X, HELD_Y = _INPUTS[640:], _TARGETS[640:]
BARE = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


class Dropping(nn.Sequential):
    activation = nn.Tanh

    def __init__(self, n_inputs, n_outputs, width=8):
        layers = nn.Linear(n_inputs, width), self.activation(), nn.Dropout(0.2)
        super().__init__(*layers, nn.Linear(width, n_outputs))


class LateData(VoxelDataModule):
    def setup(self, stage):
        loaded = VoxelDataModule(X, Y, validation=(HELD_X, HELD_Y), noise=0.001)
        self.examples, self.moments, self.card = loaded.examples, loaded.moments, "the card"


@pytest.fixture
def data():
    return LateData(batch_size=128)


@pytest.mark.parametrize("accelerator", DEVICES)
def test_a_linear_class_reaches_least_squares_under_a_users_callbacks(
    new_trainer, data, accelerator
):
    module = NetworkModule(nn.Linear, predicts_sd=False, learning_rate=0.05, seed=0)
    best = ModelCheckpoint(monitor="validation_error")
    callbacks = [EarlyStopping("validation_error"), best, LearningRateMonitor()]
    logger = CSVLogger(".", "logs", "")
    trainer = new_trainer(max_epochs=2, callbacks=callbacks, logger=logger, accelerator=accelerator)
    trainer.fit(module, data)
    model, expected = module.model, LinearRegression().fit(X, Y).predict(HELD_X)
    assert not model.training and model.card == "the card"
    predicted = model.predict(HELD_X).numpy()
    assert np.abs((predicted - expected) / Y.std(axis=0)).max() < 0.03

    def logged(name):
        return [float(row[name]) for row in read_rows(Path("logs/metrics.csv")) if row[name]]

    cosine = [0.025 * (1 + math.cos(math.pi * step / 200)) for step in (50, 100, 150, 200)]
    assert logged("lr-AdamW") == pytest.approx(cosine, abs=1e-7)
    assert len(logged("training_loss")) == len(logged("validation_error")) == 2
    error = np.sqrt(np.mean(((predicted - HELD_Y) / Y.std(axis=0)) ** 2))
    assert trainer.validate(module, data) == [{"validation_error": pytest.approx(error, rel=1e-5)}]
    np.testing.assert_allclose(torch.cat(trainer.predict(module, data)), predicted, atol=1e-4)

    loaded = NetworkModule.load_from_checkpoint(best.best_model_path, "cpu", network=nn.Linear)
    errors = (loaded.model.predict(HELD_X).numpy() - HELD_Y) / Y.std(axis=0)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(min(logged("validation_error")), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "n_steps"),
    [
        ({"fast_dev_run": True}, 1),
        ({"max_steps": 7, "precision": "64-true"}, 7),
        (
            {"max_epochs": -1, "callbacks": [EarlyStopping("training_loss", stopping_threshold=9)]},
            5,
        ),
        ({"max_epochs": 2, "accumulate_grad_batches": 5, "gradient_clip_val": 3}, 2),
    ],
)
def test_deepcest_obeys_the_trainers_limits(new_trainer, short_epochs, options, n_steps):
    module, trainer = NetworkModule(), new_trainer(**BARE, **options)
    trainer.fit(module, VoxelDataModule(X, Y, batch_size=128))
    assert trainer.global_step == n_steps and "training_loss" in trainer.callback_metrics
    assert module.model.blueprint.predicts_sd and module.model.predict(X).shape == Y.shape


def test_a_users_callback_sees_the_metrics_of_its_epoch(new_trainer, data, short_epochs):
    seen = []
    spy = LambdaCallback(on_train_epoch_end=lambda t, _: seen.append(set(t.callback_metrics)))
    new_trainer(**BARE, max_epochs=1, callbacks=spy).fit(NetworkModule(hidden=[4]), data)
    assert seen == [{"training_loss", "validation_error"}]


def test_a_checkpoint_resumes_to_the_same_weights_but_not_with_other_code(
    new_trainer, data, short_epochs, monkeypatch
):
    def fit(**options):
        module = NetworkModule(Dropping, options={"width": 5}, seed=3)
        keep_all = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
        new_trainer(**BARE, max_epochs=3, callbacks=keep_all).fit(module, data, **options)
        return module.model.state_dict()

    whole = fit()
    resumed = fit(ckpt_path="saved/epoch=0.ckpt", weights_only=True)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    with pytest.raises(InputError, match="Give your class Dropping"):
        NetworkModule.load_from_checkpoint("saved/epoch=0.ckpt")
    monkeypatch.setattr(Dropping, "activation", nn.ReLU)
    with pytest.raises(InputError, match="code has changed"):
        fit(ckpt_path="saved/epoch=0.ckpt")


def test_a_ready_network_learns_its_inputs_from_plain_dataloaders(new_trainer):
    x = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    y = 2 * x[:, 3:] - x[:, 1:2]
    loader = DataLoader(TensorDataset(x, y), batch_size=64)
    network = Network([1, 3], 1, Blueprint())
    trainer = new_trainer(
        **BARE, max_epochs=25, enable_checkpointing=False, check_val_every_n_epoch=25
    )
    trainer.fit(NetworkModule(network, learning_rate=0.2), loader, loader)
    np.testing.assert_allclose(network.body[0].weight.detach(), [[-1, 2]], atol=0.02)
    assert trainer.callback_metrics["validation_error"] < 0.03
    with pytest.raises(InputError, match="a ready Network"):
        new_trainer(**BARE, max_epochs=1).fit(NetworkModule(), loader, loader)
    with pytest.raises(InputError, match="not an instance"):
        NetworkModule(nn.Linear(4, 1))


def test_a_loss_that_is_not_finite_is_refused(new_trainer, data, short_epochs):
    class Logarithm(nn.Linear):
        def forward(self, x):
            return super().forward(x).log()

    with pytest.raises(ConvergenceError, match="loss is not finite"):
        new_trainer(**BARE, max_epochs=1).fit(NetworkModule(Logarithm, seed=0), data)


@pytest.mark.parametrize("beta", [0, 0.5])
def test_the_likelihood_is_scipys_with_its_weight(beta):
    network = Network(range(4), 2, Blueprint((5,), predicts_sd=True))
    x, y = torch.linspace(-2, 2, 60).view(10, 6).split([4, 2], dim=1)
    mean, sd = (part.detach().numpy() for part in network.estimate(x))
    terms = -norm.logpdf(y, mean, sd) - np.log(2 * np.pi) / 2
    loss = Supervised(beta)(network, x, y)
    assert loss.item() == pytest.approx(np.mean(terms * sd ** (2 * beta)), rel=1e-5)
