"""Kills, full disks, damaged files, hostile names and headers that promise too much."""

import itertools
import os
import resource
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
import pytest

from cestlearn import InputError, load_model
from cestlearn.io.arrays import read_array
from cestlearn.io.output_folders import read_manifest, results_folder
from cestlearn.settings.scans import Output
from references.scans import contents, raw_images, read_rows, save, save_offsets, write_rows

pytestmark = pytest.mark.usefixtures("small_samples", "remembered")

KILLED_SWAP = """
import os, signal, sys
from pathlib import Path
from cestlearn.io.output_folders import results_folder
from cestlearn.settings.scans import Output

def write(out, text, names):
    with results_folder(Output(out=out, overwrite=True), "fit", {"text": text}) as folder:
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)

def die_at(moment):
    def hook(event, _):
        nonlocal moment
        moment -= event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        if moment == 0:
            moment = -1
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

for moment in range(1, 200):
    out = Path(f"out/{moment}")
    write(out, "old", ["report.html", "a/map", "stale/map"])
    (out / "a/mine.txt").write_text("mine")
    if os.fork() == 0:
        die_at(moment)
        write(out, "new", ["report.html", "a/map", "added/map"])
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


@contextmanager
def room_for(n_bytes):
    """The system refuses to let any file grow further, as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def write_table(names, shape=(6, 5, 2)):
    offsets = save_offsets("w.txt")
    images = [save(f"{seed}.nii", raw_images(shape, seed=seed)) for seed in range(len(names))]
    rows = [
        {"subject": n, "images": i, "offsets": offsets} for n, i in zip(names, images, strict=True)
    ]
    return write_rows(Path("table.csv"), rows)


def test_a_kill_at_every_step_of_replacing_results():
    subprocess.run([sys.executable, "-c", KILLED_SWAP], check=True, timeout=100)
    whole = {
        "old": {"report.html", "a/map", "stale/map"},
        "new": {"report.html", "a/map", "added/map"},
    }

    def results(out):
        files = contents(out)
        assert files.pop("a/mine.txt") == b"mine"
        return {
            n: text.decode() for n, text in files.items() if n not in ("run.json", "config.yaml")
        }

    outcomes = []
    for out in Path("out").iterdir():
        found, looks_finished = (
            results(out),
            (out / "run.json").exists() or (out / "report.html").exists(),
        )
        (age,) = set(found.values()) or {"old"}  # Old and new never mix.
        assert not looks_finished or found.keys() == whole[age]
        read_manifest(out)
        (age,) = set(results(out).values())
        assert results(out).keys() == whole[age] and age in (out / "config.yaml").read_text()
        outcomes.append((looks_finished, age))
    assert {(True, "old"), (False, "old"), (True, "new")} <= set(outcomes)


@pytest.mark.parametrize(
    ("sign", "how"),
    [(".lock", signal.SIGKILL), ("a/baseline*", signal.SIGKILL), ("b/status*", signal.SIGTERM)],
)
def test_a_killed_command_leaves_the_earlier_results(run, without_figures, sign, how):
    command = ["fit", "--table", str(write_table("abc")), "--out", "maps", "--overwrite"]
    run(*command)
    before = contents("maps")
    changed = [sys.executable, "-m", "cestlearn", *command, "--no-b0-correction"]
    with subprocess.Popen(changed, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(Path("maps").glob(f".partial-*/{sign}")):
            time.sleep(0.005)
        process.send_signal(how)
    assert process.returncode == -how and contents("maps") == before
    assert Path("maps-new/a/status.nii.gz").exists() == (how == signal.SIGTERM)
    run(*command)
    assert not any(Path("maps").glob(".*"))


@pytest.mark.parametrize("failing", range(0, 9, 2))
def test_a_fault_during_the_swap_restores_the_old_and_keeps_the_new(monkeypatch, failing):
    def write(text):
        with results_folder(Output(out="out", overwrite=True), "fit", {}) as folder:
            for name in ("a", "b", "report.html"):
                (folder / name).write_text(text)

    def replace(source, target, calls=itertools.count(), real=os.replace):  # noqa: B008
        if next(calls) == failing:
            raise OSError("No space left on device")
        real(source, target)

    write("old")
    before = contents("out")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(Exception, match="new results are kept"):
        write("new")
    assert contents("out") == before
    write("newer")
    assert [path.read_text() for path in Path("out").glob(".partial-*/[ab]")] == ["new", "new"]


@pytest.mark.parametrize("n_bytes", [100, 3000])
def test_a_full_disk_leaves_earlier_results_and_no_half_files(
    run, refusal, without_figures, n_bytes
):
    train = (
        "train",
        "data=study",
        f"data.table={write_table('ab')}",
        "split=none",
        "overwrite=true",
    )
    run(*train, "cache=warm", "out=run")
    before = contents("run")
    with room_for(n_bytes):
        assert "too large" in refusal(*train, "cache=warm", "out=run")
        assert "too large" in refusal(*train, "cache=cold", "out=new")
    assert contents("run") == before and not any(Path("run").glob(".*"))
    assert not Path("new").exists() and {p.suffix for p in Path("cold").iterdir()} == {".lock"}


def test_a_full_disk_leaves_the_last_checkpoint_to_resume_from(
    run, refusal, without_figures, short_epochs, monkeypatch
):
    from lightning.pytorch.callbacks import ModelCheckpoint

    table = write_table("abc", (12, 10, 2))
    train = (
        "train",
        "data=study",
        f"data.table={table}",
        "split=none",
        "model=mlp",
        "trainer.max_epochs=4",
    )
    run(*train, "out=whole")
    end_epoch = ModelCheckpoint.on_train_epoch_end

    def end_on_a_full_disk(callback, trainer, module):
        with room_for(5000 if trainer.current_epoch == 2 else resource.RLIM_INFINITY):
            end_epoch(callback, trainer, module)

    with monkeypatch.context() as patch:
        patch.setattr(ModelCheckpoint, "on_train_epoch_end", end_on_a_full_disk)
        assert "too large" in refusal(*train, "out=run")
    assert not contents("run")
    assert "after epoch 2" in run(*train, "out=run")
    ours, theirs = (load_model(out).state_dict() for out in ("run", "whole"))
    assert all(ours[key].equal(theirs[key]) for key in theirs)


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_cache_entry_is_computed_again(run, without_figures, damage):
    train = (
        "train",
        "data=study",
        f"data.table={write_table('ab')}",
        "cache=cache",
        "model=linear",
    )
    run(*train, "out=first")
    entry = next(Path("cache").glob("*.safetensors"))
    data = bytearray(entry.read_bytes())
    data[-200] ^= 1
    entry.write_bytes({"cut": data[:-300], "flipped": data, "empty": b""}[damage])
    assert run(*train, "out=second").count("from the cache") == 1
    assert contents("first")["metrics.csv"] == contents("second")["metrics.csv"]


def test_any_damage_to_a_model_file_is_refused(trained):
    data = (trained / "model.safetensors").read_bytes()
    for place in np.random.default_rng(0).integers(len(data), size=150):
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        for damaged in (flipped, data[:place]):
            Path("model.safetensors").write_bytes(damaged)
            with pytest.raises(InputError, match=r"model.safetensors.*damaged"):
                load_model("model.safetensors")


def test_subject_names_stay_text(run):
    names = ["<img src=x onerror=alert(1)>", '=cmd|"x"!A1', "$a^^$ #?&", "007"]
    run("train", "data=study", f"data.table={write_table(names)}", "cache=null", "out=run")
    page = Path("run/report.html").read_text("utf-8")
    assert "<img src=x" not in page and "&lt;img src=x" in page
    assert {path.name for path in Path("run/maps").iterdir()} == set(names)
    for table in ("metrics.csv", "quality.csv"):
        written = {row["subject"] for row in read_rows(Path("run", table))}
        assert written == {"'" * name.startswith("=") + name for name in names}


@pytest.mark.parametrize("name", ["../up", "..", "/tmp/x", "a\\..\\b", ".partial-x", "Report.html"])
def test_subject_names_cannot_lead_elsewhere(refusal, name):
    message = refusal("fit", "--table", write_table([name]), "--out", "deep/maps")
    assert "cannot name a folder" in message or "name of another result" in message
    assert not Path("deep").exists()


@pytest.mark.parametrize("name", ["huge.nii", "huge.nii.gz", "huge.npy", "huge.npz"])
def test_a_header_past_the_limit_is_refused_before_reading(name):
    shape = (30_000, 30_000, 100)
    if ".nii" in name:
        header = nibabel.Nifti1Header()
        header.set_data_shape(shape)
        with nibabel.openers.Opener(name, "wb") as file:
            header.write_to(file)
    else:
        with Path("huge.npy").open("wb") as file:
            described = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, described)
        with zipfile.ZipFile("huge.npz", "w") as archive:
            archive.write("huge.npy")
    with pytest.raises(InputError, match="past the limit of 2,000,000,000"):
        read_array(name)
