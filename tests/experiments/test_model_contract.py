"""One contract for every model: files, Python, `predict`, `evaluate` and ONNX."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from cestlearn import InputError, load_model, selection_path
from cestlearn.cli.main import main
from references.scans import (
    FRAME_OFFSETS,
    load,
    raw_images,
    read_rows,
    save,
    save_offsets,
    write_rows,
)
from tests.helpers import OWN
from tests.shortcuts import few_steps, remembered, small_samples, taking, without_figures

pytestmark = pytest.mark.usefixtures("without_figures")

MODELS = ["linear", "rowlasso", "lasso", "mlp", "deepcest", "residual", "reconstruction", "Tied"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each of `MODELS`, trained on two subjects, and a third subject's scan."""
    root = tmp_path_factory.mktemp("models")
    (root / "own.py").write_text(OWN)
    offsets = save_offsets(root / "w.txt")
    rows = [
        {"subject": n, "images": save(root / f"{n}.nii", raw_images((24, 16, 2), seed=10 * n))}
        | {"offsets": offsets, "role": "test" if n == 2 else "train"}
        for n in range(3)
    ]
    common = ["train", "data=study", f"data.table={write_rows(root / 's.csv', rows)}", "split=none"]
    common += ["trainer.max_epochs=2", "trainer.batch_size=64", f"cache={root}/cache"]
    own = ["model=custom", f"model.module={root}/own.py:Tied", "+model.options.width=6"]
    own += ["trainer.seed=3"]
    with taking(without_figures, few_steps, small_samples, remembered) as patch:
        patch.setattr("cestlearn.training.network_module._MIN_STEPS_PER_EPOCH", 10)
        for name in MODELS:
            chosen = own if name == "Tied" else [f"model={name}"]
            chosen += ["model.n_inputs=9"] * (name in ("lasso", "residual"))
            assert main([*common, *chosen, f"out={root}/{name}"]) == 0
    return root


def module_of(folder, name):
    return f"{folder}/own.py:Tied" if name == "Tied" else None


def inputs_of(model):
    images = raw_images((24, 16, 2), seed=20)
    return (images[..., 1:] / images[..., :1])[..., model.inputs]


@pytest.mark.parametrize("name", MODELS)
def test_the_file_gives_the_maps_of_the_run_in_python_and_in_predict(run, folder, name):
    module = module_of(folder, name)
    model = load_model(folder / name, module)
    x = inputs_of(model)
    values, sd, score = model.assess(x)
    assert model.card.name == name and values.shape == sd.shape == (24, 16, 2, 17)
    assert torch.equal(values, model.predict(x)) and (sd >= 0).all()
    assert model.predict(x.astype("f8")).dtype == torch.float64
    assert model.predict(x[:0]).shape == (0, 16, 2, 17)
    torch.testing.assert_close(model.predict(x[0, 0, 0]), values[0, 0, 0])
    live = torch.tensor(x[0, 0], requires_grad=True)
    assert torch.autograd.grad(model(live)[:, 4].sum(), live)[0].any()

    options = [folder / "2.nii", "--offsets", folder / "w.txt", "--out=maps"]
    run("predict", folder / name, *options, *["--module", module] * bool(module))
    expected = {"mt_amplitude": values[..., 10], "mt_amplitude_sd": sd[..., 10]}
    for key, wanted in (expected | {"outlier_score": score, "outlier": score > 1}).items():
        for maps in (Path("maps"), folder / name / "maps/2" / name):
            np.testing.assert_allclose(load(maps / f"{key}.nii.gz"), wanted, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", ["deepcest", "Tied"])
def test_evaluate_repeats_the_runs_scores(run, folder, name):
    options = [f"run={folder}/{name}", f"module={module_of(folder, name) or 'null'}", "out=e"]
    run("evaluate", "data=study", f"data.table={folder}/s.csv", f"cache={folder}/cache", *options)
    again = [row for row in read_rows(Path("e/metrics.csv")) if row["subject"] == "2"]
    assert again == read_rows(folder / name / "metrics.csv")


@pytest.mark.parametrize("name", ["lasso", "residual", "reconstruction", "Tied"])
def test_onnx_agrees_with_torch(run, folder, name):
    module = module_of(folder, name)
    run("export", folder / name, "--onnx", "--out=e", *["--module", module] * bool(module))
    model, session = load_model(folder / name, module), onnxruntime.InferenceSession("e/model.onnx")
    x = inputs_of(model).reshape(-1, len(model.inputs))
    for rows in (x, x[:1]):
        found = session.run(["values", "sd", "outlier_score"], {"x": rows})
        for one, expected in zip(found, model.assess(rows), strict=True):
            np.testing.assert_allclose(one, expected, rtol=1e-4, atol=1e-5)
    card = json.loads(session.get_modelmeta().custom_metadata_map["cestlearn"])
    listed = [float(row["offset_ppm"]) for row in read_rows(Path("e/inputs.csv"))]
    assert [entry["offset_ppm"] for entry in card["inputs"]] == listed
    assert listed == FRAME_OFFSETS[1:][model.inputs].tolist()
    onnx.checker.check_model("e/model.onnx")
    assert b".py" not in Path("e/model.onnx").read_bytes()


def test_a_model_file_neither_names_nor_runs_a_users_file(folder, refusal):
    assert b"own.py" not in (folder / "Tied/model.safetensors").read_bytes()
    assert "needs your class Tied" in refusal("export", folder / "Tied", "--out=e")
    with pytest.raises(InputError, match="takes no module"):
        load_model(folder / "mlp", module_of(folder, "Tied"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nn.Tanh()", "nn.ReLU()", "not the Tied that was trained"),
        ("nn.BatchNorm1d(width), ", "", "not the Tied that was trained"),
        ("class Tied", "class Tide", "Did you mean 'Tide'"),
        ("import torch", "import torch_", "No module named"),
        ("self.layers(x)", "self.layers(x)[:, :1]", "to one tensor of shape"),
        ("self.layers(x)", "self.layers(x - x.mean(0))", "depends on the other voxels"),
        ("self.layers(x)", "F.relu(x)", r"\(3 voxels, 54\) fails in line 21 of own.py: NameError"),
        (", width=4", "", "unexpected keyword argument 'width'"),
    ],
)
def test_a_changed_class_is_refused(folder, old, new, message):
    Path("own.py").write_text(OWN.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_model(folder / "Tied", "own.py:Tied")


def test_a_class_may_be_passed_itself_and_reworded(folder):
    namespace = {"__name__": __name__}
    exec(OWN + "# A comment changes nothing.", namespace)
    assert load_model(folder / "Tied", namespace["Tied"]).body.layers[0].out_features == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_target_: own.Tied", "needs `defaults: [custom, _self_]`"),
        ("defaults: [custom, _self_]\nmodule: own.py:Tied\nname: tied", "neither `name`"),
        ("defaults: [custom, _self_]\nmodule: own.py:Tied\nwidth: 3", "under `options:`"),
        ("defaults: [custom, _self_]", "model.module=FILE.py:Class"),
    ],
)
def test_mistakes_in_a_users_yaml_are_named(refusal, text, message):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/tied.yaml").write_text(text)
    assert message in refusal("train", "--config-dir=mine", "model=tied")


def test_a_model_without_calibration_says_so():
    x = np.random.default_rng(0).standard_normal((50, 3))
    with pytest.raises(InputError, match="not calibrated"):
        selection_path(x, x[:, 0])[3].assess(x)
