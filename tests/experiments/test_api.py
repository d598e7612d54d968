"""`train` and `evaluate` from Python, against the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import cestlearn
from cestlearn import CestWarning, InputError
from cestlearn.experiments.api import train_settings
from references.scans import contents
from tests.helpers import TRAIN, same_weights, settings, write_study

pytestmark = pytest.mark.usefixtures("without_figures", "small_samples")


class Narrow(nn.Sequential):
    def __init__(self, n_inputs, n_outputs, width=3):
        super().__init__(nn.Linear(n_inputs, width), nn.Tanh(), nn.Linear(width, n_outputs))


def test_train_writes_the_run_of_the_command(run):
    table = write_study({"007": "train", "NA": "train"})
    run(*TRAIN, "model=exchange", "model.n_inputs=18", "targets.pca=9", "out=command")
    done = cestlearn.train(table, model="exchange", n_inputs=18, targets={"pca": 9}, out="python")
    ours, theirs = contents("python"), contents("command")
    assert ours.pop("config.yaml") == theirs.pop("config.yaml").replace(b"command", b"python")
    manifests = [json.loads(files.pop("run.json")) for files in (ours, theirs)]
    for manifest in manifests:
        del manifest["checksums"]["config.yaml"]
    assert manifests[0] == manifests[1]
    assert ours == theirs and len(done.model.inputs) == 18
    written = pd.read_csv("command/metrics.csv", dtype={"subject": str}, keep_default_na=False)
    assert list(done.metrics.columns) == list(written.columns)
    assert set(done.metrics["subject"]) == {"007", "NA"}
    np.testing.assert_array_equal(done.metrics["rmse"], written["rmse"])
    assert "exchange" in repr(done) and done.table("inputs")["retained"].sum() == 18
    assert set(cestlearn.evaluate(done, table).metrics["split"]) == {"trained_on"}


def test_a_class_is_trained_as_its_file_is(run, short_epochs):
    table, quick = write_study({"a": "train", "b": "train"}), ["split=none", "trainer.max_epochs=1"]
    own = ("model=custom", f"model.module={__file__}:Narrow", "+model.options.width=4")
    run(*TRAIN, *own, *quick, "out=command")
    done = cestlearn.train(
        table, Narrow, options={"width": 4}, split="none", trainer={"max_epochs": 1}
    )
    assert same_weights("command", done.path, module=Narrow)
    maps = cestlearn.predict_scan(done, "0.nii", offsets="offsets.txt")
    assert np.isfinite(maps["amide_amplitude"]).all()


def test_matrices_may_be_arrays():
    x = np.random.default_rng(0).normal(size=(400, 6))
    with pytest.warns(CestWarning, match="Virtual lesions cannot be made"):
        done = cestlearn.train(data={"x": x, "y": 2 * x[:, 4]}, model="exchange", n_inputs=1)
    assert done.model.inputs == [4] and done.model.coefficients.item() == pytest.approx(2)


def test_a_caution_survives_the_cache(capsys):
    table = write_study({"a": "train", "b": "train"})
    how = {"targets": {"method": "ideal"}, "split": "none", "pathology": 0}
    first, second = (cestlearn.train(table, "linear", **how) for _ in range(2))
    assert capsys.readouterr().err.count("from the cache") == 2
    assert first.cautions == second.cautions
    assert {one.subject for one in second.cautions if "flattens" in one.text} == {"a", "b"}


def test_python_and_hydra_have_the_same_defaults():
    assert train_settings(None, None, {"out": "x"}) == settings("out=x")
    for group, table in type(settings()).tables.items():
        for name in table.keys() - {"custom", "study", "matrices"}:
            model, keywords = (name, {}) if group == "model" else (None, {group: name})
            found = train_settings(None, model, keywords | {"out": "x"})
            assert found == settings(f"{group}={name}", "out=x")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n_inputs": 0}, "^n_inputs is 0"),
        ({"n_input": 3}, "'n_input'. Did you mean 'n_inputs'"),
        ({"targets": {"k": 1}}, r'^targets\["k"\] is 1'),
        ({"method": "robust"}, r"""Did you mean 'targets\["method"\]'"""),
        ({"model": "exchnage"}, "Did you mean 'exchange'"),
        ({"model": Narrow(3, 3)}, "Give its class"),
        ({"max_seconds": 60}, r'^max_seconds needs .* Set data\["frame_s"\]'),
    ],
)
def test_errors_name_the_keyword(keywords, message):
    with pytest.raises(InputError, match=message):
        cestlearn.train(write_study({"a": "train", "b": "train"}), **keywords)
    assert not any(Path().glob("runs/*"))
