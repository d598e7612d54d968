from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline

from cestlearn import InputError
from cestlearn.core.scan import Spectra
from cestlearn.preprocessing.resampling import resample
from cestlearn.preprocessing.wassr import wassr_shift
from references.scans import OFFSETS, load, random_spectra

WASSR_PPM = np.linspace(-1, 1, 21)


def dips(shifts, width=0.4):
    return 900 - 800 / (1 + 4 * ((WASSR_PPM - np.array(shifts)[:, None]) / width) ** 2)


@pytest.mark.parametrize("width", [0.2, 0.5, 1.5])
def test_wassr_finds_the_centre_whatever_the_order_and_m0(width):
    shifts = np.linspace(-0.6, 0.6, 50)
    signal = dips(shifts, width) + np.random.default_rng(0).normal(0, 2, (50, 21))
    order = np.random.default_rng(1).permutation(22)
    signal, offsets = np.column_stack([signal, np.full(50, 900)]), np.append(WASSR_PPM, -300)
    found = wassr_shift(torch.tensor(signal[:, order]).float(), torch.tensor(offsets[order]))
    np.testing.assert_allclose(found, shifts, atol=0.015)


def test_wassr_gives_no_shift_without_a_dip_in_its_range():
    noise = np.random.default_rng(0).rayleigh(size=(1000, 21))
    beyond = dips(np.linspace(1, 1.8, 3000)) + np.random.default_rng(0).normal(0, 9, (3000, 21))
    others = np.vstack([beyond, dips([-1.3, np.nan]), np.ones(21), np.zeros(21)])
    offsets = torch.tensor(WASSR_PPM)
    assert wassr_shift(torch.tensor(others), offsets).isnan().all()
    assert wassr_shift(torch.tensor(noise), offsets).isnan().float().mean() > 0.95


def test_wassr_corrects_a_protocol_that_skips_the_water_line(run, refusal, without_figures):
    cohort = "--protocol=human_3t --n-healthy=1 --n-tumour=0 --shape 24 28 2 --out=study"
    run("simulate", *cohort.split())
    fit = ["fit", "--table=study/subjects.csv", "--pools=four_pool_3t"]
    run(*fit, "--out=maps")
    error = load("maps/healthy_1/b0_shift.nii.gz") - load("study/healthy_1/truth/b0_shift.nii.gz")
    assert np.nanmax(np.abs(error)) < 0.01

    np.savetxt(Path("study/healthy_1/wassr_offsets.txt"), WASSR_PPM[::-1])
    assert "direction of both offset lists" in refusal(*fit, "--out=reversed")


def spectra_at(offsets):
    z = torch.tensor(random_spectra((3,))[:, np.isin(OFFSETS, offsets)])
    return Spectra(z, torch.tensor(offsets), torch.zeros(3, dtype=torch.uint8))


def test_resampling_matches_scipy_and_keeps_the_far_offsets():
    before = spectra_at(OFFSETS)
    after = resample(before, 0.1)
    expected = [-100, -50, -20, -12, *np.arange(-90, 81) / 10, 12, 20, 50, 100]
    np.testing.assert_allclose(after.offsets_ppm, expected)
    spline = CubicSpline(OFFSETS, before.z, axis=1, bc_type="natural")
    np.testing.assert_allclose(after.z, spline(expected), atol=1e-9)


def test_resampling_does_not_invent_a_skipped_line():
    with pytest.raises(InputError, match=r"between -1\.1 and 1\.1"):
        resample(spectra_at(OFFSETS[np.abs(OFFSETS) > 1]), 0.1)
