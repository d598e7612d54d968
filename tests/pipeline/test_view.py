"""`view`: the folders that it opens, what its server answers, and its refusals."""

import http.client
import json
import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

import nibabel
import numpy as np
import psutil
import pytest

import cestlearn
from cestlearn.cli.main import main
from cestlearn.core.errors import InputError
from cestlearn.pipeline.view import view
from cestlearn.pipeline.view_contents import subjects_in, subjects_of_maps
from cestlearn.report.viewer import actions, readings, texts
from cestlearn.report.viewer.server import Viewer
from cestlearn.report.viewer.session import Session, Tool
from cestlearn.report.viewer.workspace import Workspace
from references import measured
from references.scans import FRAME_OFFSETS, raw_images
from references.viewed import AFFINES, write_results


def session_of(folder):
    folder = Path(folder).resolve()
    return Session(Workspace(lambda: subjects_in(folder), folder))


def status_of(viewer, path):
    connection = http.client.HTTPConnection("127.0.0.1", viewer.port, timeout=60)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


def draw_a_circle(viewer):
    session = Session(viewer.workspace)
    session.tool = Tool.CIRCLE
    session.drag((5, 5), (7, 7), 0.1)


@pytest.fixture
def fit():
    return write_results("fit", {"rat": AFFINES["plain"]})["rat"]


@pytest.mark.usefixtures("without_figures")
def test_drawn_regions_go_into_fit_and_come_back_with_the_same_values():
    scan = nibabel.Nifti1Image(raw_images(), AFFINES["oblique"])
    cestlearn.fit_scan(scan, FRAME_OFFSETS).save("first")
    session = session_of("first")
    session.tool = Tool.CIRCLE
    session.drag((1, 3), (2.2, 4), 0.1)
    actions.rename(session, "lesion")
    actions.save(session, "mine")
    shown = readings.statistics(session.point, "amide_amplitude", 0, session.chosen_voxels[0])
    assert "--save-spectra" in texts.spectrum_title(session, readings.Spectrum())

    maps = cestlearn.fit_scan(scan, FRAME_OFFSETS, labels="first/drawn_regions/mine.nii.gz")
    rows = maps.regions().query("region == 'lesion' and map == 'amide_amplitude'")
    assert shown.n_voxels > 2
    assert shown == pytest.approx(tuple(rows[list(shown._fields)].iloc[0]), rel=1e-4)

    in_memory = Session(Workspace(lambda: subjects_of_maps([maps]), Path.cwd()))
    assert in_memory.drawing.names == {1: "lesion"}
    assert np.array_equal(in_memory.drawing.volumes(), session.drawing.volumes())
    found = readings.spectrum(in_memory.point, tuple(np.array([[2], [3], [1]])))
    assert np.allclose(found.measured["corrected_spectra"][1], maps.corrected_spectra[2, 3, 1])


def test_every_image_of_the_released_folders_is_shown():
    released = measured.FOLDER.parent / "released"
    if not released.is_dir():
        pytest.skip(f"no released results in {released}")
    session, shown = session_of(released), 0
    for title, subject in session.subjects.items():
        session.show_subject(title)
        shown += len(subject.names) + bool(session.point.labels)
        assert np.isfinite(session.plane()).any()
    assert shown == len(list(released.rglob("*.nii.gz")))
    for title, name, file in (
        (
            "runs/deepcest/healthy_1",
            "linear/baseline",
            "runs/deepcest/maps/healthy_1/linear/baseline",
        ),
        ("study/healthy_2", "truth/b0_shift", "study/healthy_2/truth/b0_shift"),
        ("predicted/exchange/cest_1", "mt_amplitude", "predicted/exchange/mt_amplitude"),
    ):
        values = {
            v.name: v.value for v in readings.voxel_values(session.subjects[title], 0, (5, 6, 1))
        }
        assert values[name] == nibabel.load(released / f"{file}.nii.gz").dataobj[5, 6, 1]
    point = session.subjects["converted/converted"].time_points[0]
    offsets, signal = readings.spectrum(point, tuple(np.array([[5], [6], [1]]))).measured["cest"]
    assert np.array_equal(signal, nibabel.load(released / "converted/cest.nii.gz").dataobj[5, 6, 1])
    assert offsets[1] == -100


def test_one_subjects_folder_shows_that_subject_alone():
    write_results("fit", {"rat_10": AFFINES["plain"], "rat_2": AFFINES["plain"]})
    assert list(session_of("fit").subjects) == ["rat_2", "rat_10"]
    assert list(session_of("fit/rat_10").subjects) == ["rat_10"]


def test_files_outside_the_folder_are_not_shown(fit):
    Path("fit/rat/m0.nii.gz").rename("outside.nii.gz")
    Path("fit/rat/m0.nii.gz").symlink_to(Path("outside.nii.gz").resolve())
    manifest = json.loads(Path("fit/run.json").read_text())
    manifest["files"].append("rat/../../outside.nii.gz")
    Path("fit/run.json").write_text(json.dumps(manifest))
    assert {*session_of("fit").subject.names} == fit.keys() - {"m0"}


def test_maps_of_a_later_fit_do_not_mix_with_those_on_the_page(fit):
    session = session_of("fit")
    session.plane()
    os.utime("fit/rat/amide_amplitude.nii.gz", (0, 0))
    with pytest.raises(InputError, match="Reload the page"):
        session.plane()
    assert np.isfinite(Session(session.workspace).plane()).any()


def test_the_server_answers_this_computer_at_its_own_address_alone(fit):
    with view("fit", browser=False) as viewer:
        sockets = psutil.Process().net_connections()
        assert [s.laddr.ip for s in sockets if s.laddr.port == viewer.port] == ["127.0.0.1"]
        own = urlsplit(viewer.url).path
        assert status_of(viewer, f"{own}static/js/bokeh.min.js") == 200
        for path in ("/", "/ws", f"{own}run.json", f"{own}static/../../__init__.py"):
            assert status_of(viewer, path) in (403, 404)
        assert f'<iframe src="{viewer.url}"' in viewer._repr_html_()
    with (
        socket.create_server(("127.0.0.1", viewer.port)),
        pytest.raises(InputError, match="Give another `port`"),
    ):
        view("fit", port=viewer.port, browser=False)


def test_a_cell_that_runs_again_takes_over_its_port_unless_regions_would_be_lost(fit):
    first = view("fit", browser=False)
    with view("fit", port=first.port, browser=False) as second:
        assert repr(first) == "<Viewer, closed>"
        draw_a_circle(second)
        with pytest.raises(InputError, match="regions of rat are not saved"):
            view("fit", port=first.port, browser=False)


def test_the_command_warns_once_of_regions_that_are_not_saved(fit, capsys, monkeypatch):
    interrupts = []

    def draw_and_interrupt(viewer):
        interrupts.append(viewer)
        draw_a_circle(viewer)
        raise KeyboardInterrupt

    monkeypatch.setattr(Viewer, "wait", draw_and_interrupt)
    assert main(["view", "fit", "--no-browser"]) == 0
    printed = capsys.readouterr().out
    assert interrupts[0].url in printed and "The regions of rat are not saved" in printed
    assert len(interrupts) == 2


def test_the_command_says_what_is_missing(fit, refusal, monkeypatch):
    Path("empty").mkdir()
    assert "does not exist" in refusal("view", "nowhere")
    assert "Name the folder" in refusal("view", "fit/run.json")
    assert "no finished results" in refusal("view", "empty")
    assert "t1.nii does not exist" in refusal("view", "fit", "--underlay", "t1.nii")
    assert "--port is 70000" in refusal("view", "fit", "--port", "70000")
    monkeypatch.setattr("cestlearn.core.errors.find_spec", lambda name: None)
    assert "pip install '.[viewer]'" in refusal("view", "fit")
