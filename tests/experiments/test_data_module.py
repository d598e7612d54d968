"""A study under the user's own Trainer."""

from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger

import cestlearn
from references.scans import load, read_rows
from tests.helpers import write_study

pytestmark = [
    pytest.mark.usefixtures("without_figures"),
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec"),
]


@pytest.fixture
def table():
    return write_study({"a": "train", "b": "train", "c": "train", "patient": "test"})


def own_trainer(**options):
    return lightning.Trainer(accelerator="cpu", enable_checkpointing=False, **options)


def test_subjects_stay_on_one_side_and_are_the_scans_and_their_fits(table):
    data = cestlearn.StudyDataModule(table, pathology=0, noise=0, batch_size=256)
    data.setup()
    whose = {}
    for scan in cestlearn.load_scans(table):
        z, noe = scan.z_spectra()[0][scan.mask], cestlearn.fit_scan(scan)["noe_amplitude"]
        pairs = zip(z, noe[scan.mask], strict=True)
        whose |= {(row.tobytes(), float(value)): scan.subject for row, value in pairs}
    column = data.card.target_names.index("noe_amplitude")

    def subjects(loader):
        rows = (pair for x, y in loader for pair in zip(x.numpy(), y[:, column], strict=True))
        return {whose[row.tobytes(), float(value)] for row, value in rows}

    assert subjects(data.train_dataloader()) == {"a", "b"}
    assert subjects(data.val_dataloader()) == {"c"}
    assert subjects(data.test_dataloader()) == {"patient"}


@pytest.mark.parametrize("kind", ["network", "rowlasso"])
def test_a_trained_model_maps_scans_in_python_and_in_the_command(table, kind, run):
    data, logger = cestlearn.StudyDataModule(table), CSVLogger("logs", version="")
    module, stop = cestlearn.NetworkModule(hidden=[16], seed=0), EarlyStopping("validation_error")
    if kind == "rowlasso":
        module = cestlearn.RowLassoModule(0.05)
    trainer = own_trainer(max_epochs=3, callbacks=[stop], logger=logger)
    trainer.fit(module, data)
    assert data.pathology == {"network": 20, "rowlasso": 0.1}[kind]
    assert any(row["validation_error"] for row in read_rows(Path(logger.log_dir, "metrics.csv")))
    x, y = next(iter(data.test_dataloader()))
    assert trainer.test(module, data)[0]["test_error"] == pytest.approx(
        float(module.error(x[:, module.model.inputs], y).detach()), rel=1e-4
    )

    cestlearn.save_model("own.safetensors", model := data.calibrate(module.model))
    maps = cestlearn.predict_scan(model, "3.nii", offsets="offsets.txt")
    run("predict", "own.safetensors", "3.nii", "--offsets=offsets.txt", "--out=out")
    np.testing.assert_array_equal(maps["mt_amplitude_sd"], load("out/mt_amplitude_sd.nii.gz"))
    fitted = cestlearn.fit_scan("3.nii", offsets="offsets.txt")["mt_amplitude"]
    covered = abs(maps["mt_amplitude"] - fitted) <= 1.645 * maps["mt_amplitude_sd"]
    assert 0.8 < covered.mean() < 0.97 and model.sensitivity.shares["mt"] > 0.6


def test_it_serves_a_users_own_lightning_module(table):
    class Mean(lightning.LightningModule):
        def setup(self, stage):
            self.mean = torch.nn.Parameter(torch.zeros(self.trainer.datamodule.n_targets))

        def training_step(self, batch):
            return (batch[1] - self.mean).square().mean(dim=0).sum() / 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    data, module = cestlearn.StudyDataModule(table, pathology=0, batch_size=1536), Mean()
    with pytest.warns(UserWarning, match="no `validation_step`"):
        own_trainer(max_steps=1, logger=False).fit(module, data)
    torch.testing.assert_close(module.mean.detach(), data.moments.target_mean.float())
