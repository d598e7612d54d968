import math
from pathlib import Path

import pytest

from cestlearn.core.errors import InputError
from cestlearn.io.dataframes import read_table
from cestlearn.io.writers import write_csv

PATH = Path("table.csv")


@pytest.mark.parametrize("names", [["007", "1e3"], ["NA", "null", "NaN", ""], ["=1", "-a", "'b"]])
def test_names_come_back_as_they_were_written(names):
    write_csv(PATH, ({"subject": name, "rmse": 1.5} for name in names))
    assert read_table(PATH)["subject"].tolist() == names


def test_numbers_come_back_as_numbers():
    rows = [(3, -0.25, None, "test"), (4, math.nan, 2, "test"), (5, math.inf, 3, "test")]
    header = ("n_voxels", "bias", "n_clusters", "split")
    write_csv(PATH, (dict(zip(header, row, strict=True)) for row in rows))
    table = read_table(PATH)
    assert table["n_voxels"].dtype == "int64" and table["split"].tolist() == ["test"] * 3
    assert table["bias"].tolist() == pytest.approx([-0.25, math.nan, math.inf], nan_ok=True)
    assert table["n_clusters"].tolist() == pytest.approx([math.nan, 2, 3], nan_ok=True)


def test_a_table_without_rows_keeps_its_columns():
    write_csv(PATH, [], ["model", "rmse"])
    assert list(read_table(PATH)) == ["model", "rmse"] and read_table(PATH).empty


def test_a_row_that_is_cut_short_is_refused():
    PATH.write_text("model,rmse,bias\nlinear,1,2\nlinear,1")
    with pytest.raises(InputError, match=r"table\.csv is damaged"):
        read_table(PATH)
