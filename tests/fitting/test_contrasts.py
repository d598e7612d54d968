from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.optimize import curve_fit

import cestlearn
from cestlearn import InputError, Parameter
from cestlearn.physics.presets import PRESETS
from references.scans import (
    FRAME_OFFSETS,
    OFFSETS,
    TYPICAL,
    load,
    random_parameters,
    random_spectra,
    raw_images,
    read_rows,
    save,
    save_offsets,
)
from references.scipy_fit import lorentzians


def scipy_difference(spectrum):
    used = (np.abs(OFFSETS) <= 2) | ((np.abs(OFFSETS) >= 6.25) & (np.abs(OFFSETS) <= 10))
    water, _ = curve_fit(
        lambda w, *p: lorentzians(np.array(p), w), OFFSETS[used], spectrum[used], [1, 0.8, 1, 0.1]
    )
    return lorentzians(water, OFFSETS) - spectrum


@pytest.mark.parametrize("method", ["voxelwise", "kale", "kale_groupwise"])
def test_the_lorentzian_difference_matches_scipy(method):
    z = random_spectra((60,), noise=0.002)
    difference = cestlearn.lorentzian_difference(z, OFFSETS, method)
    if method == "kale_groupwise":
        clusters = difference.reference.clusters.numpy()
        z = np.array([z[clusters == number].mean(axis=0) for number in clusters])
    expected = np.array([scipy_difference(spectrum) for spectrum in z])
    np.testing.assert_allclose(difference.spectra, expected, atol=1e-4)
    np.testing.assert_allclose(difference.at(3.5), expected[:, OFFSETS == 3.5][:, 0], atol=1e-4)


def test_groupwise_clusters_see_the_offsets_that_the_water_fit_leaves_out():
    z = np.tile(lorentzians(TYPICAL, OFFSETS), (60, 1))
    z[:10, OFFSETS == 3.5] -= 0.05
    amide = cestlearn.lorentzian_difference(z, OFFSETS, "kale_groupwise").at(3.5)
    assert amide[0] - amide[-1] == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize("at_ppm", [3.5, 2.1])
def test_asymmetry_is_interpolated_from_offsets_in_any_order(at_ppm):
    order = [*np.random.default_rng(0).permutation(len(OFFSETS)), 3, 40]
    found = cestlearn.mtr_asymmetry(random_spectra((5,))[:, order], OFFSETS[order], at_ppm)
    exact = lorentzians(random_parameters((5,)), np.array([-at_ppm, at_ppm]))
    np.testing.assert_allclose(found, exact[:, 0] - exact[:, 1], atol=5e-4)


@pytest.mark.parametrize("relative", [False, True])
def test_mtr_rex_and_arex_follow_their_definitions(relative):
    water, amide, *others = PRESETS["five_pool_7t"].pools
    table = replace(
        PRESETS["five_pool_7t"], pools=(water, replace(amide, relative_to_water=relative), *others)
    )
    parameters = TYPICAL.copy()
    parameters[3::3] += 0.2
    fit = cestlearn.fit_spectra(np.tile(lorentzians(parameters, OFFSETS), (3, 1)), OFFSETS, table)
    labelled = lorentzians(parameters, np.array([3.7]))[0]
    expected = 1 / labelled - 1 / (labelled + 0.04)
    np.testing.assert_allclose(cestlearn.mtr_rex(fit, "amide"), expected, rtol=1e-3)
    arex = cestlearn.arex(fit, "amide", [2, 0, np.nan])
    np.testing.assert_allclose(arex, [expected / 2, np.nan, np.nan], rtol=1e-3)


def test_mtr_rex_has_no_value_on_the_water_line():
    water, amide, noe, mt, amine = PRESETS["five_pool_7t"].pools
    pools = (water, amide, noe, replace(mt, center=Parameter.fixed(0)), amine)
    table = replace(PRESETS["five_pool_7t"], pools=pools)
    fit = cestlearn.fit_spectra(lorentzians(TYPICAL, OFFSETS), OFFSETS, table)
    assert cestlearn.mtr_rex(fit, "mt").isnan() and cestlearn.mtr_rex(fit, "noe") > 0


def test_what_the_offsets_do_not_allow_is_refused():
    z, near = random_spectra((2,)), np.abs(OFFSETS) < 6
    with pytest.raises(InputError, match=r"from 6\.25 to 10"):
        cestlearn.lorentzian_difference(z[:, near], OFFSETS[near])
    with pytest.raises(InputError, match="at 15 ppm is unknown"):
        cestlearn.mtr_asymmetry(z, OFFSETS, 15)
    with pytest.raises(InputError, match="one number"):
        cestlearn.mtr_asymmetry(z, OFFSETS[None], [2, 3.5])
    with pytest.raises(InputError, match="not normalised"):
        cestlearn.mtr_asymmetry(100 * z, OFFSETS)
    fit = cestlearn.fit_spectra(z, OFFSETS)
    with pytest.raises(InputError, match="in seconds"):
        cestlearn.arex(fit, "amide", 1500)
    with pytest.raises(InputError, match="Did you mean 'amide'"):
        cestlearn.mtr_rex(fit, "amid")


@pytest.mark.usefixtures("without_figures")
class TestFitCommand:
    @pytest.fixture
    def fit(self):
        return ["fit", save("z.nii", raw_images()), "--offsets", save_offsets("w.txt")]

    def test_contrasts_at_chosen_offsets(self, run, fit):
        run(*fit, "--no-b0-correction", "--contrast-ppm", 2, -3.3, "--ld-spectra", "--out=maps")
        z = raw_images()[..., 1:] / raw_images()[..., :1]
        spectra = load("maps/ld_spectra.nii.gz")
        np.testing.assert_array_equal(np.loadtxt("maps/ld_offsets.txt"), OFFSETS)
        np.testing.assert_allclose(spectra, np.apply_along_axis(scipy_difference, 3, z), atol=1e-4)
        at_noe = spectra[..., OFFSETS == -3.3][..., 0]
        np.testing.assert_allclose(load("maps/ld_-3.3ppm.nii.gz"), at_noe, atol=1e-6)
        asymmetry = (z[..., OFFSETS == -2] - z[..., OFFSETS == 2])[..., 0]
        np.testing.assert_allclose(load("maps/mtr_asym_2ppm.nii.gz"), asymmetry, atol=1e-6)
        assert not list(Path("maps").glob("*arex*"))

    @pytest.mark.parametrize("t1", [1.6, 1600])
    def test_t1_in_seconds_or_milliseconds(self, run, fit, t1):
        run(*fit, "--t1-map", save("t1.nii", np.full((6, 5, 2), t1)), "--out=maps")
        expected = load("maps/noe_mtr_rex.nii.gz") / 1.6
        np.testing.assert_allclose(load("maps/noe_arex.nii.gz"), expected, 1e-5, equal_nan=False)

    def test_a_default_contrast_may_be_missing_but_a_chosen_one_may_not(self, run, refusal):
        frames = (FRAME_OFFSETS >= -6) | (FRAME_OFFSETS <= -12)
        fit = ["fit", save("z.nii", raw_images()[..., frames])]
        fit += ["--offsets", save_offsets("w.txt", FRAME_OFFSETS[frames])]
        run(*fit, "--out=maps")
        assert Path("maps/mtr_asym_3.5ppm.nii.gz").exists() and not list(Path("maps").glob("ld_*"))
        assert "6.25 to 10" in refusal(*fit, "--ld-spectra", "--out=a")
        assert "--contrast-ppm 1050" in refusal(*fit, "--contrast-ppm=1050", "--out=b")

    def test_excluded_frames_reach_no_map(self, run, refusal, fit):
        pools = {
            "water": {"amplitude": {"start": 0.8, "min": 0, "max": 1}, "width": 1.2, "center": 0}
        }
        table = {"baseline": 0.85, "exclude_ppm": [[1.2, 1.3]], "pools": pools}
        Path("pools.yaml").write_text(yaml.safe_dump(table))
        fit += ["--pools=pools.yaml", "--no-b0-correction", "--no-frame-check"]
        run(*fit, "--out=clean")
        save("z.nii", raw_images() * np.where(FRAME_OFFSETS == 1.25, 0.5, 1))
        run(*fit, "--out=spoilt")
        clean, spoilt = (load(f"{folder}/ld_3.5ppm.nii.gz") for folder in ("clean", "spoilt"))
        np.testing.assert_allclose(spoilt, clean, atol=1e-6, equal_nan=False)
        assert "exclude_ppm" in refusal(*fit, "--resample-ppm=0.1", "--out=resampled")

    def test_maps_that_miss_the_mask_draw_a_caution(self, run, fit):
        t1 = np.zeros((6, 5, 2))
        t1[:2] = 1.5
        maps = ["--t1-map", save("t1.nii", t1), "--labels", save("labels.nii", 0 * t1)]
        printed = run(*fit, *maps, "--pools=five_pool_kale", "--out=maps")
        assert "no value in 67%" in printed and "No label lies inside" in printed
        assert Path("maps/noe_arex.nii.gz").exists() and not Path("maps/mt_arex.nii.gz").exists()

    def test_region_tables(self, run, fit):
        labels = np.arange(60).reshape(6, 5, 2) % 3
        run(*fit, "--labels", save("labels.nii", labels), "--out=maps")
        rows = read_rows(Path("maps/regions.csv"))
        assert {row["region"] for row in rows} == {"all", "label_1", "label_2"}
        for row in (row for row in rows if row["region"] == "label_2"):
            values = load(f"maps/{row['map']}.nii.gz")[labels == 2].astype(float)
            mean, sd = values.mean(), values.std(ddof=1)
            found = [float(row[key]) for key in ("n_voxels", "mean", "sd", "median", "cov")]
            expected = [20, mean, sd, np.median(values), sd / abs(mean)]
            assert found == pytest.approx(expected, rel=1e-4)

    def test_clusters_are_written_as_a_map(self, run, fit):
        mask = np.arange(60).reshape(6, 5, 2) > 4
        fit += ["--mask", save("mask.nii", mask), "--method=kale_groupwise"]
        assert "flattens small lesions" in run(*fit, "--k=4", "--r-n=0.1", "--out=maps")
        clusters, amide = load("maps/clusters.nii.gz"), load("maps/amide_amplitude.nii.gz")
        assert np.isnan(clusters[~mask]).all() and set(clusters[mask]) == {1, 2, 3, 4}
        assert len(set(zip(clusters[mask], amide[mask], strict=True))) == 4

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ("--method=robust --pca=5", "measures the noise"),
            ("--r-s=50", "such as --method kale"),
            ("--method=kale --k=1", "--k is 1"),
            ("--wassr=z.nii", "and their offsets"),
            ("--wassr=z.nii --wassr-offsets=w.txt --b0-map=z.nii", "Give one of them"),
            ("--t1-map=t1.nii", "not a plausible T1"),
        ],
    )
    def test_mistakes_are_named(self, refusal, fit, options, message):
        save("t1.nii", np.full((6, 5, 2), 25))
        assert message in refusal(*fit, *options.split(), "--out=maps")
