import pytest
import torch
from hypothesis import settings

import cestlearn
from cestlearn.cli.main import main
from references import measured

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def work_in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes most of a small run's time. The tests of the reports leave it in."""
    monkeypatch.setattr("cestlearn.experiments.scoring.write_experiment_report", lambda *_: None)
    for name in ("methods", "clustering", "path", "undersampling", "compare"):
        monkeypatch.setattr(f"cestlearn.analyses.{name}.run.write_{name}_report", lambda *_: None)
    monkeypatch.setattr("cestlearn.experiments.gather.write_runs_report", lambda *_: None)
    monkeypatch.setattr("cestlearn.pipeline.map_folders.write_scan_report", lambda *_: None)


@pytest.fixture
def own_tables():
    """Take out again what a test adds to the tables of choices."""
    tables = (cestlearn.FIT_METHODS, cestlearn.LEARNERS, cestlearn.FORMATS)
    before = [set(table) for table in tables]
    yield
    for table, names in zip(tables, before, strict=True):
        for name in set(table) - names:
            table.remove(name)


@pytest.fixture
def short_epochs(monkeypatch):
    """For tests in which it does not matter how well a network learns."""
    monkeypatch.setattr("cestlearn.training.network_module._MIN_STEPS_PER_EPOCH", 5)


@pytest.fixture
def measured_scans():
    if not measured.FOLDER.is_dir():
        pytest.skip(f"no measured scans in {measured.FOLDER}; set CESTLEARN_TEST_DATA")
    return measured.FOLDER


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command that must succeed, and return what it printed.

    rowLASSO's steps hand over early to the path, which selects the same inputs. The `trained` run
    and the tests of the steps take them to the end.
    """
    monkeypatch.setattr("cestlearn.training.rowlasso.PATIENCE", 100)

    def run_command(*arguments):
        code = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return printed.err + printed.out

    return run_command


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail, and return its one-line message."""

    def refuse(*arguments):
        assert main(list(map(str, arguments))) == 1
        message = capsys.readouterr().err.splitlines()[-1]
        assert message.startswith("error: ")
        return message

    return refuse


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Three healthy simulated subjects and a patient, as files. Do not change them."""
    folder = tmp_path_factory.mktemp("cohort")
    assert main(["simulate", "--n-healthy=3", "--shape", "24", "30", "3", f"--out={folder}"]) == 0
    return folder


@pytest.fixture(scope="session")
def trained(cohort, tmp_path_factory):
    """A rowLASSO run on `cohort`, with its report. Do not change it."""
    folder = tmp_path_factory.mktemp("trained")
    table = f"data.table={cohort}/subjects.csv"
    assert (
        main(["train", "data=study", table, "model.n_inputs=20", "cache=null", f"out={folder}"])
        == 0
    )
    return folder
