import numpy as np
import pytest
import torch

import cestlearn
from cestlearn.core.scan import Grid, ParameterMaps, Spectra
from cestlearn.physics.presets import PRESETS
from cestlearn.pipeline.maps import Maps
from references.regions import Case
from references.scans import OFFSETS, TYPICAL

pytestmark = pytest.mark.filterwarnings("ignore::cestlearn.CestWarning")
TABLE = PRESETS["five_pool_7t"]


def amide_of(case, seed):
    """The region's estimate needs only the spectra, so the voxels' fits are spared."""
    scan, status = case.scan(seed), torch.zeros(600, dtype=torch.uint8)
    z = torch.tensor(scan["images"] / scan["m0"][..., None]).float().view(600, -1)
    maps = Maps(
        "scan",
        Grid(torch.ones(30, 20, 1, dtype=torch.bool)),
        ParameterMaps(TABLE.map_names, torch.tensor(TYPICAL).float().repeat(600, 1), status),
        TABLE,
        corrected=Spectra(z, torch.tensor(OFFSETS), status),
        labels=torch.tensor(scan["labels"]).flatten(),
    )
    return maps.region_results["label_1"].estimates["amide_amplitude"]


@pytest.mark.parametrize(
    "case",
    [Case(0), Case(0.02), Case(0.02, fluid_share=0.3), Case(0.02, smoothing=1), Case(0.02, (2, 2))],
    ids=str,
)
def test_estimates_have_no_bias_and_their_errors_match_their_spread(case):
    estimates = [amide_of(case, seed) for seed in range(20)]
    scores = np.array([(one.value - case.truth) / one.se for one in estimates])
    assert abs(scores.mean()) < 0.7
    assert 0.6 < scores.std() < 1.5
    if case.size == (30, 20):
        assert {one.detected for one in estimates} == {"yes" if case.amide else "no"}


@pytest.mark.parametrize("amide", [0, 0.02])
def test_the_whole_fit_quotes_the_truth_where_the_mean_of_the_map_is_too_high(amide):
    maps = cestlearn.fit_scan(cestlearn.load_scan(**Case(amide, b0_ppm=0.3).scan(0)))
    rows = maps.regions().query("region == 'all'").set_index("map")
    assert rows.loc["amide_amplitude", "mean"] > amide + 0.003
    assert rows.loc["amide_amplitude", "estimate"] == pytest.approx(amide, abs=0.002)
    assert np.isnan(rows.loc["amide_width", "estimate"]) == (amide == 0)
    if not amide:
        assert abs(rows.loc["amide_mtr_rex", "estimate"]) < rows.loc["amide_mtr_rex", "mean"] / 4
    asymmetry = rows.loc["mtr_asym_3.5ppm"]
    assert asymmetry["estimate"] == pytest.approx(asymmetry["mean"])
    assert asymmetry["estimate_se"] == pytest.approx(asymmetry["sd"] / 600**0.5, rel=0.2)

    spectrum = maps.region_spectra().query("region == 'all'")
    voxels = maps.corrected_spectra.reshape(600, -1)
    assert np.allclose(spectrum["mean"], np.nanmean(voxels, axis=0), atol=1e-5)
    assert np.allclose(spectrum["sd"], np.nanstd(voxels, axis=0, ddof=1), atol=1e-5)
    total = spectrum[["fit", *TABLE.pool_names]].sum(axis=1)
    assert np.allclose(total, rows.loc["baseline", "estimate"], atol=1e-5)


def test_pca_does_not_reach_the_estimates():
    scan = cestlearn.load_scan(**Case(0.02, (3, 3)).scan(0))
    plain, denoised = (cestlearn.fit_scan(scan, pca=rank).region_results for rank in (None, 1))
    expected = plain["label_1"].estimates["amide_amplitude"].value
    assert denoised["label_1"].estimates["amide_amplitude"].value == pytest.approx(
        expected, abs=1e-3
    )


def test_the_corners_that_b0_correction_cuts_do_not_reach_the_estimates():
    maps = cestlearn.fit_scan(cestlearn.load_scan(**Case(0, b0_ppm=0.3, noise=1e-5).scan(0)))
    assert np.nanmean(maps["amide_amplitude"]) > 0.001
    assert abs(maps.region_results["all"].estimates["amide_amplitude"].value) < 0.0003
