"""Budgets, constraints and the accounting of scan time, through `train`."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cestlearn
from cestlearn import InputError, load_model
from cestlearn.core.protocol import FRAME, Input, Protocol
from cestlearn.evaluation.stability import stability
from references.scans import load, read_rows

pytestmark = pytest.mark.usefixtures("without_figures", "few_steps", "small_samples", "remembered")


@pytest.fixture
def train(cohort, tmp_path_factory):
    """Train on the cohort into the folder `run`."""
    cache = tmp_path_factory.getbasetemp() / "constraints_cache"
    where = {"cache": cache, "split": "none", "out": "run", "overwrite": True}
    return partial(cestlearn.train, cohort / "subjects.csv", **where)


def retained(folder="run"):
    """The offsets of each level, and under None the B1 maps."""
    model, found = load_model(f"{folder}/model.safetensors"), {}
    for entry in (model.card.protocol.inputs[column] for column in model.inputs):
        found.setdefault(entry.b1_ut, []).append(entry.offset_ppm if entry.b1_ut else entry.kind)
    return found


def final_time():
    return read_rows(Path("run/scan_time.csv"))[-1]


@pytest.mark.parametrize(
    "model",
    [
        "model=exchange model.n_inputs=9",
        "model=lasso model.n_inputs=9",
        "model.relative_lambda=0.05",
    ],
)
def test_inputs_are_kept_and_left_out(cohort, run, model):
    study = ["data=study", f"data.table={cohort}/subjects.csv", "split=none", "out=run"]
    rules = ["model.keep=[4.1,-50@0.72,b1_readout_map]", "model.leave_out=[1..-1,-3.3@1,b1_map]"]
    run("train", *study, *model.split(), *rules, "model.selection_targets=[noe_amplitude,b0_shift]")
    found = retained()
    assert found[None] == ["b1_readout_map"] and -3.3 not in found[1.0]
    assert {4.1, -50} <= set(found[0.72]) and 4.1 in found[1.0]
    assert min(map(abs, found[0.72] + found[1.0])) > 1


def test_levels_can_share_their_offsets_within_a_number_of_inputs(train):
    train("exchange", n_inputs=13, same_offsets=True, keep="8@1")
    found = retained()
    assert found[0.72] == found[1.0] and 8 in found[0.72]
    assert (len(found[0.72]), len(found[None])) == (5, 2)


def test_one_level_saves_the_others_m0_frames_too(train):
    printed = repr(train(n_inputs=10, b1_ut=1, keep=["b1_map", 3.5]))
    found = retained()
    assert 0.72 not in found and int(final_time()["n_frames"]) == len(found[1.0]) + 2
    assert "(ratio 11.00)" in printed and f"{112 / (len(found[1.0]) + 2):.2f}" in printed


@pytest.mark.parametrize(("normalisation", "n_frames"), [("auto", 12), ("baseline", 20)])
def test_a_budget_in_seconds_is_used_up_and_counts_the_frames_that_normalise(
    train, normalisation, n_frames
):
    """Four M0 frames take 60 s of the 104 s. Four baseline frames take 20 s, and need no M0."""
    timing = {"frame_s": 5, "m0_frame_s": 15, "normalisation": normalisation}
    train(data=timing, max_seconds=104, keep=3.5)
    found, time = retained(), final_time()
    assert len(found[0.72] + found[1.0]) + 4 == int(time["n_frames"]) == n_frames
    assert len(found[None]) == 2 and float(time["seconds"]) == 100
    assert float(time["time_ratio"]) == (108 * 5 + 4 * 15) / 100


def test_a_tight_budget_in_seconds_goes_to_one_level(train):
    train(data={"frame_s": 5, "m0_frame_s": 20}, max_seconds=90)
    assert len(retained()) == 2 and float(final_time()["seconds"]) == 90


def test_a_tighter_error_budget_needs_more_inputs(train):
    sizes = []
    for budget in ({"max_error": 0.7}, {"max_error_ratio": 1.15}, {"max_error_ratio": 1.1}):
        train(**budget)
        sizes.append(int(final_time()["n_inputs"]))
    assert 2 < sizes[0] < sizes[1] < sizes[2] < 60


def test_a_heavier_target_gets_a_lower_error(train):
    errors = []
    for name in ("amide", "mt"):
        train("exchange", n_inputs=3, target_weights={name: 99})
        fit, predicted = (
            load(f"run/maps/tumour_1/{m}/mt_amplitude.nii.gz") for m in ("fit", "exchange")
        )
        errors.append(np.nanstd(predicted - fit))
    assert errors[1] < 0.7 * errors[0]


def test_the_report_says_how_far_the_folds_agree(trained):
    folds = [set(load_model(path).inputs) for path in trained.glob("folds/*/model.safetensors")]
    page = (trained / "report.html").read_text(encoding="utf-8")
    assert f"all 3 folds retain: {len(set.intersection(*folds))}." in page

    protocol = Protocol((Input("b1_map"), *(Input(FRAME, w) for w in (1, 4, 2, 3))))
    found = stability(protocol, [[0, 1], [0, 3], [0, 2]])  # The offsets 1, 2 and 4 ppm.
    assert (found.n_in_all, found.shared, found.by_chance) == (1, 0.5, 0.4)
    assert found.shared_or_adjacent == pytest.approx((1 + 0.5 + 0.5) / 3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"keep": [3.45]}, "The nearest is 3.5 ppm"),
        ({"keep": ["amide"]}, "offset in ppm"),
        ({"keep": [3.5], "leave_out": ["3..4"]}, "rules out 3.5 ppm"),
        ({"keep": ["3.5@1"], "leave_out": ["3.5@0.72"], "same_offsets": True}, "rules out"),
        ({"keep": ["3..4"], "n_inputs": 5}, "the constraints need 14"),
        ({"leave_out": ["-100..100"]}, "no frame"),
        ({"same_offsets": True, "n_inputs": 3}, "the constraints need 4"),
        ({"max_error": 5}, "less than 1"),
        ({"b1_ut": 2}, "0.72 µT, 1 µT"),
        ({"max_seconds": 100}, 'data["frame_s"]'),
        ({"max_seconds": 10, "data": {"frame_s": 5}}, "the shortest scan takes 15.0 s"),
        ({"max_seconds": 100, "max_error": 0.5}, "not both"),
        ({"target_weights": {"water_width": 2}}, "is not a selection target"),
    ],
)
def test_impossible_constraints_are_named(train, keywords, message):
    with pytest.raises(InputError, match=re.escape(message)):
        train(**keywords)
