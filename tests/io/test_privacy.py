"""Results hold no path of a subject who has a pseudonym, and reports hold no folder at all."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import cestlearn
from cestlearn.io.privacy import PathFilter
from references.scans import AFFINE, contents, raw_images, save, save_offsets, write_rows

pytestmark = pytest.mark.usefixtures("small_samples", "remembered")


def write_patients(table, names=("Quixote & Co", "Panza")):
    rows = []
    for number, name in enumerate(names):
        Path(name).mkdir(exist_ok=True)
        coarse = AFFINE @ np.diag([2, 2, 1, 1])
        rows.append(
            {
                "subject": f"P{number}",
                "images": save(f"{name}/cest.nii", raw_images((24, 16, 2), seed=number)),
                "offsets": save_offsets(f"{name}/w.txt"),
                "mask": save(f"{name}/{name} brain.nii", np.ones((13, 9, 2)), coarse),
            }
        )
    return write_rows(Path(table), rows)


def files_that_hold(folder, *words):
    found = contents(folder).items()
    return [name for name, data in found if any(word.encode() in data for word in words)]


def test_a_table_is_the_only_key_to_its_pseudonyms(refusal):
    table = write_patients("table.csv")
    save("Panza/cest.nii", raw_images()[..., 3:])
    assert "Panza" in refusal("fit", "--table", table, "--out=maps")
    assert not files_that_hold("maps", "Quixote", "Panza")
    assert "P0/report.html" in files_that_hold("maps", "Resampled [mask] from")
    config = yaml.safe_load(Path("maps/config.yaml").read_text())
    assert config["table"] == "table.csv" and config["subjects"][0]["mask"] is True
    cestlearn.load_maps("maps/P0").save("again")


def test_a_single_scan_keeps_its_paths_in_the_config_unless_it_has_a_pseudonym(without_figures):
    write_patients("table.csv", ["Panza"])
    files = ("Panza/cest.nii", "Panza/w.txt")
    cestlearn.fit_scan(*files).save("plain")
    assert files_that_hold("plain", "Panza") == ["config.yaml"]
    cestlearn.fit_scan(*files, subject="P7", mask="Panza/Panza brain.nii").save("named")
    assert not files_that_hold("named", "Panza")


def test_runs_and_their_comparison_name_no_path(run, without_figures):
    for name in ("Rocinante", "Dapple"):
        Path(name).mkdir()
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(name)
            table = write_patients("table.csv").resolve()
        run("train", "data=study", f"data.table={table}", "model=linear", f"out=runs/{name[0]}")
    assert not files_that_hold("runs", "Quixote", "Panza")
    assert "data.table=table.csv#2" in run("compare", Path("runs").resolve(), "--out=c")
    assert files_that_hold("c", "Rocinante", "Dapple", str(Path.cwd())) == ["config.yaml"]


@pytest.mark.parametrize(
    ("images", "text", "cleaned"),
    [
        ("Don Quixote", "Don Quixote/a b.dcm: it is cut short.", "[images]: it is cut short."),
        ("x/7:map", "x/7:map has 7 frames.", "[images]:map has 7 frames."),
        ("scan", "scan: the scan is dark.", "[images]: the scan is dark."),
        ("x/P1", "P1: x/P1 is dark.", "P1: [images] is dark."),
    ],
)
def test_only_paths_are_taken_out_of_text(images, text, cleaned):
    Path(images.partition(":")[0]).mkdir(parents=True)
    subject = {"subject": "P1", "series": [{"images": images}]}
    assert PathFilter({"table": "t.csv", "subjects": [subject]})(text) == cleaned
