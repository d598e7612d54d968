from functools import partial

import pytest

from cestlearn.pipeline.view_contents import subjects_in
from cestlearn.report.viewer.session import Session
from cestlearn.report.viewer.workspace import Workspace
from references.viewed import AFFINES, write_results


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """A subject for each affine, and `rat` with three time points. Do not change the folder."""
    folder = tmp_path_factory.mktemp("viewed")
    scans = AFFINES | {f"rat_repeat_{n}": AFFINES["plain"] for n in (1, 2, 10)}
    return folder, write_results(folder, scans, [*AFFINES, "rat"])


@pytest.fixture
def open_session(results, tmp_path):
    """Open a subject as a newly started viewer would. Regions are saved in `drawn`."""

    def open_it(title="plain", underlay=None, folder=results[0]):
        workspace = Workspace(partial(subjects_in, folder), folder, tmp_path / "drawn", underlay)
        session = Session(workspace)
        session.show_subject(title)
        return session

    return open_it
