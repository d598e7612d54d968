from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cestlearn
from cestlearn.analyses.fits.run import run
from cestlearn.core.errors import InputError
from cestlearn.settings.scans import Output
from references.scans import FRAME_OFFSETS, raw_images
from tests.helpers import figures

pytestmark = pytest.mark.filterwarnings("ignore::cestlearn.CestWarning")


@pytest.mark.usefixtures("without_figures")
def test_two_pool_tables_stand_side_by_side(tmp_path, monkeypatch):
    shown = ("noe_amplitude",)
    monkeypatch.setattr("cestlearn.evaluation.scan_maps.ScanMaps.quoted_names", shown)
    fits = {}
    for name, pools in (("a", "five_pool_7t"), ("b", "four_pool_3t")):
        fits[name] = cestlearn.fit_scan(raw_images(), FRAME_OFFSETS, pools=pools)
        fits[name].save(f"{name}/maps")
    run([tmp_path / "a/maps", tmp_path / "b/maps"], Output(out="both"))

    row = pd.read_csv("both/agreement.csv").set_index("map").loc["noe_amplitude"]
    first, second = (fits[name]["noe_amplitude"].ravel() for name in "ab")
    assert row["correlation"] == pytest.approx(np.corrcoef(first, second)[0, 1], abs=1e-4)
    assert row["mean_difference"] == pytest.approx((second - first).mean(), abs=1e-6)
    assert set(pd.read_csv("both/regions.csv")["run"]) == {"a/maps", "b/maps"}
    assert {"Maps of scan", "Regions"} <= {*figures("both/report.html")}
    assert "four_pool_3t" in Path("both/report.html").read_text("utf-8")
    assert not any(str(tmp_path) in path.read_text("utf-8") for path in Path("both").iterdir())

    for folders, message in ((["a/maps"], "second folder"), (["a/maps", "both"], "no finished")):
        with pytest.raises(InputError, match=message):
            run(list(map(Path, folders)), Output(out="other"))
