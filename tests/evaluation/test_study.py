import numpy as np
import pytest
import scipy.stats

from cestlearn.evaluation.region_pairs import region_pairs
from cestlearn.evaluation.regions import Estimate
from cestlearn.evaluation.study import ScanValues, Study


def scan(name, value, **columns):
    return ScanValues(name, columns, {"all": {"a": Estimate(value, 0.1)}}, {})


def test_a_group_has_students_interval_over_subjects_and_not_over_scans():
    values = {"x": [1.0, 3.0], "y": [4.0], "z": [9.0], "w": [np.nan]}
    scans = [scan(f"{k}{v}", v, group="ill", animal=k) for k in values for v in values[k]]
    ill, well = Study([*scans, scan("v", 7.0, group="well", animal="v")]).means
    expected = scipy.stats.ttest_1samp([2, 4, 9], 0).confidence_interval()
    assert (ill.group, ill.n_subjects, ill.mean) == ("ill", 3, 5)
    assert (ill.ci_low, ill.ci_high) == pytest.approx(expected)
    assert (well.mean, np.isnan(well.ci_low)) == (7, True)


def test_times_are_in_the_order_of_their_numbers_and_a_column_of_words_makes_groups():
    times = ("24", "-1", "0,5")
    study = Study([scan(s + t, 1.0, sex=s, time_h=t, age_days=s) for s in "fm" for t in times])
    assert (study.time_column, study.times) == ("time_h", ["-1", "0,5", "24"])
    assert (study.group_column, study.groups) == ("sex", ["f", "m"])


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("all core core_contralateral csf", "core>core_contralateral"),
        ("contralateral stroke csf penumbra", "stroke>contralateral penumbra>contralateral"),
        ("Cortex-right Cortex-left csf", "Cortex-left>Cortex-right"),
        ("healthy tumour tumour_mirror", "tumour>tumour_mirror"),
        ("all healthy spot", "spot>healthy"),
        ("all label_1 label_2", "label_1>label_2"),
        ("all label_1 label_2 label_3", ""),
    ],
)
def test_regions_are_paired_by_their_names(names, pairs):
    assert [">".join(pair) for pair in region_pairs(names.split())] == pairs.split()
