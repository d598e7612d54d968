import gc

import pytest
import torch
from hypothesis import settings

import cestlearn
from cestlearn.cli.main import main
from references import measured
from tests import shortcuts

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the garbage collector its walks through everything that the tests have imported."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def work_in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_figures(monkeypatch):
    shortcuts.without_figures(monkeypatch)


@pytest.fixture
def short_epochs(monkeypatch):
    shortcuts.short_epochs(monkeypatch)


@pytest.fixture
def few_steps(monkeypatch):
    shortcuts.few_steps(monkeypatch)


@pytest.fixture
def small_samples(monkeypatch):
    shortcuts.small_samples(monkeypatch)


@pytest.fixture
def remembered(monkeypatch):
    shortcuts.remembered(monkeypatch)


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
def measured_scans():
    if not measured.FOLDER.is_dir():
        pytest.skip(f"no measured scans in {measured.FOLDER}; set CESTLEARN_TEST_DATA")
    return measured.FOLDER


@pytest.fixture
def run(capsys, few_steps):
    """Run a command that must succeed, and return what it printed."""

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
    options = ["data=study", table, "model.n_inputs=20", "cache=null", f"out={folder}"]
    with shortcuts.taking(shortcuts.remembered):
        assert main(["train", *options]) == 0
    return folder
