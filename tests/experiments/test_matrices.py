import re
from pathlib import Path

import hdf5storage
import numpy as np
import pytest
import scipy.io
from sklearn.linear_model import LinearRegression

from cestlearn import InputError, load_model, selection_path, train
from references.scans import (
    FRAME_OFFSETS,
    OFFSETS,
    load,
    random_parameters,
    random_spectra,
    raw_images,
    read_rows,
    save,
    save_offsets,
)
from tests.helpers import figures

pytestmark = pytest.mark.usefixtures("small_samples", "remembered")

X = random_spectra((900,), noise=0.002)
Y = random_parameters((900,))[:, 4::3]
TRAIN = ("train", "data=matrices", "data.x=d.mat:X", "data.y=d.mat:Y", "out=run")


def demo_columns(shape, seed):
    """Inputs and targets in the order of the authors' demo file."""
    generator = np.random.default_rng(seed)
    low = random_spectra(shape, noise=0.002, seed=seed)
    x = np.concatenate([generator.normal(1, 0.1, (*shape, 2)), low, low * abs(low)], axis=-1)
    return x, np.concatenate([random_parameters(shape, seed), x[..., 21:22] - x[..., 23:24]], -1)


def test_a_generated_file_in_the_authors_layout(run):
    (x, y), (images, maps) = demo_columns((1500,), 0), demo_columns((7, 6, 3), 5)
    images[0], maps[1] = np.nan, 0
    with_b1 = np.concatenate([maps, images[..., :2]], axis=-1)
    scipy.io.savemat("demo.mat", {"Xtr": x, "Ytr": y, "Z_uncorr": images, "popt": with_b1})
    assert "18 voxels of the test set" in run(
        "train", "data=matrices", "data.file=demo.mat", "out=run"
    )

    expected = LinearRegression().fit(x, y).predict(images[2:].reshape(-1, 110))
    amide = load("run/maps/test_set/linear/amide_amplitude.nii.gz")
    np.testing.assert_allclose(amide[2:].ravel(), expected[:, 4], rtol=1e-5)
    assert np.isnan(amide[:2]).all()
    model = load_model("run/model.safetensors")
    assert model.inputs == selection_path(x, y, targets=[4, 7, 10, 13, 16])[39].inputs
    inputs = model.card.protocol.inputs
    assert (inputs[1].kind, inputs[56].offset_ppm, inputs[56].b1_ut) == ("b1_readout_map", -100, 1)
    drawn = figures("run/report.html")
    assert "Maps of the test subject test_set" in drawn and not any(
        "train_set" in name for name in drawn
    )


@pytest.mark.parametrize("kind", ["v5", "v7.3", "npy"])
def test_subjects_are_left_out_in_turn(run, without_figures, kind):
    variables = {"X": X, "Y": Y[:, :1], "S": np.tile([[7.0], [3.0]], (450, 1))}
    if kind == "npy":
        sources = [np.save(name, values) or f"{name}.npy" for name, values in variables.items()]
    else:
        (hdf5storage if kind == "v7.3" else scipy.io).savemat("a, b.mat", variables)
        sources = [f"a, b.mat:{name}" for name in variables]
    keys = [f"data.{key}={s}" for key, s in zip(("x", "y", "subjects"), sources, strict=True)]
    run("train", "data=matrices", *keys, "model=linear", "out=run")
    assert "trained on" in run("evaluate", "run=run", "data=matrices", *keys[:2], "out=scores")
    rows = {row["subject"]: row for row in read_rows(Path("run/metrics.csv"))}
    misses = LinearRegression().fit(X[::2], Y[::2, 0]).predict(X[1::2]) - Y[1::2, 0]
    assert float(rows["subject_3"]["rmse"]) == pytest.approx(np.sqrt(np.mean(misses**2)), rel=1e-4)


def test_bare_columns_are_reported_exported_and_scored_but_fit_no_scan(run, refusal):
    scipy.io.savemat("d.mat", {"X": X, "Y": Y, "few": X[:, 1:]})
    run(*TRAIN, "model.n_inputs=3", "model.keep=column_1")
    assert "inputs: column_1, " in Path("run/report.html").read_text(encoding="utf-8")
    run("export", "run", "--out=lists")
    assert read_rows(Path("lists/coefficients.csv"))[0]["column"] == "1"
    evaluate = ["evaluate", "run=run", "data=matrices", "data.y=d.mat:Y", "out=scores"]
    assert "not the model's" in refusal(*evaluate, "data.x=d.mat:few")
    assert "trained on these" in run(*evaluate, "data.x=d.mat:X")
    scan = [save("z.nii", raw_images()), "--offsets", save_offsets("w.txt"), "--out=maps"]
    assert "trained on matrices" in refusal("predict", "run", *scan)
    assert "data=matrices" in refusal("evaluate", "run=run", "out=other")


def test_described_columns_keep_their_order_and_predict_from_scans(run, without_figures):
    scipy.io.savemat("d.mat", {"X": X[:, ::-1], "Y": Y})
    described = [f"data.offsets={save_offsets('down.txt', [-300, *OFFSETS[::-1]])}"]
    run(*TRAIN, *described, "data.normalisation=auto", "model.n_inputs=5", "split=none")
    images = raw_images()
    run("predict", "run", save("z.nii", images), "--offsets", save_offsets("w.txt"), "--out=maps")
    model = load_model("run/model.safetensors")
    z = (images[..., 1:] / images[..., :1])[..., ::-1]
    expected = model.predict(z[..., model.inputs])[..., 1]
    np.testing.assert_allclose(load("maps/target_2.nii.gz"), expected, rtol=1e-5)
    run("export", "run", "--out=lists")
    assert np.loadtxt("lists/offsets_ppm.txt").tolist() == [-300, *OFFSETS[::-1][model.inputs]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": "d.mat:T"}, "voxels first"),
        ({"y": "d.mat:N"}, "NaN throughout"),
        ({"subjects": "d.mat:Y"}, "one subject number"),
        ({"target_names": ["a", "b"]}, "4 columns"),
        ({"target_names": ["a", "b", "c", "a"]}, "must differ"),
        ({"target_names": ["a", "b", "c", "../d"]}, "target_names"),
        ({"test_x": "d.mat:X"}, "both"),
        ({"test_x": "d.mat:Y", "test_y": "d.mat:Y"}, "same columns"),
        ({"offsets": "w.txt", "b1_maps": "b1_map"}, "make 55"),
        ({"offsets": "down.txt"}, "water dip"),
        ({"offsets": "w.txt", "normalisation": "baseline"}, "1 at ±100 ppm"),
        ({"offsets": "w.txt", "x": "d.mat:two", "b1_ut": [1, 0.7]}, "less saturated"),
        ({"target_names": ["a", "b", "c", "Kind"]}, "must differ"),
        ({"file": "d.mat"}, "fixed layout"),
    ],
)
def test_mistakes_are_named(data, message):
    scipy.io.savemat(
        "d.mat",
        {"X": X, "Y": Y, "T": X.T, "two": np.hstack([X, X * X]), "N": Y * [1, 1, 1, np.nan]},
    )
    save_offsets("w.txt"), save_offsets("down.txt", FRAME_OFFSETS[::-1])
    with pytest.raises(InputError, match=re.escape(message)):
        train(data={"x": "d.mat:X", "y": "d.mat:Y"} | data)


def test_an_analysis_of_scans_refuses_matrices(refusal):
    scipy.io.savemat("d.mat", {"X": X, "Y": Y})
    assert "needs scans" in refusal(*TRAIN, "analysis=undersampling")
