"""Our own presets, on measured scans."""

import numpy as np
import pytest
import torch

import cestlearn
from cestlearn import fit_spectra
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.presets import PRESETS
from cestlearn.preprocessing.b0 import apply_shift, estimate_shift
from references import measured
from references.scans import load


def test_the_example_file_is_the_muscle_preset():
    assert load_pools(measured.ROOT / "examples/muscle_pools.yaml") == PRESETS["muscle"]


@pytest.mark.parametrize(
    ("preset", "low", "high", "pools"),
    [
        ("downfield_7t", -1.6, 8, ("amide", "amine", "mt")),
        ("downfield_7t", -2, 100, ("amide", "amine", "mt")),
        ("upfield_7t", -9, 1.2, ("noe", "mt")),
        ("upfield_7t", -100, 1.2, ("noe", "mt")),
    ],
)
def test_one_side_of_the_human_brain_gives_the_maps_of_both(
    measured_scans, preset, low, high, pools
):
    z, offsets = measured.human_spectra(every=20)
    kept = (offsets >= low) & (offsets <= high)
    whole, side = fit_spectra(z, offsets), fit_spectra(z[:, kept], offsets[kept], preset)
    for name in (f"{pool}_amplitude" for pool in pools):
        assert abs(side[name].median() / whole[name].median() - 1) < 0.12
        assert np.corrcoef(side[name], whole[name])[0, 1] > 0.85


@pytest.mark.parametrize("rat", [1, 4])
def test_muscle_needs_its_amide_and_its_voxels_agree_with_their_mean(measured_scans, rat):
    folder = measured_scans / "muscle_rats"
    z = load(folder / f"rat{rat}_z.nii.gz")[load(folder / f"rat{rat}_mask.nii.gz") > 0]
    offsets = np.loadtxt(folder / "offsets.txt")
    without_amide = cestlearn.pool_mapping("muscle")
    del without_amide["pools"]["amide"]
    mean, lacking = (fit_spectra(z.mean(axis=0), offsets, p) for p in ("muscle", without_amide))
    assert mean.residual < 0.9 * lacking.residual
    voxels = fit_spectra(z[::3], offsets, "muscle")
    for name in ("phosphocreatine_amplitude", "creatine_amplitude", "amide_amplitude"):
        assert abs(voxels[name].nanmedian() - mean[name]) < 0.004


def test_the_ratio_of_iopamidols_amides_follows_ph(measured_scans):
    tubes = np.load(measured_scans / "iopamidol/tubes.npz")
    chosen = (tubes["temperature_c"] == 37) & (tubes["concentration_mm"] > 20)
    signal = torch.tensor(tubes["signal"][chosen, tubes["b1_ut"].tolist().index(2)])
    z = signal[:, 5:] / signal[:, 1:5].mean(dim=1, keepdim=True)
    offsets = torch.tensor(tubes["offsets_ppm"][5:])
    fit = fit_spectra(apply_shift(z, offsets, estimate_shift(z, offsets)), offsets, "iopamidol")
    ratio = fit["amide_4p2_amplitude"] / fit["amide_5p5_amplitude"]
    assert np.corrcoef(ratio.log(), tubes["ph"][chosen])[0, 1] > 0.9
    assert fit.residual.median() < 0.007
