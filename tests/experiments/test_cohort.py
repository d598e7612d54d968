"""Held-out subjects stay out of training, and a model names none of its subjects."""

from pathlib import Path

import numpy as np
import pytest

import cestlearn
from references.scans import raw_images, save, save_offsets, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::cestlearn.CestWarning")


def table_of(**subjects):
    offsets = save_offsets("w.txt")
    rows = [{"subject": name, "offsets": offsets} | row for name, row in subjects.items()]
    return write_rows(Path("_".join(subjects) + ".csv"), rows)


def repeats(name):
    return save(name, np.concatenate([raw_images(seed=1), raw_images(seed=2)], axis=3))


def test_two_repeats_of_one_scan_are_not_two_subjects():
    table = table_of(
        before={"images": repeats("scan.nii"), "repeats": 1, "role": "train"},
        after={"images": repeats("copy.nii"), "repeats": 2, "role": "test"},
    )
    with pytest.raises(cestlearn.InputError, match="repeats of one scan"):
        cestlearn.train(table, model="linear", cache=None)


def test_a_model_knows_its_training_scans_but_not_their_names():
    table = table_of(Meier1957={"images": repeats("Meier.nii"), "repeats": 1})
    run = cestlearn.train(table, model="linear", split="none", cache=None)
    assert b"Meier" not in (run.path / "model.safetensors").read_bytes()
    others = table_of(
        again={"images": "Meier.nii", "repeats": 2},
        new={"images": save("new.nii", raw_images(seed=3)), "repeats": ""},
    )
    scores = cestlearn.evaluate(run, others, cache=None, out="scores")
    splits = dict(zip(scores.metrics.subject, scores.metrics.split, strict=True))
    assert (splits["again"], splits["new"]) == ("trained_on", "test")
    assert "Meier" not in Path("scores/report.html").read_text("utf-8")


@pytest.mark.parametrize("words", [("Training", "Test"), ("train", "hold-out"), ("", "test set")])
def test_a_column_of_splits_is_refused_and_one_of_groups_is_not(words):
    def table(first, second):
        images = repeats("scan.nii")
        return table_of(a={"images": images, "set": first}, b={"images": images, "set": second})

    with pytest.raises(cestlearn.InputError, match="Name it 'role'"):
        cestlearn.load_scans(table(*words))
    cestlearn.load_scans(table("control", "test"))
