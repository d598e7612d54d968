"""The page's Bokeh document, worked through its widgets without a browser."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from bokeh.document import Document
from bokeh.events import Tap

from cestlearn.pipeline.view_contents import subjects_in
from cestlearn.report.viewer.page import fill_document
from cestlearn.report.viewer.workspace import Workspace
from references.viewed import AFFINES, write_results


def test_time_points_are_followed_and_a_damaged_file_leaves_nothing_stale(tmp_path):
    maps = write_results("fit", {f"rat_repeat_{n}": AFFINES["plain"] for n in (1, 3)}, ["rat"])
    Path("fit/rat_repeat_3/corrected_spectra.nii.gz").write_text("damaged")
    amide = [one["amide_amplitude"][4, 7, 1] for one in maps.values()]
    folder, document = tmp_path / "fit", Document()
    with ThreadPoolExecutor(1) as background:
        fill_document(Workspace(partial(subjects_in, folder), folder), background, document)
    part = {root.name: root for root in document.roots}

    def dots(chart):
        return part[chart].renderers[1].data_source.data["y"]

    part["picture"]._trigger_event(Tap(part["picture"], x=4.5, y=7.5))
    assert np.allclose(dots("spectrum"), maps["rat_repeat_1"]["corrected_spectra"][4, 7, 1])
    assert dots("course") == pytest.approx(amide)

    part["time"].value = 2
    assert part["time"].title == "Time point (repeat 3)"
    assert "corrected_spectra.nii.gz: this cannot be read" in part["note"].text
    assert not len(dots("spectrum"))
    assert f"{amide[1]:.4g}" in part["voxel"].text
