import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import yaml

import cestlearn
from cestlearn.cli.main import main
from cestlearn.physics.saturation import Saturation
from references import exchange
from references.exchange import AMIDE, GUANIDINE

pytestmark = pytest.mark.filterwarnings("ignore::cestlearn.CestWarning")

OFFSETS = np.r_[-10, np.arange(-5, 5.1, 0.5), -0.25, 0.25, 10]
LEVELS = [0.7, 1.5, 3]


def save(values, name):
    nibabel.save(nibabel.Nifti1Image(np.float32(values), np.eye(4)), name)


def test_the_command_fits_what_bmctool_plays_from_one_file_with_three_levels(run, without_figures):
    timing = {"n_pulses": 5, "pulse_s": 0.2, "gap_s": 0.05, "recovery_s": 2}
    path = exchange.write_sequence(Path("levels.seq"), OFFSETS, LEVELS, 300, **timing)
    signal = exchange.played_spectrum(exchange.parameters(AMIDE, 300, after_readout=0.2), path)
    save(np.tile(1000 * signal, (1, 1, 1, 1)), "scan.nii")
    Path("pools.yaml").write_text(yaml.safe_dump(exchange.pool_file(AMIDE)))
    run(
        "fit", "scan.nii", "--offsets", path, "--pools", "pools.yaml", "--t1-s", 1.4, "--out", "out"
    )
    maps = cestlearn.load_maps("out")
    expected = exchange.truth(AMIDE) | {"z_after_readout": 0.2}
    assert {name: maps[name].item() for name in expected} == pytest.approx(expected, rel=0.05)


def test_maps_keep_a_small_lesion_under_b0_b1_and_t1_maps():
    lesion = {"guanidine": (0.001, 400.0, 0.02, 2.0)}
    labels = np.ones((6, 8, 1), int)
    labels[2, 3:5] = 2
    b0, b1 = np.zeros(labels.shape), np.ones(labels.shape)
    b0[:3], b1[:3] = 0.3, 0.8
    signal = np.ones((len(LEVELS), *labels.shape, 1 + len(OFFSETS)))
    for pools, label, shift, scale in [
        (GUANIDINE, 1, 0, 1),
        (GUANIDINE, 1, 0.3, 0.8),
        (lesion, 2, 0.3, 0.8),
    ]:
        tissue, peaks = exchange.parameters(pools, 300), scale * np.array(LEVELS)
        z = exchange.matrix_spectra(tissue, OFFSETS - shift, peaks, Saturation(2), 300)
        signal[:, (labels == label) & (b0 == shift), 1:] = z[:, None]
    signal += np.random.default_rng(0).normal(0, 0.001, signal.shape)
    maps = cestlearn.fit_scan(
        list(1000 * signal),
        np.r_[-300, OFFSETS],
        pools=exchange.pool_file(GUANIDINE),
        b1_ut=LEVELS,
        frequency_mhz=300,
        saturation_s=2,
        mask=labels > 0,
        labels=labels,
        b0_map=b0,
        b1_map=b1,
        t1_map=np.full(labels.shape, exchange.T1_S),
        motion_correction=False,
    )
    truth = np.where(labels == 2, 400, 1100)
    assert maps["guanidine_exchange_rate"] == pytest.approx(truth, rel=0.15)
    assert maps.fitted_spectra == pytest.approx(maps.corrected_spectra, abs=0.01)
    table = maps.regions().set_index(["map", "region"]).loc["guanidine_exchange_rate"]
    assert table.estimate["label_1"] == pytest.approx(1100, rel=0.02)
    assert table.estimate_se["label_1"] < np.median(maps["guanidine_exchange_rate_se"]) / 2


@pytest.mark.parametrize(
    ("left_out", "more", "sidecar", "message"),
    [
        ("--b1-ut", [], {}, "--b1-ut"),
        ("--saturation-s", [], {}, "--saturation-s"),
        ("--t1-s", [], {}, "--t1-s (or a map, with --t1-map)"),
        ("--frequency-mhz", [], {}, "--frequency-mhz"),
        ("--saturation-s", [], {"pulse_s": 0.05, "saturation_s": 2}, "pulses of 50 ms"),
        (None, ["--method", "kale"], {}, "Leave --method out"),
        (None, ["--target-b1-ut", "1"], {}, "one of the acquired levels"),
    ],
)
def test_the_command_names_what_it_lacks(capsys, left_out, more, sidecar, message):
    z = exchange.matrix_spectra(exchange.parameters(AMIDE, 300), OFFSETS, [2], Saturation(2), 300)
    save(1000 * np.r_[1, z[0]].reshape(1, 1, 1, -1), "scan.nii")
    listed = {"cestlearn_sidecar": 1, "offsets_ppm": [-300, *OFFSETS]}
    Path("scan.json").write_text(json.dumps(listed | sidecar))
    Path("pools.yaml").write_text(yaml.safe_dump(exchange.pool_file(AMIDE)))
    options = {"--b1-ut": "2", "--saturation-s": "2", "--t1-s": "1.4", "--frequency-mhz": "300"}
    given = [word for pair in options.items() if pair[0] != left_out for word in pair]
    assert main(["fit", "scan.nii", "--pools", "pools.yaml", "--out", "out", *given, *more]) != 0
    assert message in capsys.readouterr().err
