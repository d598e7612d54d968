"""Output folders under Windows' rules, which are imitated here."""

import os
import stat
from pathlib import Path

import filelock
import pytest

from cestlearn.core.errors import OutputError
from cestlearn.io import output_folders, publishing
from cestlearn.io.output_folders import results_folder
from cestlearn.settings.scans import Output

OUT = Output(out=Path("out"))


@pytest.fixture(autouse=True)
def held_locks_cannot_be_deleted(monkeypatch):
    held, unlink = [], os.unlink

    class Lock(filelock.FileLock):
        def __enter__(self):
            super().__enter__()
            held.append(self)

        def __exit__(self, *error):
            held.remove(self)
            super().__exit__(*error)

    def refusing(path, **options):
        if held and Path(path).name == publishing.LOCK:
            raise PermissionError(path)
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", refusing)
    for module in (output_folders, publishing):
        monkeypatch.setattr(module, "FileLock", Lock)


def test_a_failed_run_leaves_nothing():
    with pytest.raises(ZeroDivisionError), results_folder(OUT, "fit", {}):
        _ = 1 / 0
    assert not OUT.out.exists()


def test_results_that_cannot_be_published_are_kept():
    with pytest.raises(OutputError, match="kept in"), results_folder(OUT, "fit", {}) as staging:
        for folder in (staging, OUT.out):
            (folder / "map").write_text(folder.name)
    publishing.recover(OUT.out)
    assert Path("out-new/map").read_text() == staging.name


def test_what_a_killed_run_left_is_cleared():
    staging = OUT.out / f"{publishing.STAGING}dead"
    staging.mkdir(parents=True)
    (staging / publishing.LOCK).touch()
    publishing.recover(OUT.out)
    assert not staging.exists()


def test_results_are_made_with_the_rights_of_their_folder():
    with results_folder(OUT, "fit", {}) as staging:
        assert stat.S_IMODE(staging.stat().st_mode) == stat.S_IMODE(OUT.out.stat().st_mode)
