import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cestlearn.evaluation.paired_tests import paired_tests


def values_of(**by_model):
    rows = [(m, s, value) for m, values in by_model.items() for s, value in enumerate(values)]
    table = pd.DataFrame(rows, columns=["model", "subject", "value"])
    return table.assign(target="amide_amplitude", measure="nrmse")


def test_subjects_are_paired_by_name_and_those_without_a_value_are_left_out():
    first, second = np.random.default_rng(0).random((2, 8))
    values = values_of(base=[*first, math.nan, 1], other=[*second, 1, math.inf, 1])
    (test,) = paired_tests(values.sample(frac=1, random_state=0), "base")
    assert (test.model, test.n_subjects, test.n_lower) == ("other", 8, (second < first).sum())
    assert test.mean_difference == pytest.approx(second.mean() - first.mean())
    assert test.p_value == pytest.approx(stats.ttest_rel(first, second).pvalue)


@pytest.mark.parametrize("other", [[0.5], [0.1, 0.2], [0.4, 0.5]])
def test_differences_that_do_not_vary_have_no_p_value(other):
    (test,) = paired_tests(values_of(base=[0.1, 0.2], other=other), "base")
    assert math.isnan(test.p_value)


def test_the_baseline_alone_has_no_tests():
    assert not list(paired_tests(values_of(base=[0.1, 0.2]), "base"))
