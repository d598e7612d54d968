"""Real scans, from their files as they are. The reference values come from SciPy fits."""

from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.io import loadmat, savemat

from cestlearn import FIT_METHODS, Status, fit_spectra
from cestlearn.physics.presets import PRESETS
from references import measured
from references.measured import ROOT, human_spectra
from references.scans import load, read_rows
from references.scipy_fit import scipy_costs, share_as_good

pytestmark = pytest.mark.usefixtures("without_figures", "remembered")


def medians(folder):
    return [
        np.nanmedian(load(f"{folder}/{pool}_amplitude.nii.gz")) for pool in ("amide", "noe", "mt")
    ]


def test_human_brain_with_and_without_its_b0_map(measured_scans, run):
    data = measured_scans / "human_7t/Example_data.mat"
    fit = ["fit", f"{data}:Mz_stack", f"--offsets={data}:P.SEQ.w", f"--m0={data}:M0_stack"]
    fit += ["--mask", measured_scans / "human_7t/brain.mat"]
    run(*fit, "--out=dip")
    run(*fit, f"--b0-map={data}:dB0_stack_ext", "--out=map")
    for folder in ("dip", "map"):
        assert medians(folder) == pytest.approx([0.0341, 0.1405, 0.158], rel=0.1)
    difference = load("dip/b0_shift.nii.gz") - load("map/b0_shift.nii.gz")
    assert np.isfinite(difference).sum() == 4546
    assert np.sqrt(np.nanmean(difference**2)) < 0.03


def test_rat_brain(measured_scans, run):
    folder = measured_scans / "kale_rat"
    files = [folder / "V_exp Scan8.mat", "--offsets", folder / "w_offset Scan8.mat"]
    files += ["--m0", folder / "S0_Scan8E1_power0.7.mat", "--mask", folder / "brainMask.mat"]
    run("fit", *files, "--pools=five_pool_7t", "--out=maps")
    assert medians("maps") == pytest.approx([0.0385, 0.0580, 0.170], rel=0.1)
    # The offsets end at 10 ppm, so that preset's MT takes over NOE. The authors' own does not.
    run("fit", *files, "--out=auto")
    run("fit", *files, "--pools=five_pool_kale", "--out=authors")
    assert medians("auto")[1] == pytest.approx(medians("authors")[1], rel=0.15)


def test_both_back_ends_reach_scipys_cost(measured_scans):
    z, offsets = human_spectra(every=10)
    costs = scipy_costs(z, offsets, PRESETS["five_pool_7t"])
    for backend in ("numba", "torch"):
        fit = fit_spectra(z.astype(np.float32), offsets, backend=backend)
        assert share_as_good(fit, z, offsets, costs) >= 0.95


def test_six_folds_of_rat_muscle_and_prediction(measured_scans, run, small_samples):
    folder = measured_scans / "muscle_rats"
    pools = f"targets.pools={ROOT}/examples/muscle_pools.yaml"
    run("train", "data=study", f"data.table={folder}/subjects.csv", pools, "out=run")
    rows = [row for row in read_rows(Path("run/metrics.csv")) if row["target"] == "water_width"]
    assert len({row["subject"] for row in rows}) == 6
    assert np.median([float(row["r_squared"]) for row in rows]) > 0.5

    scan = [folder / "rat1_z.nii.gz", "--offsets", folder / "offsets.txt"]
    run("predict", "run/model.safetensors", *scan, "--out=maps")
    predicted, fit = (load(f"{maps}/mt_amplitude.nii.gz") for maps in ("maps", "run/maps/rat1/fit"))
    assert np.nanmedian(predicted) == pytest.approx(np.nanmedian(fit), rel=0.1)


def test_the_human_brain_cut_to_its_exported_frames_gives_the_same_maps(
    measured_scans, run, small_samples
):
    data = measured_scans / "human_7t/Example_data.mat"
    files = [f"{data}:{name}" for name in ("Mz_stack", "P.SEQ.w", "M0_stack")]
    mask = data.with_name("brain.mat")
    Path("t.csv").write_text(f"subject,images,offsets,m0,mask\na,{','.join(files)},{mask}")
    selection = ["model=exchange", "model.n_inputs=14", "split=none"]
    run("train", "data=study", "data.table=t.csv", *selection, "out=run")
    run("export", "run", "--out=lists")
    frames = [int(row["full_scan_frame"]) - 1 for row in read_rows(Path("lists/frames.csv"))]
    stacks = loadmat(data, variable_names=["Mz_stack", "M0_stack"])
    savemat("short.mat", {name: stacks[f"{name}_stack"][..., frames] for name in ("Mz", "M0")})
    short = ["short.mat:Mz", "--m0=short.mat:M0", "--offsets=lists/offsets_ppm.txt"]
    run("predict", "run", *short, "--mask", mask, "--out=short")
    run("predict", "run", "--table=t.csv", "--out=full")
    maps = [load(f"{folder}/amide_amplitude.nii.gz") for folder in ("short", "full/a")]
    assert len(frames) == 14 and np.isfinite(maps[0]).sum() == 4546
    np.testing.assert_array_equal(*maps)


def test_every_method_agrees_with_scipy_on_the_human_brain(measured_scans):
    z, offsets = human_spectra()
    for method in FIT_METHODS:
        fit = fit_spectra(z, offsets, method=method, mask=measured.human_mask())
        found = [fit[f"{pool}_amplitude"].nanmedian() for pool in ("amide", "noe", "mt")]
        assert found == pytest.approx([0.0341, 0.1405, 0.158], rel=0.1)


def test_robust_shows_the_measured_stroke_more_clearly(measured_scans):
    images, offsets = measured.stroke_rat()
    contrast, spread = [], []
    for method in ("voxelwise", "robust"):
        amide = fit_spectra(images[..., 2], offsets, method=method)["amide_amplitude"]
        lesion, healthy = amide[measured.STROKE], amide[measured.STROKE_MIRROR]
        contrast.append(healthy.mean() - lesion.mean())
        spread.append(healthy.std())
    assert contrast[1] > 0.9 * contrast[0] > 0 and spread[1] < 0.8 * spread[0]


def test_the_phantom_from_its_dicom_and_sequence_files(measured_scans, run):
    folder, sequences = measured_scans / "siemens_phantom", measured_scans / "pulseq"
    aptw = (folder / "aptw.zip", "--offsets", next(sequences.glob("APTw*")))
    wasabi = (folder / "wasabi.zip", "--offsets", next(sequences.glob("WASABI*")))
    assert "127.729 MHz, and its offsets in Hz fit" in run("wasabi", *wasabi, "--out=fields")
    run("convert", *aptw, "--out=aptw")
    images, shift = load("aptw/cest.nii.gz").astype(float), load("fields/b0_shift.nii.gz")
    bright = (images[..., 0] > 1000) & (np.arange(2) == 0)
    assert np.median(load("fields/b1_map.nii.gz")[bright]) == pytest.approx(1.02, abs=0.015)
    assert np.percentile(shift[bright], [5, 50, 95]) == pytest.approx(
        [-0.08, -0.03, 0.03], abs=0.01
    )

    # No voxel is on a side lobe. The file was played in Hz, so shifts are 3.6% over the listed.
    assert np.abs(shift[images[..., 0] > 1000]).max() < 0.3 * 127.729 / 123.259

    run("fit", *aptw, "--b0-map=fields/b0_shift.nii.gz", "--pools=four_pool_3t", "--out=maps")
    offsets, z = np.linspace(-4, 4, 33), images[bright][::20]
    expected = [
        np.subtract(*CubicSpline(offsets, row[1:] / row[0], bc_type="natural")([s - 3.5, s + 3.5]))
        for row, s in zip(z, shift[bright][::20], strict=True)
    ]
    np.testing.assert_allclose(
        load("maps/mtr_asym_3.5ppm.nii.gz")[bright][::20], expected, atol=1e-3
    )

    assert "oscillates near water" in run(
        "fit", "aptw/cest.nii.gz", "--pools=four_pool_3t", "--out=dip"
    )
    liquid = images[..., 1] > 0.85 * images[..., 0]
    flagged = load("dip/status.nii.gz") == Status.RINGING_DIP
    assert flagged[bright & liquid].mean() > 0.98 and flagged[bright & ~liquid].mean() < 0.5
    assert (np.abs(load("dip/b0_shift.nii.gz") - shift)[bright] > 0.1).mean() < 0.02


def test_the_mouse_from_its_bruker_folder(measured_scans, run):
    scan = measured_scans / "bruker_mouse/4"
    run("convert", scan, "--repeats", 2, "--out=second")
    stored = np.fromfile(scan / "pdata/1/2dseq", "<i2").reshape(64, 64, 1, 44, 4, order="F")
    np.testing.assert_allclose(load("second/cest.nii.gz"), stored[..., 1] * 0.0092302963, rtol=1e-6)
    run("fit", scan, "--repeats", "average", "--out=average")
    run("fit", scan, "--repeats", "each", "--out=each")
    (average,), each = (read_rows(Path(out, "quality.csv")) for out in ("average", "each"))
    assert len(each) == 4 and all(float(r["noise"]) > 1.3 * float(average["noise"]) for r in each)


def test_each_time_point_of_the_stroke(measured_scans, run):
    folder = measured_scans / "stroke_rat"
    hz = ("--offsets", folder / "offsets_hz.txt", "--offset-unit=hz", "--frequency-mhz=300")
    run("fit", folder / "sample_input.mat", *hz, "--repeats=each", "--out=maps")
    amide = [load(f"maps/sample_input_repeat_{n}/amide_amplitude.nii.gz") for n in (1, 3, 4)]
    before, *after = (m[measured.STROKE].mean() / m[measured.STROKE_MIRROR].mean() for m in amide)
    assert before > 0.9 and max(after) < 0.85
