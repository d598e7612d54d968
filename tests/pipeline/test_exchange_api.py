from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

from cestlearn import CestWarning, InputError, Status
from cestlearn.fitting import exchange_search
from cestlearn.physics.saturation import Saturation
from cestlearn.pipeline.exchange_api import fit_bloch_mcconnell
from references import exchange, exchange_scans
from references.exchange import AMIDE, GUANIDINE, MT

pytestmark = pytest.mark.filterwarnings("ignore:The data do not determine")

OFFSETS = np.r_[-40, -15, np.arange(-5, 5.1, 0.5), -0.25, 0.25, 3.25, 3.75, 15, 40]
LEVELS = [0.5, 1, 2, 4]
KNOWN = {"b1_ut": LEVELS, "t1_s": exchange.T1_S, "frequency_mhz": 300, "saturation_s": 2}


def spectra(pools, levels=LEVELS, offsets=OFFSETS, **tissue):
    tissue = exchange.parameters(pools, 300, **tissue)
    return exchange.matrix_spectra(tissue, offsets, levels, Saturation(2), 300)


def noisy(z, count, noise=0.003):
    rng = np.random.default_rng(0)
    signal = z + rng.normal(0, noise, (count, *z.shape))
    return signal / rng.normal(1, noise, (count, len(z), 1))


def assert_recovered(fit, pools):
    truth = exchange.truth(pools)
    assert {name: float(fit[name]) for name in truth} == pytest.approx(truth, rel=0.02)


@pytest.mark.parametrize(
    ("pools", "t2_s"),
    [(AMIDE | GUANIDINE | MT, 0.06), ({"hydroxyl": (0.005, 6000, 0.05, 1.2)}, 0.2), (AMIDE, 1.2)],
    ids=["brain", "fast", "ringing"],
)
def test_continuous_wave_gives_back_bmctools_values(pools, t2_s):
    z = spectra(pools, t2_s=t2_s)
    fit = fit_bloch_mcconnell(z, OFFSETS, exchange.pool_file(pools), **KNOWN)
    assert_recovered(fit, pools)
    assert np.stack(fit.fitted) == pytest.approx(z, abs=1e-3)


def test_shaped_pulses_of_a_pulseq_file_give_back_bmctools_values():
    timing = {"n_pulses": 30, "pulse_s": 0.02, "gap_s": 0.02, "gaussian": True, "recovery_s": 20}
    path = exchange.write_sequence(Path("a.seq"), [-1.03, 3.47], [2], 128, **timing)
    times = (np.arange(100) + 0.5) / 100
    envelope = tuple(np.exp(-(((times - 0.5) / 0.18) ** 2) / 2).round(9))
    played = Saturation(0.02, 30, 0.02013, envelope, slip_s=0, delay_s=0.00503)
    offsets, peaks = OFFSETS[np.abs(OFFSETS) < 6], [1.5, 3, 6]
    z = exchange.matrix_spectra(exchange.parameters(AMIDE, 128), offsets, peaks, played, 128)
    known = {"b1_ut": np.mean(envelope) * np.array(peaks), "t1_s": 1.4, "frequency_mhz": 128}
    with pytest.raises(InputError, match="b1_is"):
        fit_bloch_mcconnell(z, offsets, exchange.pool_file(AMIDE), sequence=path, **known)
    pools = exchange.pool_file(AMIDE, saturation={"b1_is": "mean"})
    assert_recovered(fit_bloch_mcconnell(z, offsets, pools, sequence=path, **known), AMIDE)


def test_an_amplitude_is_the_pools_effect_at_the_nominal_b1():
    z = spectra(AMIDE | MT, 1.2 * np.array(LEVELS), OFFSETS - 0.6)
    fields = {"relative_b1": 1.2, "b0_ppm": 0.55}
    fit = fit_bloch_mcconnell(z, OFFSETS, exchange.pool_file(AMIDE | MT), **KNOWN, **fields)
    assert_recovered(fit, AMIDE | MT)
    effect = spectra(MT, [2], [3.5]) - spectra(AMIDE | MT, [2], [3.5])
    assert float(fit["amide_amplitude"]) == pytest.approx(effect.item(), rel=0.01)
    assert float(fit.b0_ppm) == pytest.approx(0.6, abs=0.005)


def test_scipy_finds_no_better_minimum():
    pools = exchange.pool_file(GUANIDINE, z_floor=0)
    z = noisy(spectra(GUANIDINE), 1)[0]
    fit = fit_bloch_mcconnell(z, OFFSETS, pools, **KNOWN, b0_ppm=0)
    model, offsets = fit.model, torch.tensor(OFFSETS)
    free = [model.columns.index(name) for name in model.free_names]

    def residual(x):
        rows = fit.parameters.double().repeat(len(LEVELS), 1)
        rows[:, free] = torch.tensor(x[4:])
        rows[:, model.columns.index("b1_ut")] = torch.tensor(LEVELS).double()
        return np.r_[(x[:4, None] * model.spectrum(rows, offsets).numpy() - z).ravel(), x[:4] - 1]

    start, lower, upper = np.c_[np.tile([[1], [0.9], [1.1]], 4), np.array(model.limits)[:, free]]
    found = least_squares(residual, start, bounds=(lower, upper), x_scale="jac").x[4:]
    for name in exchange.truth(GUANIDINE):
        error = float(fit.standard_errors[name])
        assert float(fit[name]) == pytest.approx(found[model.free_names.index(name)], abs=error / 3)


def test_errors_match_the_scatter_of_noisy_copies():
    pools = exchange.pool_file(GUANIDINE | MT)
    fit = fit_bloch_mcconnell(noisy(spectra(GUANIDINE | MT), 200), OFFSETS, pools, **KNOWN)
    assert set(fit.b1_gains) == {1}
    for name in (*exchange.truth(GUANIDINE | MT), "guanidine_amplitude"):
        assert 0.7 < fit[name].std() / fit.standard_errors[name].median() < 1.25, name


def test_an_absent_pool_has_an_amplitude_but_no_other_numbers():
    z = noisy(spectra(GUANIDINE), 4)
    with pytest.warns(CestWarning, match="do not determine amide_fraction and amide_exchange_rate"):
        fit = fit_bloch_mcconnell(z, OFFSETS, exchange.pool_file(AMIDE | GUANIDINE), **KNOWN)
    assert (fit.status == Status.OK).all()
    for name in ("amide_fraction", "amide_exchange_rate", "amide_center"):
        assert fit[name].isnan().all()
        assert fit.standard_errors[name].isnan().all()
    assert (fit["amide_amplitude"] < 3 * fit.standard_errors["amide_amplitude"]).all()
    assert not fit.undetermined["guanidine_exchange_rate"].any()


def test_one_strong_level_shows_a_slow_pool_but_not_its_rate():
    z = noisy(spectra(AMIDE, [4]), 1, 0.001)[0]
    fit = fit_bloch_mcconnell(z, OFFSETS, exchange.pool_file(AMIDE), **KNOWN | {"b1_ut": [4]})
    assert fit["amide_amplitude"] > 10 * fit.standard_errors["amide_amplitude"]
    assert "amide_exchange_rate: not determined" in repr(fit)


def test_a_bound_that_holds_the_rate_also_voids_the_fraction():
    pools = exchange.pool_file(GUANIDINE)
    pools["pools"]["guanidine"]["exchange_rate"] = (500, 10, 900)
    fit = fit_bloch_mcconnell(spectra(GUANIDINE), OFFSETS, pools, **KNOWN)
    assert fit.undetermined["guanidine_fraction"]


def test_a_level_that_the_amplifier_misses_is_found():
    z = spectra(GUANIDINE, [0.3, 1, 2, 4])
    with pytest.warns(CestWarning, match="60% of 0.5 µT"):
        fit = fit_bloch_mcconnell(z, OFFSETS, exchange.pool_file(GUANIDINE), **KNOWN)
    assert_recovered(fit, GUANIDINE)


def test_excluded_ranges_move_with_b0():
    z = spectra(GUANIDINE, offsets=OFFSETS - 1)
    z[:, np.abs(OFFSETS - 1) < 0.3] += 0.2
    pools = exchange.pool_file(GUANIDINE, exclude_ppm=[[-0.3, 0.3]])
    assert_recovered(fit_bloch_mcconnell(z, OFFSETS, pools, **KNOWN, b0_ppm=1), GUANIDINE)


def test_a_spectrum_without_data_or_t1_spoils_no_other():
    z = np.tile(spectra(GUANIDINE), (1, 3, 1, 1))
    z[0, 0, 1, 5] = np.nan
    known = KNOWN | {"t1_s": [[1.4, 0, 1.4]]}
    with pytest.warns(CestWarning, match="2 voxels"):
        fit = fit_bloch_mcconnell(z, OFFSETS, exchange.pool_file(GUANIDINE), **known)
    assert fit.status.tolist() == [[Status.NOT_FINITE, Status.BAD_FIELD_MAP, Status.OK]]
    assert fit["guanidine_exchange_rate"][0, 2] == pytest.approx(1100, rel=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({name: None}, f"Give `{name}`") for name in KNOWN),
        ({"t1_s": 1400}, "in seconds"),
        ({"frequency_mhz": 7}, "in MHz"),
        ({"b1_ut": [1, 2]}, "4 B1 levels"),
        ({"b1_ut": LEVELS[::-1]}, "B1"),
        ({"relative_b1": [1, 1]}, "one for each"),
        ({"relative_b1": 100}, "no spectrum can be fitted"),
    ],
)
def test_refusals_name_the_argument(change, message):
    with pytest.raises(InputError, match=message):
        fit_bloch_mcconnell(spectra(AMIDE), OFFSETS, exchange.pool_file(AMIDE), **KNOWN | change)


@pytest.fixture
def few_starts(monkeypatch):
    """benchmarks/exchange_measured.py fits these spectra with every start."""
    monkeypatch.setattr(exchange_search, "_STARTS", 4)
    monkeypatch.setattr(exchange_search, "_TRAIN_STARTS", 2)


def test_white_matter_at_7_t(measured_scans, few_starts):
    fit = exchange_scans.fit_brain("wm_7t")
    assert fit.r_squared >= 0.995
    assert set(fit.b1_gains) == {1}


def test_iopamidol_exchanges_faster_as_ph_rises(measured_scans, few_starts):
    with pytest.warns(CestWarning, match="do not suit the stated B1 levels"):
        fit, ph = exchange_scans.fit_iopamidol(37)
    rate = fit["amide_4p2_exchange_rate"].log().numpy()
    known = np.isfinite(rate)
    assert known.sum() > 50
    assert np.corrcoef(ph[known], rate[known])[0, 1] >= 0.9
