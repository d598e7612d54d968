"""Each format, spelt out without the writers. Later releases must pass this with the same input."""

import hashlib
import json
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from cestlearn import InputError, load_model
from cestlearn.io.model_files import save_model
from cestlearn.io.sidecars import m0_file_of, read_sidecar
from references.scans import FRAME_OFFSETS, OFFSETS, load, raw_images, read_rows, save, save_offsets


def write_version_1_run(folder, **later):
    def fixed(value):
        return {"start": value, "lower": value, "upper": value}

    water = {
        "name": "water",
        "amplitude": {"start": 0.9, "lower": 0.02, "upper": 1},
        "width": fixed(1.5),
        "center": fixed(0),
        "relative_to_water": False,
        "plateau_ppm": 0.0,
    }
    card = {
        "format_version": 1,
        "cestlearn_version": "0.1.0",
        "architecture": "linear_projection",
        "name": "linear",
        "protocol": {
            "inputs": [{"kind": "frame", "offset_ppm": w, "b1_ut": None} for w in OFFSETS]
        },
        "retained_inputs": list(range(len(OFFSETS))),
        "normalisation": "auto",
        "m0_frames": [],
        "target_names": ["water_amplitude"],
        "target_units": ["fraction of M0"],
        "pools": {"baseline": fixed(0.8), "pools": [water], "exclude_ppm": []},
        "target_settings": {
            "pools": "water.yaml",
            "method": "voxelwise",
            "b0_correction": False,
            "pca": None,
            "b1_correction": True,
            "b1_ut": None,
            "backend": "auto",
            "device": "cpu",
        },
        "training_subjects": {"a": "0" * 64},
        "simulated": False,
    }
    values = {
        "layer.weight": [[-0.5 * (w == 0) for w in OFFSETS]],
        "input_mean": [0.05 if w == 0 else 0.7 for w in OFFSETS],
        "input_scale": [0.1] * len(OFFSETS),
        "target_mean": [0.75],
        "target_scale": [0.2],
    }
    tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
    folder.mkdir()
    safetensors.torch.save_file(
        tensors, folder / "model.safetensors", {"cestlearn": json.dumps(card | later)}
    )
    manifest = {
        "format_version": 1,
        "command": "train",
        "versions": {},
        "files": ["model.safetensors"],
    }
    (folder / "run.json").write_text(json.dumps(manifest))


def test_a_version_1_run_predicts_and_is_scored(run):
    write_version_1_run(Path("old"))
    images = raw_images()
    run("predict", "old", save("z.nii", images), "--offsets", save_offsets("w.txt"), "--out=maps")
    at_water = images[..., FRAME_OFFSETS == 0][..., 0] / images[..., 0]
    np.testing.assert_allclose(load("maps/water_amplitude.nii.gz"), 0.8 - at_water, rtol=1e-5)

    Path("new.csv").write_text("subject,images,offsets\nb,z.nii,w.txt")
    run("evaluate", "run=old", "data=study", "data.table=new.csv", "out=scores")
    (row,) = read_rows(Path("scores/metrics.csv"))
    assert (row["target"], row["split"], row["n_voxels"]) == ("water_amplitude", "test", "60")

    printed = run("export", "old", "--out=lists")
    assert "does not record the order" in printed and "can hide a lesion" in printed
    np.testing.assert_array_equal(np.loadtxt("lists/offsets_ppm.txt"), OFFSETS)


def write_with_the_old_card(path, values):
    with safetensors.safe_open("old/model.safetensors", "pt") as file:
        metadata = file.metadata()
    tensors = {name: torch.tensor(value) for name, value in values.items()}
    parts = [name.encode() + tensors[name].numpy().tobytes() for name in sorted(tensors)]
    digest = hashlib.sha256(b"".join([metadata["cestlearn"].encode(), *parts])).digest()
    tensors["sha256"] = torch.tensor(list(digest), dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path, metadata)


@pytest.mark.parametrize("version", [3, 4])
def test_a_later_model_without_its_checksum_is_refused(version):
    write_version_1_run(Path("old"), format_version=version, schedule=None, sensitivity=None)
    with pytest.raises(InputError, match="lost its checksum"):
        load_model("old")


def test_a_version_1_model_gains_no_order_or_time_by_being_saved_again(monkeypatch):
    write_version_1_run(Path("old"), normalisation="baseline")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path.cwd()))
    model = load_model("~/old")
    save_model(Path("again.safetensors"), model, model.card)
    card = load_model("again.safetensors").card
    assert card == model.card and card.scan_time() is None
    assert [f.offset_ppm for f in card.schedule.series[0].frames if f.normalises] == [-100, 100]


def test_a_version_3_network_predicts_with_its_uncertainty():
    shape = {"hidden": [1], "predicts_sd": True, "linear_path": True, "bounded": False}
    fields = {"format_version": 3, "schedule": None, "retained_inputs": [19]}
    fields |= {"architecture": "network", "network": shape | {"class_name": None, "options": {}}}
    write_version_1_run(Path("old"), **fields)
    values = {
        "input_mean": [0.1], "input_scale": [0.1], "target_mean": [0.75], "target_scale": [0.2],
        "whitening": [[0.5]], "projection": [[-0.25]],
        "body.0.weight": [[3.0]], "body.0.bias": [1.0],
        "body.2.weight": [[0.25], [0.0]], "body.2.bias": [0.0, 30.0],
        "trust.domain.centres": [[0.5]], "trust.domain.whitening": [[[4.0]]],
        "trust.domain.limit": 3.0, "trust.weight": [[0.0], [0.0]],
        "trust.spread_range": [[0.0], [0.0]], "trust.scale": [0.001],
    }  # fmt: skip
    write_with_the_old_card("network.safetensors", values)
    found = load_model("network.safetensors").assess([0.3])
    np.testing.assert_allclose(list(map(float, found)), [0.85, 0.06, 2], rtol=1e-4)


def test_a_version_4_model_keeps_its_sensitivity_and_widens_in_disease(run):
    known = {"shares": {"water": 0.9}, "leaks": {"water": 0.1}, "left_out": []}
    fields = {"format_version": 4, "schedule": None, "retained_inputs": [19], "sensitivity": known}
    write_version_1_run(Path("old"), **fields)
    values = {
        "input_mean": [0.1], "input_scale": [0.1], "target_mean": [0.75], "target_scale": [0.2],
        "layer.weight": [[0.5]],
        "trust.domain.centres": [[2.0]], "trust.domain.whitening": [[[1.0]]],
        "trust.domain.limit": 1.0, "trust.weight": [[0.0], [0.0]],
        "trust.spread_range": [[0.0], [0.0]], "trust.scale": [0.01],
        "trust.disease.healthy.centres": [[0.0]], "trust.disease.healthy.whitening": [[[2.0]]],
        "trust.disease.healthy.limit": 2.0, "trust.disease.columns": [0],
        "trust.disease.growth": [3.0],
    }  # fmt: skip
    write_with_the_old_card("new.safetensors", values)
    found = load_model("new.safetensors").assess([0.3])
    np.testing.assert_allclose(list(map(float, found)), [0.95, 0.02, 0], atol=1e-6)
    assert "share of the change: water 90%" in run("export", "new.safetensors", "--out=lists")


def test_a_version_2_model_exports_its_schedule(run):
    frames = [
        {"offset_ppm": w, "is_m0": w == -300, "normalises": w == -300}
        for w in FRAME_OFFSETS.tolist()
    ]
    schedule = {
        "series": [{"b1_ut": None, "frames": frames[::-1], "m0_file": False}],
        "frame_s": 2,
        "m0_frame_s": 9,
    }
    write_version_1_run(Path("old"), format_version=2, schedule=schedule)
    assert "117 of 117 s" in run("export", "old", "--out=lists")
    np.testing.assert_array_equal(np.loadtxt("lists/offsets_ppm.txt"), FRAME_OFFSETS[::-1])


def test_a_version_1_sidecar_is_read_whole():
    Path("cest.json").write_text(
        '{"cestlearn_sidecar": 1, "offsets_ppm": [-100, 3.5], "m0_frames": [1], "b1_ut": 0.9, '
        '"frequency_mhz": 300, "peak_b1_ut": 2, "pulse_s": 0.1, "saturation_s": 3, '
        '"recovery_s": 4, "m0_recovery_s": 12, "frame_s": 8, "m0_file": "m0.nii.gz"}'
    )
    header = read_sidecar(Path("cest.json"))
    stated = [value for value in astuple(header) if value]
    assert stated == [(-100, 3.5), "ppm", (1,), 300, 0.9, 2, 0.1, 3, 4, 12, 8]
    assert header.m0_frame_s == 16 and m0_file_of(Path("cest.json")) == "m0.nii.gz"
