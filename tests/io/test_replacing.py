"""`--overwrite` removes no input, no edited file and no result that it does not replace."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pytest

import cestlearn
from references.scanners import DicomWriter
from references.scans import contents, raw_images, save, save_offsets, write_rows

pytestmark = pytest.mark.usefixtures("without_figures")


def table_of(names):
    rows = [
        {"subject": name, "images": save(f"{name}.nii", raw_images(seed=ord(name)))}
        | {"offsets": save_offsets("w.txt")}
        for name in names
    ]
    return write_rows(Path(f"{names}.csv"), rows)


def refused_unharmed(refusal, out, *command):
    before = contents(out)
    message = refusal(*command, "--out", out, "--overwrite")
    assert contents(out) == before
    return message


@pytest.mark.parametrize("spelled", ["cv/cest_1.nii.gz", "./cv/../cv/cest_1.nii.gz", "link.nii.gz"])
def test_convert_keeps_its_input_and_the_other_series(run, refusal, spelled):
    table_of("ab")
    run("convert", "a.nii", "b.nii", "--offsets=w.txt", "--b1-ut", 1, 2, "--out=cv")
    Path("link.nii.gz").symlink_to("cv/cest_1.nii.gz")
    assert "is an input" in refused_unharmed(refusal, "cv", "convert", spelled, "--offsets=w.txt")
    message = refused_unharmed(refusal, "cv", "convert", "a.nii", "--offsets=w.txt")
    assert "results for cest_1 and cest_2" in message
    run("convert", "b.nii", "a.nii", "--offsets=w.txt", "--b1-ut", 1, 2, "--out=cv", "--overwrite")


def test_a_map_that_the_fit_reads_is_not_replaced_by_it(run, refusal):
    table_of("a")
    fit = ("fit", "a.nii", "--offsets=w.txt")
    run(*fit, "--out=maps")
    b0_map = "maps/b0_shift.nii.gz"
    assert "is an input" in refused_unharmed(refusal, "maps", *fit, "--b0-map", b0_map)
    maps = cestlearn.fit_scan("a.nii", offsets="w.txt", b0_map=b0_map)
    with pytest.raises(cestlearn.CestlearnError, match="is an input"):
        maps.save("maps", overwrite=True)


def test_a_run_keeps_a_result_that_its_table_names(run, refusal):
    train = ("train", "data=study", "model=linear", "cache=null", "out=run", "overwrite=true")
    run(*train, f"data.table={table_of('ab')}")
    row = {"subject": "a", "images": "a.nii", "offsets": "w.txt"}
    write_rows(Path("again.csv"), [row | {"b0_map": "run/maps/a/fit/b0_shift.nii.gz"}])
    assert "is an input" in refusal(*train, "data.table=again.csv")


def test_other_subjects_stay_and_are_named_before_any_work(run, refusal):
    run("fit", "--table", table_of("abc"), "--out=all")
    message = refused_unharmed(refusal, "all", "fit", "--table", table_of("b"))
    assert "results for a and c" in message and not any(Path("all").glob(".*"))
    assert "a, b and c" in refused_unharmed(refusal, "all", "fit", "a.nii", "--offsets=w.txt")
    run("fit", "--table", table_of("abcd"), "--pools=four_pool_3t", "--out=all", "--overwrite")
    assert Path("all/d/status.nii.gz").exists() and not any(Path("all").glob("*/amine*"))

    run("fit", "a.nii", "--offsets=w.txt", "--out=one")
    assert "a single scan" in refused_unharmed(refusal, "one", "fit", "--table", "b.csv")


@pytest.mark.parametrize("has_checksums", [True, False])
def test_an_edited_file_stays(run, refusal, has_checksums):
    simulate = ("simulate", "--n-healthy=1", "--n-tumour=0", "--shape", 12, 14, 1)
    run(*simulate, "--out=study")
    run(*simulate, "--out=study", "--overwrite")
    table, manifest = Path("study/subjects.csv"), Path("study/run.json")
    later = (time.time() + 60,) * 2
    if has_checksums:
        os.utime("study/labels.csv", later)  # A copy has other times, and is not edited.
    else:
        record = json.loads(manifest.read_text())
        manifest.write_text(json.dumps({k: v for k, v in record.items() if k != "checksums"}))
    table.write_text(table.read_text().replace("train", "test"))
    os.utime(table, later)
    assert "subjects.csv has changed" in refused_unharmed(refusal, "study", *simulate)
    table.rename("study/mine.csv")
    run(*simulate, "--out=study", "--overwrite")
    assert "test" in Path("study/mine.csv").read_text()


def test_loaded_maps_do_not_replace_their_folder_which_holds_more():
    table_of("a")
    maps = cestlearn.fit_scan("a.nii", offsets="w.txt")
    loaded = cestlearn.load_maps(maps.save("maps", save_spectra=True))
    with pytest.raises(cestlearn.CestlearnError, match="is an input"):
        loaded.save("maps", overwrite=True)
    copy = cestlearn.load_maps(loaded.save("copy"))
    np.testing.assert_array_equal(copy["baseline"], maps["baseline"])


def test_results_inside_a_scans_folder_are_not_its_input(run):
    DicomWriter("scan", raw_images()).classic()
    for _ in range(2):
        run(
            "convert", "scan", "--offsets", save_offsets("w.txt"), "--out=scan/nifti", "--overwrite"
        )
    assert Path("scan/nifti/cest.nii.gz").is_file()
