from pathlib import Path

import pytest

from cestlearn.core.errors import InputError
from cestlearn.io.label_names import read_label_names, write_label_names


def test_names_survive_a_round_trip(tmp_path):
    names = {1: 'the "core", <b>', 7: "Ödem"}
    assert write_label_names(tmp_path / "a.b.nii.gz", names) == tmp_path / "a.b.tsv"
    assert read_label_names(str(tmp_path / "a.b.nii.gz")) == names
    assert read_label_names(tmp_path / "other.nii") == {}


def test_a_bids_table_has_a_background_and_more_columns(tmp_path):
    (tmp_path / "dseg.tsv").write_text("index\tcolor\tname\n0\t#000\tBackground\n2\t#f00\tCSF\n")
    assert read_label_names(tmp_path / "dseg.nii") == {2: "CSF"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs the columns index and name"),
        ("index\tname\n1\ta\n2\ta", "two regions are called 'a'"),
        ("index\tname\n1\ta\n1\tb", "index 1 appears twice"),
        ("index\tname\n1.5\ta", "not a whole number"),
        ("index\tname\n1\tall", "whole mask"),
        ("index\tname\n1\tlabel_2", "cannot be called"),
        ("index\tname\n1\t=A1", "formula"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path: Path, text, message):
    (tmp_path / "rois.tsv").write_text(text)
    with pytest.raises(InputError, match=f"rois.tsv: .*{message}"):
        read_label_names(tmp_path / "rois.nii.gz")
