from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.optimize import curve_fit

from cestlearn import fit_spectra
from references import separated_pools as separated
from references.scans import OFFSETS, TYPICAL, load, save, save_offsets
from references.scipy_fit import lorentzians


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_they_match_scipys_covariance(backend):
    z, _ = separated.spectra(3, noise=0.002)
    fit = fit_spectra(z, separated.OFFSETS, separated.TABLE, backend=backend)
    for voxel, spectrum in enumerate(z):
        start = fit.parameters[voxel].numpy()
        _, covariance = curve_fit(
            lambda w, *p: lorentzians(np.array(p), w), separated.OFFSETS, spectrum, start
        )
        ours = [errors[voxel] for errors in fit.standard_errors.values()]
        np.testing.assert_allclose(ours, np.sqrt(np.diag(covariance)), rtol=0.01)


def test_95_per_cent_intervals_cover_the_truth():
    z, truth = separated.spectra(3000, noise=0.002)
    fit = fit_spectra(z, separated.OFFSETS, separated.TABLE)
    for name in fit:
        assert 0.93 < separated.coverage(fit[name], fit.standard_errors[name], truth[name]) < 0.97


def test_they_allow_for_b0_correction_and_pca(run, without_figures):
    shift = np.diff(separated.OFFSETS)[0] / 2  # Where interpolation smooths most.
    z, truth = separated.spectra(3000, noise=0.003, shift_ppm=shift)
    cell = {
        name: {"start": p.start, "min": p.lower, "max": p.upper}
        for name, p in separated.TABLE.parameters.items()
    }
    pools = {
        pool.name: {key: cell[f"{pool.name}_{key}"] for key in ("amplitude", "width", "center")}
        for pool in separated.TABLE.pools
    }
    Path("pools.yaml").write_text(yaml.safe_dump({"baseline": cell["baseline"], "pools": pools}))
    files = [save("z.nii", z), "--offsets", save_offsets("w.txt", separated.OFFSETS)]
    files += ["--b0-map", save("b0.nii", np.full(len(z), shift)), "--pools=pools.yaml"]

    def amide(*options):
        run("fit", *files, *options, "--out=maps", "--overwrite")
        return load("maps/amide_amplitude.nii.gz"), load("maps/amide_amplitude_se.nii.gz")

    values, errors = amide()
    assert 0.93 < separated.coverage(values, errors, truth["amide_amplitude"]) < 0.97
    assert 0.95 < np.median(amide("--pca=6")[1] / errors) < 1.15


def test_they_allow_for_the_weights_that_resampling_gives(run, without_figures):
    z = lorentzians(TYPICAL, OFFSETS) + np.random.default_rng(0).normal(0, 0.001, (2000, 54))
    files = [save("z.nii", z), "--offsets", save_offsets("w.txt", OFFSETS)]
    run("fit", *files, "--no-b0-correction", "--resample-ppm=0.1", "--out=maps")
    for name in ("baseline", "amide_amplitude", "noe_amplitude", "mt_amplitude"):
        ratio = np.median(load(f"maps/{name}_se.nii.gz")) / load(f"maps/{name}.nii.gz").std()
        assert 0.9 < ratio < 1.3


def test_a_vanished_pool_is_undetermined_and_a_failed_voxel_has_none():
    parameters = TYPICAL.copy()
    parameters[4] = -0.04
    z = np.stack([lorentzians(parameters, OFFSETS), np.full(len(OFFSETS), np.nan)])
    fit = fit_spectra(z, OFFSETS, "five_pool_kale")
    assert fit["amide_amplitude"][0] == 0 and "baseline" not in fit.standard_errors
    assert fit.standard_errors["amide_center"][0] == pytest.approx(1 / np.sqrt(12))
    assert all(errors[1].isnan() for errors in fit.standard_errors.values())


def test_a_fit_judged_against_other_spectra_takes_their_noise():
    z, _ = separated.spectra(6, noise=0.002)
    fit = fit_spectra(z.reshape(2, 3, -1), separated.OFFSETS, separated.TABLE)
    doubled = fit.against(2 * fit.spectra - fit.fitted, fit.offsets_ppm)
    np.testing.assert_allclose(doubled.residual, 2 * fit.residual, rtol=1e-3)
    for name, errors in fit.standard_errors.items():
        np.testing.assert_allclose(doubled.standard_errors[name], 2 * errors, rtol=0.01)
