import pickle
import warnings

import pytest

from cestlearn import CestWarning
from cestlearn.core.cautions import caution, cautions_about, collect_cautions
from cestlearn.core.threads import run_tasks


def test_a_caution_keeps_its_subject_and_points_at_the_caller():
    with pytest.warns(CestWarning, match="^rat 1: Look twice.$") as heard, cautions_about("rat 1"):
        caution("Look twice.")
    (warning,) = heard
    assert warning.filename == __file__
    copied = pickle.loads(pickle.dumps(warning.message))
    assert (copied.subject, copied.text) == ("rat 1", "Look twice.")


def test_collectors_hear_each_caution_once_also_from_threads():
    with warnings.catch_warnings(action="error"), collect_cautions(silent=True) as outer:
        with cautions_about("a"), collect_cautions() as inner:
            run_tasks(caution, ["one", "two", "one"])
        with collect_cautions(silent=True) as private:
            caution("three")
    assert sorted(map(str, inner)) == sorted(map(str, outer)) == ["a: one", "a: two"]
    assert list(map(str, private)) == ["three"]
