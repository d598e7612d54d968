"""Scans and training with a user's formula, with PLOF, without pools, and with contrasts."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import cestlearn
from cestlearn import InputError
from references import signal_models as oracle
from references.scans import FRAME_OFFSETS, raw_images

pytestmark = pytest.mark.usefixtures("small_samples")
OWN = "own.py:SteadyState"
SCAN = {"b1_ut": 0.8, "t1_s": 1.5, "saturation_s": 2, "frequency_mhz": 300}


@pytest.fixture
def own_file():
    imports = "import torch\nfrom cestlearn import Parameter, SignalModel\n"
    path = Path("own.py")
    path.write_text(f"{imports}open('ran', 'w').close()\n{inspect.getsource(oracle.SteadyState)}")
    return path


def fit(**options):
    return cestlearn.fit_scan(raw_images(), FRAME_OFFSETS, motion_correction=False, **options)


@pytest.mark.parametrize("name", SCAN)
def test_plof_is_refused_with_the_option_that_it_lacks(name):
    with pytest.raises(InputError, match=f"does not state. Give `{name}`"):
        fit(pools="plof_brain", **SCAN | {name: None})


def test_the_maps_of_a_users_formula_open_without_it(own_file):
    t1_s = np.linspace(1, 2, 6)[:, None, None] * np.ones(raw_images().shape[:3])
    maps = fit(pools=OWN, t1_map=t1_s)
    np.testing.assert_allclose(maps["t1_s"], t1_s, rtol=1e-5)
    maps.save("out")
    Path("ran").unlink()
    stored = cestlearn.load_maps("out")
    stored.save("again")
    np.testing.assert_array_equal(stored["amide_amplitude"], maps["amide_amplitude"])
    assert stored.pools.unit("amide_rate") == "1/s" and not Path("ran").exists()


@pytest.mark.parametrize("b0_correction", [True, False])
def test_without_pools_the_contrasts_are_those_of_a_fit(b0_correction):
    alone, fitted = (fit(pools=p, b0_correction=b0_correction) for p in ("none", "five_pool_7t"))
    alone.save("out")
    stored = cestlearn.load_maps("out")
    assert set(stored) - {"status", "b0_shift"} == {"ld_3.5ppm", "ld_-3.5ppm", "mtr_asym_3.5ppm"}
    for name in stored:
        np.testing.assert_allclose(stored[name], fitted[name], atol=1e-6)


def test_one_t1_gives_arex():
    maps = fit(t1_s=2)
    np.testing.assert_allclose(maps["amide_arex"], maps["amide_mtr_rex"] / 2)


@pytest.fixture
def train(without_figures):
    def run(analysis=(), **targets):
        data = {"n_healthy": 1, "n_tumour": 1, "shape": [24, 30, 1]}
        return cestlearn.train(
            model="linear",
            data=data,
            split="none",
            cache=None,
            targets=targets,
            analysis=dict(analysis),
        )

    return run


@pytest.mark.filterwarnings("ignore::cestlearn.CestWarning")
def test_a_users_formula_is_learned_and_its_model_file_runs_no_code(train, own_file):
    run = train(pools=OWN, t1_s=1.5)
    Path("ran").unlink()
    model = cestlearn.load_model(run.path)
    assert {"amide_rate", "amide_amplitude"} <= set(model.card.target_names)
    assert 0.8 < model.sensitivity.shares["amide"] < 1.2
    data = {"n_healthy": 1, "n_tumour": 0, "shape": [24, 30, 1]}
    with pytest.raises(InputError, match=r"Name it as FILE\.py:SteadyState, with `pools`"):
        cestlearn.evaluate(run.path, data=data)
    assert not Path("ran").exists()
    assert len(cestlearn.evaluate(run.path, data=data, pools=oracle.SteadyState).metrics)
    own_file.write_text(own_file.read_text().replace("/ 40", "/ 20"))
    with pytest.raises(InputError, match="is not the model SteadyState that made"):
        cestlearn.evaluate(run, data=data)


@pytest.mark.filterwarnings("ignore::cestlearn.CestWarning")
def test_contrasts_are_learned_with_their_lesions(train):
    # The simulator's labels have names, and their numbers must still serve.
    run = train({"lesion": 4, "healthy": 1}, contrasts=["LD_3.5", "mtr_asym_3.5ppm", "noe_mtr_rex"])
    assert "tumour_ring" in str(run.outcome)
    names = ("ld_3.5ppm", "mtr_asym_3.5ppm", "noe_mtr_rex")
    assert run.model.card.target_names[-4:] == (*names, "b0_shift")
    for name in names:
        assert 0.75 < run.model.sensitivity.shares[name] < 1.25, name


@pytest.mark.parametrize(
    ("targets", "message"),
    [({"pools": "none"}, "training needs pools"), ({"contrasts": ["apt"]}, "'apt' is no contrast")],
)
def test_targets_that_cannot_be_learned_are_refused(train, targets, message):
    with pytest.raises(InputError, match=message):
        train(**targets)
