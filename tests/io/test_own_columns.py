import pytest

from cestlearn.core.errors import InputError
from cestlearn.io.subjects import read_scans, read_subjects


@pytest.fixture
def table(tmp_path):
    for name in ("a.nii", "b.nii", "c.nii", "d.nii", "o.txt"):
        (tmp_path / name).touch()

    def write(*lines):
        (tmp_path / "t.csv").write_text("\n".join(lines))
        return tmp_path / "t.csv"

    return write


def test_rows_at_several_times_are_scans_of_one_individual(table):
    path = table(
        "subject,images,offsets,b1_ut,group,time_h",
        "r,a.nii,o.txt,1,stroke,0",
        ",b.nii,o.txt,2,,",
        "r,c.nii,o.txt,1,,1.5",
        "r,d.nii,o.txt,2,,1.5",
    )
    first, second = read_scans(path)
    assert (first.subject, second.subject) == ("r_time_h_0", "r_time_h_1.5")
    assert [series.b1_ut for series in first.series] == [1, 2]
    assert second.columns == {"individual": "r", "group": "stroke", "time_h": "1.5"}
    # Training would put one animal on both sides of a split.
    with pytest.raises(InputError, match="separate names"):
        read_subjects(path)


def test_b1_levels_with_their_own_times_stay_one_scan(table):
    header = "subject,images,offsets,b1_ut,#time"
    (scan,) = read_scans(table(header, "r,a.nii,o.txt,1,9:00", "r,b.nii,o.txt,2,9:10"))
    assert (scan.subject, scan.columns) == ("r", {"time": "9:00; 9:10"})


def test_a_scan_without_its_time_is_refused(table):
    rows = ["r,a.nii,o.txt,0", "r,b.nii,o.txt,", "r,c.nii,o.txt,2"]
    with pytest.raises(InputError, match="has no day"):
        read_scans(table("subject,images,offsets,day", *rows))


def test_a_column_that_flags_test_subjects_is_refused(table):
    with pytest.raises(InputError, match="seems to mark test subjects"):
        read_subjects(table("subject,images,offsets,is_test", "r,a.nii,o.txt,0", "s,b.nii,o.txt,1"))


def test_columns_of_paths_stay_out_of_the_results(table):
    header = "subject,images,offsets,#origin,#anatomy,born"
    (scan,) = read_scans(table(header, "r,a.nii,o.txt,C:/Quixote,q.nii.gz,1/2/03"))
    assert scan.columns == {"born": "1/2/03"}
