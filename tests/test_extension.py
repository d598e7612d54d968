"""One new object adds a fit method, a learner or a file format, to Python and to the commands."""

import os
import pkgutil
import runpy
from pathlib import Path

import h5py
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import cestlearn
from cestlearn.core.registry import implementation
from cestlearn.settings.analyses import ANALYSES
from references.scans import FRAME_OFFSETS, load, raw_images, read_rows, save_offsets
from tests.helpers import TRAIN, same_weights, write_study

pytestmark = pytest.mark.usefixtures("without_figures", "small_samples")
PLUGIN = """
import h5py
from sklearn.linear_model import Ridge

import cestlearn


def fit_mean(task):
    return task.fitter.free(task.z.mean(dim=0).expand_as(task.z))


def read_hdf(path):
    with h5py.File(path) as file:
        return file["images"][()]


cestlearn.FIT_METHODS.add(cestlearn.FitMethod("mean", fit=fit_mean, shares_voxels=True))
cestlearn.FORMATS.add(cestlearn.Format("HDF", suffixes=(".h5",), read=read_hdf))


@cestlearn.LEARNERS.add
class RidgeLearner(cestlearn.Learner):
    name = "ridge"
    alpha: float = 0.01

    def train(self, task):
        x, y, weights = task.voxels()
        ridge = Ridge(self.alpha).fit(x.double(), y, weights)
        return task.linear_model(ridge.coef_, ridge.intercept_)
"""


@pytest.fixture
def plugin(monkeypatch, own_tables):
    """A function that adds the objects in Python. The commands find them by themselves."""
    Path("plugin.py").write_text(PLUGIN)
    monkeypatch.setenv("CESTLEARN_PLUGINS", f"plugin.py{os.pathsep}")
    return lambda: runpy.run_path("plugin.py")


def test_a_fit_method_and_a_file_format(plugin, run):
    images = raw_images()
    with h5py.File("scan.h5", "w") as file:
        file["images"] = images
    offsets = save_offsets("ppm.txt")
    run("fit", "scan.h5", "--offsets", offsets, "--method=mean", "--no-b0-correction", "--out=out")
    plugin()
    maps = cestlearn.fit_scan("scan.h5", offsets=offsets, method="mean", no_b0_correction=True)
    np.testing.assert_array_equal(maps["amide_amplitude"], load("out/amide_amplitude.nii.gz"))
    mean = (images[..., 1:] / images[..., :1]).mean(axis=(0, 1, 2))
    expected = cestlearn.fit_spectra(mean, FRAME_OFFSETS[1:])["amide_amplitude"]
    np.testing.assert_allclose(maps["amide_amplitude"], expected, atol=1e-4)


def test_a_learner(plugin, run):
    table = write_study({"a": "train", "b": "train", "c": "test"})
    run(*TRAIN, "model=ridge", "model.alpha=0.5", "model.pathology=0", "split=none", "out=command")
    plugin()
    done = cestlearn.train(table, "ridge", alpha=0.5, pathology=0, split="none")
    assert same_weights("command", done.path)
    assert "ridge" in {row["model"] for row in read_rows(Path("command/metrics.csv"))}

    scans = list(cestlearn.load_scans(table))
    x = [scan.z_spectra()[0].reshape(-1, len(FRAME_OFFSETS) - 1).astype(float) for scan in scans]
    y = [cestlearn.fit_scan(scan)["noe_amplitude"].ravel() for scan in scans[:2]]
    expected = Ridge(0.5).fit(np.concatenate(x[:2]), np.concatenate(y)).predict(x[2])
    maps = cestlearn.predict_scan(done.model, scans[2])
    np.testing.assert_allclose(maps["noe_amplitude"].ravel(), expected, atol=1e-5)
    assert (maps["noe_amplitude_sd"] > 0).all() and done.model.sensitivity.shares["noe"] > 0


def test_a_learners_virtual_lesions_are_those_of_the_linear_model(plugin):
    plugin()
    table = write_study({"a": "train", "b": "train", "c": "test"})
    errors = cestlearn.train(table, "ridge", alpha=1e-9, split="none").metrics
    ridge, linear = (errors[errors["model"] == name]["rmse"] for name in ("ridge", "linear"))
    np.testing.assert_allclose(ridge, linear, rtol=0.01, atol=1e-6)


def test_every_public_name_and_every_entry_loads():
    assert all(getattr(cestlearn, name) for name in cestlearn.__all__)
    code = [entry.code for table in (cestlearn.LEARNERS, ANALYSES) for entry in table.values()]
    code += [source.dataset for source in cestlearn.DATA_SOURCES.values()]
    assert all(callable(implementation(reference)) for reference in code)
    # Importing a package would put it in the place of a function of the same name.
    packages = {module.name for module in pkgutil.iter_modules(cestlearn.__path__)}
    assert packages & set(cestlearn.__all__) == {"plot"}
