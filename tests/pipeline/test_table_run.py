"""A table's scans go to processes and jobs, and a repeated command skips finished ones."""

import json
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from filelock import FileLock

import cestlearn
from cestlearn.cli.main import main
from cestlearn.core.errors import CestlearnError
from cestlearn.pipeline import map_folders, workers
from cestlearn.pipeline.workers import Cost, Spreading, count_workers
from references.scans import (
    FRAME_OFFSETS,
    contents,
    raw_images,
    read_rows,
    save,
    save_offsets,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("without_figures")
FIT = ["fit", "--table", "table.csv", "--no-motion-correction", "--jobs", "1", "--out", "maps"]
forking = pytest.mark.skipif(not workers.CAN_FORK, reason="the processes inherit the patches")


def write_table(names, **more):
    rows = [{"subject": n, "images": f"Quixote_{n}.nii", "offsets": "w.txt"} | more for n in names]
    write_rows(Path("table.csv"), rows)


@pytest.fixture(autouse=True)
def table(work_in_empty_folder, monkeypatch):
    save_offsets("w.txt")
    for name in "abcd":
        save(f"Quixote_{name}.nii", raw_images(seed=ord(name)))
    write_table("abc")
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(map_folders, "study_sections", lambda *_: [])


@pytest.fixture
def fitted(capsys):
    """Runs the command, and returns the subjects that it did not skip."""

    def run(*more, code=0):
        assert main([*FIT, *more]) == code
        lines = capsys.readouterr().err.splitlines()
        return "".join(sorted(line[2] for line in lines if line.endswith(" voxels")))

    return run


def on_report_of(monkeypatch, subject, act):
    def report(path, maps):
        if maps.subject == subject:
            act()

    monkeypatch.setattr(map_folders, "scan_report", lambda maps: lambda path: report(path, maps))


def results(folder):
    return {name: data for name, data in contents(folder).items() if name != "run.json"}


def stop():
    raise KeyboardInterrupt


def test_a_repeated_command_goes_on_and_ends_as_one_whole_run(fitted, monkeypatch):
    assert fitted("--out", "whole") == "abc"
    with monkeypatch.context() as patch:
        on_report_of(patch, "b", stop)
        assert fitted(code=130) == "a"
    assert fitted() == "bc" and results("maps") == results("whole")
    Path("Quixote_a.nii").touch()
    assert fitted() == "" and contents("maps") == contents("whole")
    Path("maps/b/amide_amplitude.nii.gz").unlink()
    assert fitted() == "b" and results("maps") == results("whole")
    write_table("dabc")
    assert fitted() == "d" and not list(Path("maps").glob(".*"))
    assert [row["subject"] for row in read_rows(Path("maps/quality.csv"))] == [*"dabc"]


def other_images():
    before = Path("Quixote_a.nii").stat()
    save("Quixote_a.nii", raw_images(seed=1))
    os.utime("Quixote_a.nii", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda _: other_images(), [], "files or a row"),
        (lambda _: write_table("a", group="patient"), [], "files or a row"),
        (lambda _: None, ["--no-b0-correction"], "other settings"),
        (lambda _: None, ["--save-spectra"], "other settings"),
        (lambda patch: patch.setattr("cestlearn.core.code.code_hash", str), [], "another version"),
        (lambda _: Path("maps/a/.record").write_text("damaged"), [], "another version"),
    ],
)
def test_stale_maps_never_pass_for_new_ones(fitted, refusal, monkeypatch, change, options, cause):
    write_table("a")
    fitted()
    before = contents("maps")
    change(monkeypatch)
    assert cause in refusal(*FIT, *options) and contents("maps") == before
    if Path("maps/a/.record").stat().st_size < 10:
        Path("maps/a/.record").unlink()
    assert fitted(*options, "--overwrite") == "a"


def test_overwrite_replaces_only_what_is_out_of_date(fitted):
    fitted()
    save("Quixote_b.nii", raw_images(seed=1))
    assert fitted("--overwrite") == "b"
    alone = cestlearn.fit_scan("Quixote_b.nii", offsets="w.txt", motion_correction=False)
    np.testing.assert_array_equal(cestlearn.load_maps("maps/b")["residual"], alone["residual"])


def test_an_edited_pool_file_and_a_plugin_are_noticed(fitted, refusal, own_tables):
    write_table("a")
    Path("pools.yaml").write_text(json.dumps(cestlearn.pool_mapping("five_pool_7t")))
    fitted("--pools", "pools.yaml")
    Path("pools.yaml").write_text(Path("pools.yaml").read_text().replace("amide", "peptide"))
    assert "other settings" in refusal(*FIT, "--pools", "pools.yaml")
    cestlearn.FIT_METHODS.add(cestlearn.FitMethod("mine", lambda task: task.fitter.free(task.z)))
    fitted("--method", "mine", "--out", "own")
    assert "your own code" in refusal(*FIT, "--method", "mine", "--out", "own")


def test_a_file_that_changes_during_its_fit_is_fitted_again(fitted, monkeypatch):
    write_table("a")
    first = Path("Quixote_a.nii").read_bytes()
    with monkeypatch.context() as patch:
        on_report_of(patch, "a", other_images)
        fitted()
    Path("Quixote_a.nii").write_bytes(first)
    assert fitted("--overwrite") == "a"


def test_a_scans_widths_depend_on_no_other_row_process_or_run(fitted):
    kept = (np.abs(FRAME_OFFSETS) <= 5) | (np.arange(len(FRAME_OFFSETS)) == 0)
    save_offsets("w.txt", np.array(FRAME_OFFSETS)[kept])
    for name in "abcd":
        save(f"Quixote_{name}.nii", raw_images(seed=ord(name))[..., kept])
    field = ("--frequency-mhz", "300")
    fitted(*field, "--out", "whole")
    assert np.ptp(cestlearn.load_maps("whole/c")["mt_width"]) == 0
    write_table("a")
    fitted(*field)
    write_table("abc")
    assert fitted(*field, "--jobs", "2") == "bc" and results("maps") == results("whole")
    write_table("dabc")
    assert fitted(*field) == "d"
    fitted(*field, "--out", "reordered")
    for name in "abc":
        first, later = (cestlearn.load_maps(f"{out}/{name}") for out in ("whole", "reordered"))
        assert first.pools == later.pools
        np.testing.assert_array_equal(first["noe_amplitude"], later["noe_amplitude"])


def test_a_new_first_row_that_needs_another_preset_does_not_replace_maps(fitted, refusal):
    fitted()
    kept = np.array(FRAME_OFFSETS) >= -1.5
    kept[0] = True
    save_offsets("side.txt", np.array(FRAME_OFFSETS)[kept])
    save("Quixote_d.nii", raw_images()[..., kept])
    rows = [{"subject": "d", "images": "Quixote_d.nii", "offsets": "side.txt"}]
    write_rows(Path("table.csv"), [*rows, *read_rows(Path("table.csv"))])
    assert "other pools than the first scan" in refusal(*FIT)


@forking
def test_processes_give_the_same_results_cautions_and_failures(capsys, monkeypatch):
    write_table("abcd")
    save("Quixote_c.nii", 0 * raw_images())
    monkeypatch.setattr(
        map_folders,
        "scan_report",
        lambda maps: (
            lambda path: Path(f"pid_{os.getpid()}").touch() or path.write_text("Quixote_b.nii")
        ),
    )
    printed = []
    for out, jobs in (("one", "1"), ("two", "2")):
        assert main([*FIT, "--pca", "5", "--out", out, "--jobs", jobs]) == 1
        lines = capsys.readouterr().err.splitlines()
        printed.append([line for line in lines if out not in line and "share" not in line])
    assert len(list(Path().glob("pid_*"))) > 1 and not multiprocessing.active_children()
    assert contents("one") == contents("two") and printed[0] == printed[1]
    cautions = json.loads(Path("two/run.json").read_text())["cautions"]
    assert [one["subject"] for one in cautions if "PCA can" in one["text"]][:2] == ["a", "b"]
    assert not any(b"Quixote" in f.read_bytes() for f in Path("two").rglob("*") if f.is_file())


@forking
def test_a_stop_keeps_what_any_process_has_finished(fitted, monkeypatch, request):
    # A shell's background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    command = os.getpid()

    def interrupt_once_c_is_done():
        while not Path("maps/.unfinished/c").exists():
            time.sleep(0.01)
        os.kill(command, signal.SIGINT)
        time.sleep(60)

    on_report_of(monkeypatch, "b", interrupt_once_c_is_done)
    assert fitted("--jobs", "2", code=130) == "ac"
    assert [path.name for path in sorted(Path("maps").glob("*/"))] == ["a", "c"]
    assert not multiprocessing.active_children()


@forking
def test_the_command_finishes_the_scan_of_a_killed_process(fitted, monkeypatch):
    command = os.getpid()
    on_report_of(monkeypatch, "b", lambda: os.getpid() == command or os._exit(9))
    assert fitted("--jobs", "2") == "abc"


@forking
def test_finished_scans_outlast_a_kill(fitted, monkeypatch):
    def be_killed():
        torch.set_num_threads(1)
        on_report_of(monkeypatch, "b", lambda: os.kill(os.getpid(), signal.SIGKILL))
        main(FIT)

    (process := multiprocessing.get_context("fork").Process(target=be_killed)).start()
    process.join()
    assert not contents("maps") and fitted() == "bc" and not list(Path("maps").glob(".*"))


def test_two_commands_do_not_share_a_folder(refusal):
    with FileLock("maps/.unfinished/.lock"):
        assert "another command is writing" in refusal(*FIT)


def test_jobs_that_end_after_their_command_are_not_lost(fitted, monkeypatch):
    late = []

    def launch(folder, tasks):
        """Runs copies of the tasks, as a cluster does, but loses contact with a second one."""
        tasks = [cloudpickle.loads(cloudpickle.dumps(task)) for task in tasks]
        returned, late[:] = [tasks[0]()], tasks[1:]
        if late:
            raise CestlearnError("no contact")
        return returned

    fitted("--out", "whole")
    monkeypatch.setattr("cestlearn.cli.launching.scan_launcher", lambda name: launch)
    assert fitted("--launcher", "cluster", "--jobs", "2", code=1) == "ab"
    late[0]()
    assert fitted() == "" and results("maps") == results("whole")
    monkeypatch.setattr("cestlearn.core.code.code_hash", str)
    with pytest.raises(CestlearnError, match="other code"):
        late[0]()


def test_predictions_are_skipped_until_the_model_changes(trained, cohort, run, refusal):
    shutil.copy(trained / "model.safetensors", "model.safetensors")
    command = ["predict", "model.safetensors", "--table", cohort / "subjects.csv", "--out", "maps"]
    assert "finished before" not in run(*command, "--jobs", "2")
    assert run(*command).count("finished before") == 4
    model = cestlearn.load_model("model.safetensors")
    model.target_mean += 0.01
    cestlearn.save_model("model.safetensors", model)
    assert "another model" in refusal(*command)


@pytest.mark.parametrize(
    ("n_scans", "cost", "spreading", "room", "expected"),
    [
        (50, None, Spreading(), 9, 1),
        (3, Cost(0.2, 0.2), Spreading(), 9, 1),
        (50, Cost(3, 3.3), Spreading(), 9, 2),
        (50, Cost(3, 5.9), Spreading(), 9, 1),  # One scan keeps both cores busy.
        (50, Cost(3, 3.3), Spreading(), 1, 1),
        (50, Cost(3, 3.3), Spreading(on_gpu=True), 9, 1),
        (3, None, Spreading(jobs=8), 1, 3),
    ],
)
def test_processes_start_only_if_they_gain(monkeypatch, n_scans, cost, spreading, room, expected):
    monkeypatch.setattr(workers, "_room_for_processes", lambda: room)
    assert count_workers(spreading, n_scans, cost) == expected
