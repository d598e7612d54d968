"""A study from its table to its report, and two fits of it side by side."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cestlearn
from cestlearn.cli.main import main
from cestlearn.io.label_names import write_label_names
from references.scans import load, raw_images, save, save_offsets, write_rows
from tests import shortcuts
from tests.helpers import figures

STROKE = "<b>$stroke^$"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("study"), []
    labels = np.zeros((6, 5, 2))
    labels[:2], labels[4:] = 1, 2
    save(folder / "rois.nii", labels)
    write_label_names(folder / "rois.nii", {1: STROKE, 2: f"{STROKE}_contralateral"})
    save_offsets(folder / "o.txt")
    for seed, (name, day) in enumerate([("007", -1), ("007", 2), ("b", -1), ("b", 2)]):
        save(folder / f"{seed}.nii", raw_images(seed=seed))
        files = {"subject": name, "images": f"{seed}.nii", "offsets": "o.txt", "labels": "rois.nii"}
        rows.append(files | {"group": "=ill", "day": day, "mean": "x"})
    write_rows(folder / "subjects.csv", rows)
    with shortcuts.taking(shortcuts.without_figures) as patch:
        patch.setattr("cestlearn.evaluation.scan_maps.ScanMaps.quoted_names", ("amide_amplitude",))
        assert main(["fit", f"--table={folder}/subjects.csv", f"--out={folder}/maps"]) == 0
    return folder


def test_the_tables_carry_groups_times_and_names(study):
    regions = pd.read_csv(study / "maps/regions.csv").query("map == 'amide_amplitude'")
    assert list(regions.columns[-4:]) == ["individual", "group", "day", "table_mean"]
    assert (set(regions["group"]), set(regions["day"])) == ({"'=ill"}, {-1, 2})
    by_region = regions.pivot_table("estimate", ["day", "subject"], "region")
    expected = by_region[STROKE] - by_region[f"{STROKE}_contralateral"]
    differences = pd.read_csv(study / "maps/region_differences.csv")
    found = differences.query("map == 'amide_amplitude'").set_index(["day", "subject"])
    assert np.allclose(found["difference"].sort_index(), expected, atol=1e-6)
    groups = pd.read_csv(study / "maps/groups.csv").query("map == 'amide_amplitude'")
    means = groups[groups["region"].str.contains("−")]
    assert np.allclose(means["mean"], expected.groupby("day").mean(), atol=1e-6)


def test_the_top_report_has_figures_and_keeps_names_as_text(study):
    assert {"Maps", "Regions", "Differences between regions"} <= {
        *figures(study / "maps/report.html")
    }
    page = (study / "maps/report.html").read_text("utf-8")
    assert "<b>" not in page
    assert "&lt;b&gt;$stroke^$" in page


def test_a_folder_gives_back_names_spectra_columns_and_m0(study):
    maps = cestlearn.load_maps(study / "maps/007_day_2")
    assert maps.label_names[1] == STROKE
    assert np.allclose(maps.m0, load(study / "1.nii")[..., 0])
    assert maps.regions().loc[0, ["individual", "group", "day"]].tolist() == ["007", "=ill", 2]
    stored = pd.read_csv(study / "maps/region_spectra.csv").query("subject == '007_day_2'")
    pd.testing.assert_frame_equal(maps.region_spectra(), stored.reset_index(drop=True))


def test_an_old_table_without_estimates_opens(study):
    shutil.copytree(study / "maps", "old")
    Path("old/region_spectra.csv").unlink()
    pd.read_csv("old/regions.csv").iloc[:, :8].to_csv("old/regions.csv", index=False)
    regions = cestlearn.load_maps("old/b_day_2").regions()
    assert regions["estimate"].isna().all()
    assert regions["mean"].notna().any()


def test_a_prediction_has_regions_but_detects_no_pool(trained, cohort):
    maps = cestlearn.predict_scan(trained, next(cestlearn.load_scans(cohort / "subjects.csv")))
    labels = load(cohort / "healthy_1/labels.nii.gz")
    with shortcuts.taking(shortcuts.without_figures):
        table = pd.read_csv(maps.save("predicted") / "regions.csv")
    row = table.set_index(["region", "map"]).loc["label_2", "mt_amplitude"]
    values = maps["mt_amplitude"][labels == 2]
    assert row["estimate"] == pytest.approx(np.nanmean(values), rel=1e-4)
    assert 0 < row["estimate_se"] < row["sd"] / 5
    assert table["detected"].isna().all()
