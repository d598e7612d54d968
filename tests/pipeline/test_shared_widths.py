"""The default pools of scans whose offsets stop short of MT's wings."""

from pathlib import Path

import numpy as np
import pytest
import torch

import cestlearn
from cestlearn.core.checks import spectrum_status
from cestlearn.core.errors import InputError
from cestlearn.core.scan import Spectra
from cestlearn.physics.presets import PRESETS
from cestlearn.pipeline.pool_choice import PoolChoice
from cestlearn.report.tables import joined_rows
from cestlearn.settings.scans import FitSettings
from cestlearn.simulation.subjects import simulate_subject
from references import measured, short_scans
from references.scans import TYPICAL
from references.scipy_fit import lorentzians
from references.short_scans import (
    OFFSETS,
    count_jumps,
    found_changes,
    simulated_rat,
    stroke_change,
    true_changes,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore::cestlearn.CestWarning"),
    pytest.mark.usefixtures("without_figures"),
]
PRESET = PRESETS["five_pool_7t"]


def fit(z, offsets=OFFSETS, frequency_mhz=300, **options):
    return cestlearn.fit_scan(z, offsets, frequency_mhz=frequency_mhz, **options)


def five_lorentzians(offsets=OFFSETS, parameters=TYPICAL):
    noise = np.random.default_rng(0).normal(0, 0.001, (15, 30, 1, len(offsets)))
    return lorentzians(parameters, offsets) + noise


@pytest.mark.parametrize("super_lorentzian", [True, False])
def test_each_lesion_of_a_simulated_rat_shows_in_its_own_map(super_lorentzian):
    maps = fit(simulated_rat(super_lorentzian))
    for pool in ("noe", "mt", "amide", "amine"):
        found = found_changes(maps[f"{pool}_amplitude"])
        assert found == pytest.approx(true_changes(pool, super_lorentzian), abs=0.25)
    assert count_jumps(maps["noe_amplitude"][short_scans.HEALTHY][..., 0]) == 0
    assert found_changes(maps["second_noe_amplitude"])["stroke"] < -0.2


def test_the_named_preset_stays_free_although_it_turns_a_loss_of_noe_into_a_gain():
    maps = fit(simulated_rat(), pools="five_pool_7t")
    assert maps.pools == PRESET
    assert found_changes(maps["noe_amplitude"])["noe_down"] > 0.5


def test_the_widths_are_the_scans_own_and_are_reported_and_stored():
    parameters = TYPICAL.copy()
    parameters[[0, 5, 8, 11]] = 1, 0.7, 2.5, 28
    maps = fit(five_lorentzians(parameters=parameters), b0_correction=False)
    assert len(maps.pools.pools) == 5 and "mt_width" not in maps.pools.free_names
    found = [np.median(maps[name]) for name in PRESET.parameters]
    assert found == pytest.approx(parameters, rel=0.04, abs=0.002)
    assert f"mt {np.median(maps['mt_width']):g}" in " ".join(maps.steps)
    assert cestlearn.load_maps(maps.save("maps")).pools == maps.pools


def test_the_widths_do_not_depend_on_how_the_image_is_stored():
    z = simulated_rat()
    assert fit(z).pools == fit(z[::-1].swapaxes(0, 1).copy()).pools


@pytest.mark.parametrize(
    ("far", "is_shared"), [([], True), ([-100, 100], True), ([20], True), ([20, 50], False)]
)
def test_only_offsets_on_a_wing_and_beyond_it_leave_the_widths_free(far, is_shared):
    offsets = np.sort(np.r_[OFFSETS, far])
    assert (fit(five_lorentzians(offsets), offsets).pools != PRESET) == is_shared


@pytest.mark.parametrize("mhz", [300, None])
def test_a_scan_within_5_ppm_gets_its_mt_from_a_baseline_of_1(mhz):
    offsets, parameters = OFFSETS[abs(OFFSETS) <= 5], np.r_[1, TYPICAL[1:]]
    mt = fit(five_lorentzians(offsets, parameters), offsets, mhz)["mt_amplitude"]
    assert np.percentile(mt, [5, 95]) == pytest.approx([0.15, 0.15], rel=0.1)


def test_a_short_3t_scan_gives_the_noe_and_mt_of_a_whole_one():
    generator = np.random.default_rng(0)
    scan, _ = simulate_subject(
        "a", generator, shape=(16, 20, 1), noise=0.003, protocol="deepcest_3t"
    )
    series = scan.series[0]
    frames, offsets = series.signal.numpy()[:, None, None], series.offsets_ppm.numpy()
    near = (abs(offsets) <= 8) | (offsets == -300)
    whole, short = fit(frames, offsets, 123.26), fit(frames[..., near], offsets[near], 123.26)
    assert whole.pools == PRESETS["four_pool_3t"]
    for name in ("noe_amplitude", "mt_amplitude"):
        assert np.nanmedian(short[name]) == pytest.approx(np.nanmedian(whole[name]), rel=0.12)


def test_a_phantom_without_mt_keeps_its_free_widths():
    parameters = TYPICAL.copy()
    parameters[[0, 10]] = 1, 0
    assert fit(five_lorentzians(parameters=parameters)).pools == PRESET


def test_an_unknown_field_keeps_the_preset_unless_mt_takes_over():
    assert fit(five_lorentzians(), frequency_mhz=None).pools == PRESET
    assert fit(simulated_rat(), frequency_mhz=None).pools == fit(simulated_rat()).pools != PRESET


def brain(offsets, seed=0, noise=0.015, shape=(24, 25), **changes):
    """Z-spectra with a slope of B0. `changes` are lines as amplitude, width and centre."""
    lines = {
        "water": (0.75, 1.4, 0),
        "amide": (0.05, 1, 3.5),
        "noe": (0.1, 3, -3.5),
        "mt": (0.1, 25, -2),
        "amine": (0.02, 1.5, 2),
    } | changes
    ppm = offsets - np.linspace(-0.2, 0.2, shape[0])[:, None, None, None]
    z = 1 - sum(a / (1 + 4 * ((ppm - at) / width) ** 2) for a, width, at in lines.values())
    return z + np.random.default_rng(seed).normal(0, noise, (*shape, 1, len(offsets)))


def estimates(maps):
    return maps.region_results["all"].estimates


@pytest.mark.parametrize("amide", [0, 0.02])
def test_noisy_scans_give_a_weak_amide_without_bias_and_invent_no_peak(amide):
    misses, scores = [], []
    for offsets in (np.linspace(-6, 6, 25), np.linspace(-10, 10, 41), np.linspace(-5, 5, 41)):
        for seed in range(2):
            maps = fit(brain(offsets, seed, amide=(amide, 1, 3.5)), offsets)
            assert maps.pools.pool_names == PRESET.pool_names
            assert ("amide_width" in maps.pools.free_names) == (amide == 0)
            found = estimates(maps)["amide_amplitude"]
            assert found.detected == ("yes" if amide else "no")
            misses.append(found.value - amide)
            scores.append(misses[-1] / found.se)
    # Noise alone gives each estimate an error of about 0.001.
    assert np.sqrt(np.mean(np.square(misses))) < 0.002 and np.abs(scores).max() < 3
    assert abs(np.mean(misses)) < 0.001


def test_coarse_offsets_do_not_bias_the_widths_through_b0_correction():
    offsets = np.linspace(-6, 6, 25)
    found = estimates(fit(brain(offsets, noise=0.001, amide=(0.02, 1, 3.5)), offsets))
    values = [found[f"{pool}_amplitude"].value for pool in ("amide", "noe", "mt")]
    assert values == pytest.approx([0.02, 0.1, 0.1], rel=0.03)


def test_the_error_of_noe_and_mt_includes_that_of_the_measured_widths():
    offsets = np.linspace(-5, 5, 41)
    found = [estimates(fit(brain(offsets, seed, 0.005, (8, 8)), offsets)) for seed in range(12)]
    for name in ("noe_amplitude", "mt_amplitude"):
        scores = [(one[name].value - 0.1) / one[name].se for one in found]
        assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.6


def test_real_small_peaks_are_found_in_a_noisy_scan():
    z = brain(OFFSETS, second_noe=(0.02, 1, -1.6), guanidine=(0.015, 0.4, 2))
    assert {"second_noe", "guanidine"} <= set(fit(z).pools.pool_names)


def test_each_time_point_gets_the_maps_that_it_would_get_alone():
    offsets, small = np.linspace(-6, 6, 49), {"noise": 0.003, "shape": (8, 8)}
    images = [
        brain(offsets, **small, mt=(0, 25, 0), noe=(0, 3, 0)),  # A phantom.
        brain(offsets, **small, amide=(0.05, 2, 3.5), noe=(0.05, 4, -3.5)),
        brain(offsets, **small, second_noe=(0.03, 1, -1.6)),
    ]
    together = fit(np.stack(images, axis=-1), offsets, repeats="each")
    stored = cestlearn.load_maps(together.save("maps"))
    assert "different pools" in Path("maps/report.html").read_text()
    for time, z in enumerate(images):
        alone = fit(z, offsets)
        assert stored.time_points[time].pools == alone.pools
        for name in ("noe_amplitude", "mt_amplitude"):
            np.testing.assert_array_equal(stored[name][..., time], alone[name])
    second_noe = np.median(together["second_noe_amplitude"], axis=(0, 1, 2))
    assert second_noe == pytest.approx([np.nan, np.nan, 0.03], abs=0.005, nan_ok=True)


def test_medians_of_scans_with_other_pools_stay_in_their_columns():
    tables = [[["subject", "b0"], ["a", "1"]], [["subject", "peak", "b0"], ["b", "2", "3"]]]
    assert joined_rows(tables) == [["subject", "b0", "peak"], ["a", "1", "n/a"], ["b", "3", "2"]]


@pytest.mark.parametrize(
    ("far", "pools", "remedy"),
    [([], "five_pool_7t", "Use `pools='auto'`"), ([20, 50], "auto", "Fix")],
)
def test_a_narrow_mt_line_suggests_auto_only_where_that_would_help(far, pools, remedy):
    offsets = np.sort(np.r_[OFFSETS, far])
    maps = fit(brain(offsets, 0, 0.001, (8, 8), mt=(0.1, 14, -2)), offsets, pools=pools)
    (text,) = [one.text for one in maps.cautions if "MT is under" in one.text]
    assert f"NOE. {remedy}" in text


def choose(*images, frequency_mhz):
    choice = PoolChoice(FitSettings())
    for z in images:
        scan = cestlearn.load_scan(simulated_rat(), OFFSETS, frequency_mhz=frequency_mhz)
        rows = torch.tensor(z).float().flatten(0, 2)
        choice.choose(scan, [Spectra(rows, torch.tensor(OFFSETS), spectrum_status(rows))])
    return choice.table


def test_the_first_usable_scan_sets_the_widths_of_all_training_targets():
    first, second = five_lorentzians(), simulated_rat()
    expected = choose(first, frequency_mhz=300)
    assert choose(np.nan * first, first, second, frequency_mhz=300) == expected
    assert PRESET != expected != choose(second, frequency_mhz=300)


def test_a_later_training_scan_that_free_widths_would_fail_is_refused():
    assert choose(five_lorentzians(), five_lorentzians(), frequency_mhz=None) == PRESET
    with pytest.raises(InputError, match=r"MT cannot be told.*`frequency_mhz`"):
        choose(five_lorentzians(), simulated_rat(), frequency_mhz=None)


@pytest.mark.parametrize("time", range(4))
def test_the_measured_stroke(measured_scans, time):
    images, offsets = measured.stroke_rat()
    maps = fit(images[:, :, None, :, time], offsets)
    noe, amide, difference = (
        maps[name][..., 0] for name in ("noe_amplitude", "amide_amplitude", "ld_-3.5ppm")
    )
    assert stroke_change(noe) == pytest.approx(stroke_change(difference), abs=0.25)
    # A few voxels at the base of the brain stand out in the Lorentzian difference too.
    assert count_jumps(noe) <= count_jumps(difference) + 2
    assert stroke_change(amide) < -0.2 if time else abs(stroke_change(amide)) < 0.1
    if time:
        assert stroke_change(maps["second_noe_amplitude"][..., 0]) < -0.3
        assert stroke_change(maps["guanidine_amplitude"][..., 0]) > 0.5


def test_the_human_brain_cut_to_12_ppm_gives_the_noe_of_its_whole_spectrum(measured_scans):
    z, offsets = measured.human_spectra(every=8)
    whole, near = cestlearn.fit_spectra(z, offsets)["noe_amplitude"].numpy(), abs(offsets) <= 12
    maps = fit(z[:, None, None, near], offsets[near], b0_correction=False)
    noe = maps["noe_amplitude"].ravel()
    assert np.corrcoef(noe, whole)[0, 1] > 0.9
    assert np.median(noe) == pytest.approx(np.median(whole), rel=0.05)
