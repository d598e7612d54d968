"""The pipeline on a GPU, and on a mock of one, gives the maps of the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch

from cestlearn import fit_spectra
from cestlearn.core import devices
from cestlearn.pipeline import conventional, predict
from references.mock_device import DEVICE, mock_device
from references.scans import (
    FRAME_OFFSETS,
    OFFSETS,
    load,
    random_spectra,
    raw_images,
    read_rows,
    save,
    save_offsets,
    write_rows,
)
from references.scipy_fit import lorentzians

pytestmark = pytest.mark.usefixtures("without_figures", "small_samples")


@pytest.fixture(params=["mock", pytest.param("cuda", marks=pytest.mark.cuda)])
def run_on_device(request, run, monkeypatch):
    if request.param == "cuda":
        return run

    def run_on_mock(*arguments):
        with monkeypatch.context() as patch, mock_device() as operations:
            for module in (conventional, predict):
                patch.setattr(module, "available_device", lambda _: DEVICE)
            run(*arguments)
        assert operations.n_operations

    return run_on_mock


@pytest.fixture
def table(cohort):
    """One subject, with two B1 levels and its B1 and T1 maps."""
    rows = [
        {key: cohort / value if "/" in value else value for key, value in row.items()}
        for row in read_rows(cohort / "subjects.csv")[:2]
    ]
    return write_rows(Path("subject.csv"), rows)


def assert_same_maps(folder, other):
    paths = sorted(path.relative_to(folder) for path in Path(folder).rglob("*.nii.gz"))
    assert len(paths) > 16
    for path in paths:
        expected, found = load(folder / path), load(other / path)
        # Rounding sends a few voxels to another of two equally good minima.
        assert np.isclose(found, expected, rtol=0.02, atol=1e-3, equal_nan=True).mean() > 0.98, path


def test_the_mock_refuses_what_cuda_refuses():
    with mock_device():
        there = torch.ones(3, device=DEVICE)
        assert (there * torch.tensor(2.0))[torch.tensor([0])].tolist() == [2]
        for mixed in (lambda: there + torch.ones(3), lambda: torch.ones(3)[there > 0], there.numpy):
            with pytest.raises(RuntimeError):
                mixed()


def test_corrections_fit_and_contrasts(run, run_on_device, table, monkeypatch):
    fit = ("fit", "--table", table, "--pca=11", "--resample-ppm=0.2", "--backend=torch")
    run(*fit, "--out=cpu")
    handed_over, fit_corrected = [], conventional.fit_corrected

    def spy(scan, corrected, *rest):
        handed_over.append(corrected.spectra.z.is_cpu)
        return fit_corrected(scan, corrected, *rest)

    monkeypatch.setattr(conventional, "fit_corrected", spy)
    run_on_device(*fit, "--device=cuda", "--out=device")
    assert handed_over == [False]
    assert_same_maps("cpu", "device")


@pytest.mark.parametrize("method", ["kale", "kale_groupwise", "ideal", "robust"])
def test_every_method_with_a_wassr_scan(run, run_on_device, method):
    near = np.linspace(-1, 1, 21)
    wassr = np.tile(lorentzians(np.array([1, 0.9, 0.4, 0.01]), near), (6, 5, 2, 1))
    fit = (
        *(
            "fit",
            save("scan.nii", raw_images()),
            "--offsets",
            save_offsets("ppm.txt", FRAME_OFFSETS),
        ),
        *("--wassr", save("wassr.nii", wassr), "--wassr-offsets", save_offsets("near.txt", near)),
        *(f"--method={method}", "--backend=torch"),
    )
    run(*fit, "--out=cpu")
    run_on_device(*fit, "--device=cuda", "--out=device")
    for name in ("amide_amplitude", "noe_amplitude", "b0_shift"):
        expected, found = (load(next(Path(f).rglob(f"{name}.nii.gz"))) for f in ("cpu", "device"))
        np.testing.assert_allclose(found, expected, atol=0.002)


@pytest.mark.parametrize("model", ["linear", "residual"])
def test_prediction(run, run_on_device, cohort, table, model, short_epochs):
    quick = ["trainer.max_epochs=1"] * (model != "linear")
    data = ("data=study", f"data.table={cohort}/subjects.csv", "split=none", "cache=null")
    run("train", *data, f"model={model}", *quick, "out=model")
    run("predict", "model", "--table", table, "--out=cpu")
    run_on_device("predict", "model", "--table", table, "--device=cuda", "--out=device")
    assert_same_maps("cpu", "device")


def test_the_host_waits_once_an_iteration_and_not_for_each_voxel():
    waits = []
    for copies in (1, 50):
        z = torch.tensor(random_spectra((20,), noise=0.005)).repeat(copies, 1)
        with mock_device() as operations:
            fit = fit_spectra(z.to(DEVICE), OFFSETS)
            assert fit.parameters.device == fit.standard_errors["mt_width"].device == DEVICE
        waits.append(operations.n_waits)
    assert 0 < waits[1] <= waits[0] < 300


def test_batches_follow_the_free_memory(monkeypatch):
    sizes = []
    for free in (0, 10**9, 4 * 10**9):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 10**10))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 7)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 7)
        sizes.append(devices.batch_size(torch.device("cuda"), 8192, bytes_per_voxel=10**4))
    assert sizes == [1, 25_000, 100_000]
