"""WASABI against Bloch rotations and SciPy, and dips that ring."""

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

from cestlearn import InputError, Status, estimate_b0
from cestlearn.preprocessing.wasabi import Pulse, fit_wasabi
from references.scans import OFFSETS, TYPICAL, load, random_spectra, raw_images, save, save_offsets
from references.scipy_fit import lorentzians
from references.wasabi import WASABI_PPM, rotated


@pytest.mark.parametrize("recovered", [0.05, 0.3, 0.6])
@pytest.mark.parametrize(
    ("pulse", "offsets"),
    [(Pulse(3.7, 0.005, 123.26), WASABI_PPM), (Pulse(3.7, 0.005, 298), np.linspace(-1.5, 1.5, 43))],
)
def test_fields_are_found_over_their_whole_range(pulse, offsets, recovered):
    generator = np.random.default_rng(0)
    shift, b1 = generator.uniform(-0.9, 0.9, 400), generator.uniform(0.5, 1.5, 400)
    z = rotated(shift, b1, pulse, offsets, recovered) + generator.normal(
        0, 0.01, (400, len(offsets))
    )
    fields = fit_wasabi(torch.tensor(700 * z), torch.tensor(offsets), pulse)
    np.testing.assert_allclose(fields.shift_ppm, shift, atol=0.04)
    np.testing.assert_allclose(fields.relative_b1, b1, atol=0.06)  # Noise, where B1 is low.


def test_the_fit_ends_where_scipy_does():
    pulse, generator = Pulse(3.7, 0.005, 123.26), np.random.default_rng(1)
    shift, b1 = generator.uniform(-0.5, 0.5, 10), generator.uniform(0.7, 1.3, 10)
    z = rotated(shift, b1, pulse, recovered=0.6) + generator.normal(0, 0.02, (10, 31))
    fields = fit_wasabi(torch.tensor(z), torch.tensor(WASABI_PPM), pulse)

    def misfit(p, data):
        return p[3] * rotated(p[:1], p[1:2], pulse, recovered=p[2])[0] - data

    theirs = [
        least_squares(misfit, [s, b, 0.6, 1], args=[d]).x[:2]
        for s, b, d in zip(shift, b1, z, strict=True)
    ]
    ours = np.column_stack([fields.shift_ppm, fields.relative_b1])
    np.testing.assert_allclose(ours, theirs, atol=5e-4)


def test_neighbours_keep_a_voxel_off_a_side_lobe():
    # B0 varies within each voxel, and the offsets are 4% off, so the model is a little wrong.
    pulse, shift = Pulse(3.7, 0.005, 123.26), np.linspace(-1, 1, 60)
    within = shift + np.linspace(-0.2, 0.2, 5)[:, None]
    z = rotated(within, np.ones_like(within), pulse, 1.04 * WASABI_PPM, recovered=0).mean(axis=0)
    series = (torch.tensor(z), torch.tensor(WASABI_PPM), pulse)
    assert np.abs(fit_wasabi(*series).shift_ppm.numpy() - shift).max() > 1
    in_a_row = torch.ones(60, 1, 1, dtype=torch.bool)
    np.testing.assert_allclose(fit_wasabi(*series, in_a_row).shift_ppm, shift, atol=0.06)


def test_another_kind_of_series_is_refused():
    noise = torch.rand(50, 31, generator=torch.Generator().manual_seed(0))
    with pytest.raises(InputError, match="fits only"):
        fit_wasabi(noise, torch.tensor(WASABI_PPM), Pulse(3.7, 0.005, 123))
    with pytest.raises(InputError, match="not a WASABI pulse"):
        fit_wasabi(noise, torch.tensor(WASABI_PPM), Pulse(3.7, 5, 123))


def test_the_command_and_the_option_correct_alike(run, refusal, without_figures):
    shift = np.linspace(-0.3, 0.3, 60).reshape(6, 5, 2)
    b1 = 1 + shift[::-1] / 2
    save("wasabi.nii", 900 * rotated(shift, b1, Pulse(3.7, 0.005, 123)))
    images = raw_images(noise=0)
    for index in np.ndindex(shift.shape):
        images[index][1:] = images[index][0] * lorentzians(TYPICAL, OFFSETS - shift[index])
    offsets = save_offsets("wasabi.txt", WASABI_PPM)
    assert "--wasabi-b1-ut, --wasabi-pulse-ms and --frequency-mhz" in refusal(
        "wasabi", "wasabi.nii", "--offsets", offsets, "--out", "fields"
    )
    pulse = ("--wasabi-b1-ut", 3.7, "--wasabi-pulse-ms", 5, "--frequency-mhz", 123)
    run("wasabi", "wasabi.nii", "--offsets", offsets, *pulse, "--out", "fields")
    np.testing.assert_allclose(load("fields/b0_shift.nii.gz"), shift, atol=1e-3)
    np.testing.assert_allclose(load("fields/b1_map.nii.gz"), b1, atol=1e-3)
    scan = ("fit", save("scan.nii", images), "--offsets", save_offsets("w.txt"))
    run(*scan, "--b0-map", "fields/b0_shift.nii.gz", "--out", "a")
    run(*scan, "--wasabi", "wasabi.nii", "--wasabi-offsets", offsets, *pulse, "--out", "b")
    np.testing.assert_allclose(load("b/b0_shift.nii.gz"), shift, atol=1e-3)
    np.testing.assert_allclose(load("b/b1_map.nii.gz"), b1, atol=1e-3)
    np.testing.assert_allclose(
        load("a/mtr_asym_3.5ppm.nii.gz"), load("b/mtr_asym_3.5ppm.nii.gz"), atol=1e-5
    )


def test_a_ringing_liquid_is_flagged_and_the_tissue_beside_it_is_not(run, without_figures):
    shift = np.linspace(-0.2, 0.2, 100)
    # One long, weak pulse with no dephasing: the offsets sample its oscillation at random.
    liquid = rotated(shift, 1 + shift, Pulse(3, 0.05, 298), OFFSETS, recovered=0.55)
    z = np.concatenate([liquid, random_spectra((100,), noise=0.01)]).reshape(2, 100, 1, -1)
    mask = save("mask.nii", np.ones((2, 100, 1)))
    run(
        "fit",
        save("z.nii", z),
        "--offsets",
        save_offsets("w.txt", OFFSETS),
        "--mask",
        mask,
        "--out=m",
    )
    status = load("m/status.nii.gz")
    assert (status[0] == Status.RINGING_DIP).mean() > 0.95 and (status[1] == Status.OK).all()
    assert estimate_b0(z, OFFSETS).isnan().numpy().tolist() == (status != 0).tolist()


def test_a_field_beyond_the_usual_range_is_right_or_missing():
    pulse = Pulse(3.7, 0.005, 123.26)
    shift, b1 = np.array([0, 0, 0, 1.5, 0]), np.array([1, 1, 1, 1.3, 1.9])
    fields = fit_wasabi(torch.tensor(rotated(shift, b1, pulse)), torch.tensor(WASABI_PPM), pulse)
    np.testing.assert_allclose(fields.relative_b1, [1, 1, 1, 1.3, np.nan], atol=0.01)


def test_a_strong_peak_beside_water_is_no_ringing():
    offsets = np.linspace(-4, 4, 81)
    pools = np.array([1, 0.95, 0.4, 0, 0.6, 0.3, 0.7])
    z = lorentzians(pools, offsets - np.linspace(-0.2, 0.2, 50)[:, None, None])
    assert estimate_b0(z, offsets).isfinite().all()
