import math

import pytest

from cestlearn.evaluation.metrics import Score
from cestlearn.evaluation.splits import Split
from cestlearn.evaluation.summaries import finite_means, score_table, summarise_scores, target_means


def score(model, subject, target, error, region="all"):
    whose = (model, 5, subject, target, "fit", region)
    return Score(*whose, 2 * error, error, 0, 0.5, 100, Split.TEST, standardised=error)


SCORES = [
    score("z", "a", "noe_amplitude", 1),
    score("z", "a", "b0_shift", 7),
    score("z", "a", "b0_shift", 100, region="tumour"),
    score("z", "b", "noe_amplitude", 3),
    score("z", "b", "b0_shift", 3),
    score("m", "a", "noe_amplitude", math.nan),
    score("m", "b", "noe_amplitude", 4),
]


def test_means_keep_the_order_of_the_records_and_hide_no_failure():
    means = target_means(score_table(SCORES), ["model"])
    assert list(means) == ["z", "m"]
    assert list(means["z"].items()) == [("noe_amplitude", 2), ("b0_shift", 10)]
    assert all(map(math.isnan, means["m"].values()))
    assert finite_means(score_table(SCORES), ["model"])["nrmse"]["m"] == 4


def test_the_standardised_error_is_an_rms_over_targets_and_a_mean_over_subjects():
    errors = summarise_scores(score_table(SCORES), ["model"])["error"]
    assert errors["z"] == pytest.approx((5 + 3) / 2) and math.isnan(errors["m"])


def test_no_scores_give_no_means():
    assert target_means(score_table([]), ["model"]) == {}
    assert summarise_scores(score_table([]), ["split", "model"]).empty
