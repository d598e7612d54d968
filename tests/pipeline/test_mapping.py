"""A table's finished subjects outlast a bad subject, Ctrl-C and a fault of the program."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import cestlearn
from cestlearn.cli.main import main
from cestlearn.io import replacing
from cestlearn.pipeline import map_folders
from references.scans import contents, raw_images, read_rows, save, save_offsets, write_rows

pytestmark = pytest.mark.usefixtures("without_figures")
FIT = ["fit", "--table", "table.csv", "--out", "maps", "--jobs", "1"]


@pytest.fixture(autouse=True)
def table(work_in_empty_folder):
    rows = [
        {"subject": name, "images": save(f"{name}.nii", raw_images(seed=ord(name)))}
        | {"offsets": save_offsets("w.txt")}
        for name in "abcd"
    ]
    write_rows(Path("table.csv"), rows)


def subjects_in(folder):
    names = sorted(path.name for path in Path(folder).iterdir() if path.is_dir())
    for table in ("regions.csv", "quality.csv"):
        assert sorted({row["subject"] for row in read_rows(Path(folder, table))}) == names
    return "".join(names)


def test_bad_subjects_are_listed_and_the_others_get_their_maps(capsys, run):
    Path("a.nii").write_bytes(b"not an image")
    save("c.nii", raw_images()[..., :-3])
    assert main(FIT) == 1
    printed = capsys.readouterr().err
    assert "2 of 4 scans failed" in printed and subjects_in("maps") == "bd"
    first_maps = printed.index("b: 60 voxels")
    assert printed.index("a.nii") < first_maps and printed.index("c.nii") < first_maps
    assert "c: It failed: [images] with [offsets]" in Path("maps/report.html").read_text("utf-8")
    alone = cestlearn.fit_scan("d.nii", offsets="w.txt")["amide_amplitude"]
    np.testing.assert_array_equal(cestlearn.load_maps("maps/d")["amide_amplitude"], alone)

    for name in "ac":
        save(f"{name}.nii", raw_images())
    run(*FIT, "--overwrite")
    assert subjects_in("maps") == "abcd"


def test_a_failure_takes_neither_earlier_nor_new_maps(run, refusal):
    run(*FIT)
    before = contents("maps")
    Path("b.nii").write_bytes(b"not an image")
    assert "earlier maps of b could not be replaced" in refusal(*FIT, "--overwrite")
    save("b.nii", 0 * raw_images())  # This fault shows only when the scan is read.
    assert "new results are kept in maps-new" in refusal(*FIT, "--overwrite")
    assert contents("maps") == before and subjects_in("maps-new") == "acd"
    assert not [*Path("maps").glob(".*"), *Path("maps-new").glob(".*")]
    assert cestlearn.load_maps("maps-new/c").subject == "c"


def test_overwriting_reads_each_earlier_file_once(run, monkeypatch):
    run(*FIT)
    read, checksum = [], replacing.checksum
    monkeypatch.setattr(replacing, "checksum", lambda path: read.append(path) or checksum(path))
    run(*FIT, "--overwrite")
    assert read and len(read) == len(set(read))


def test_a_terminated_run_keeps_the_finished_subjects(monkeypatch):
    def report(path, maps):
        if maps.subject == "c":
            assert callable(signal.getsignal(signal.SIGTERM))
            os.kill(os.getpid(), signal.SIGTERM)

    ended_by = []
    monkeypatch.setattr(map_folders, "scan_report", lambda maps: lambda path: report(path, maps))
    monkeypatch.setattr(signal, "raise_signal", ended_by.append)
    main(FIT)
    assert subjects_in("maps") == "ab" and ended_by == [signal.SIGTERM]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ZeroDivisionError])
def test_a_stop_keeps_the_finished_subjects_and_no_half_one(monkeypatch, stop):
    def report(path, maps):
        if maps.subject == "c":
            raise stop

    monkeypatch.setattr(map_folders, "scan_report", lambda maps: lambda path: report(path, maps))
    if stop is KeyboardInterrupt:
        assert main(FIT) == 130
    else:
        with pytest.raises(stop):
            main(FIT)
    assert subjects_in("maps") == "ab"
    assert "without maps for c and d" in Path("maps/report.html").read_text("utf-8")


def test_no_folder_is_left_if_every_subject_fails(refusal):
    Path("w.txt").write_text("1 2 3")
    assert "4 of 4 scans failed" in refusal(*FIT) and not Path("maps").exists()


def test_a_subject_at_another_b1_gets_no_maps(refusal):
    Path("table.csv").write_text(
        "subject,images,offsets,b1_ut\na,a.nii,w.txt,2\nb,b.nii,w.txt,0.7\nc,c.nii,w.txt,0.7\n"
        "d,d.nii,w.txt,"
    )
    Path("d.json").write_text('{"b1_ut": 1.5}')
    assert "a: It failed: it has a B1 of 2 µT, and the other subjects have a B1 of 0.7" in refusal(
        *FIT
    )
    assert subjects_in("maps") == "bc"


def test_one_file_is_not_two_subjects_under_two_paths(refusal):
    Path("other").mkdir()
    Path("table.csv").write_text("subject,images,offsets\na,a.nii,w.txt\nb,other/../a.nii,w.txt")
    assert "have the same images" in refusal(*FIT)
