from pathlib import Path

import pytest

from references.scans import raw_images, save, save_offsets, write_rows
from tests.helpers import figures


def test_the_training_report_has_the_papers_views(trained):
    images = figures(trained / "report.html")
    assert {
        "Prediction against fit (left out in turn)",
        "Maps of the left-out subject healthy_1",
        "Maps of the test subject tumour_1",
        "Coefficients",
        "Retained offsets",
    } <= images.keys()
    assert all(image[..., :3].std(axis=-1).max() > 0.2 for image in images.values())  # Has colour.


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 1, 4)])
def test_the_fit_report_copes_with_odd_grids_and_names(run, shape):
    name = "<b>$x^$ & #1"
    images, offsets = save("cest.nii", raw_images(shape)), save_offsets("offsets.txt")
    write_rows(Path("table.csv"), [{"subject": name, "images": images, "offsets": offsets}])
    run("fit", "--table=table.csv", "--out=maps")
    assert {"Maps", "Example spectra", "Quality"} <= figures(f"maps/{name}/report.html").keys()
    index = Path("maps/report.html").read_text(encoding="utf-8")
    assert "<b>" not in index and "&lt;b&gt;" in index and "%231/report.html" in index
