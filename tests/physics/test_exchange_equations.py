import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from bmctool.simulation.BlochMcConnellSolver import BlochMcConnellSolver
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from cestlearn.fitting.backends import numba_trains
from cestlearn.io.pool_files import load_pools, stored_model
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.physics.saturation import Saturation
from references import exchange
from references.exchange import AMIDE, GUANIDINE, MT

OFFSETS = [-30, -6, -3.5, -1, -0.4, 0.25, 0.6, 1.2, 2, 3.2, 3.5, 5]
BRAIN = AMIDE | GUANIDINE | MT
TIMES = (np.arange(200) + 0.5) / 200
GAUSSIAN = tuple(np.exp(-(((TIMES - 0.5) / 0.18) ** 2) / 2).round(9))
RAMP = tuple(np.sin(np.pi * TIMES**1.5) ** 2)


def model_of(pools, saturation, b1_ut, mhz, t2_s=exchange.T2_S, shape="lorentzian"):
    keys = ("fraction", "exchange_rate", "t2_s", "center")
    entries = {name: dict(zip(keys, pool, strict=True)) for name, pool in pools.items()}
    if "mt" in pools:
        entries["mt"]["shape"] = shape
    entries["water"] = {"t2_s": {"start": t2_s, "min": 0.01, "max": 2}}
    model = load_pools({"model": "bloch_mcconnell", "pools": entries, "z_floor": 0})
    model = model.given(t1_s=exchange.T1_S, b1_ut=b1_ut, frequency_mhz=mhz).under(saturation)
    return model, torch.tensor(model.limits[0])


@pytest.mark.parametrize(
    ("pools", "saturation", "b1_ut", "mhz", "tolerance"),
    [
        (BRAIN, Saturation(2, delay_s=0.01), 1, 300, 1e-4),
        (BRAIN, Saturation(2), 10, 128, 1e-4),
        (BRAIN, Saturation(1), 2, 128, 3e-4),
        (BRAIN, Saturation(0.5, strict=True), 2, 128, 1e-4),
        ({"hydroxyl": (0.02, 8000, 0.03, 1.2)}, Saturation(3), 8, 300, 1e-4),
        (BRAIN, Saturation(0.1, 10, 0.05, slip_s=0), 2, 128, 1e-4),
        (BRAIN, Saturation(0.02, 33, 0.01, delay_s=0.02), 6, 300, 1e-4),
        (BRAIN, Saturation(0.015, 120, 0.01, GAUSSIAN, slip_s=0), 1.5, 300, 1e-3),
        (AMIDE, Saturation(0.05, 36, 0.005, GAUSSIAN, slip_s=0, strict=True), 4, 128, 3e-4),
        (GUANIDINE, Saturation(0.02, 8, 0.02, RAMP, strict=True), 4, 128, 1e-3),
    ],
)
def test_spectra_match_bmctool(pools, saturation, b1_ut, mhz, tolerance):
    model, parameters = model_of(pools, saturation, b1_ut, mhz)
    tissue = exchange.parameters(pools, mhz)
    expected = exchange.matrix_spectra(tissue, OFFSETS, [b1_ut], saturation, mhz)[0]
    assert model.spectrum(parameters, torch.tensor(OFFSETS)) == pytest.approx(
        expected, abs=tolerance
    )


def test_the_super_lorentzian_matches_bmctool_away_from_its_centre():
    pools, offsets = {"mt": (0.1, 30, 1e-5, 0)}, [-60.0, -20, 15, 40]
    model, parameters = model_of(pools, Saturation(2), 2, 300, shape="super_lorentzian")
    tissue = exchange.parameters(pools, 300, shape="SuperLorentzian")
    expected = exchange.matrix_spectra(tissue, offsets, [2], Saturation(2), 300)[0]
    assert model.spectrum(parameters, torch.tensor(offsets)) == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("offset_ppm", [-2.0, 0.3, 3.5])
def test_a_spin_lock_tips_into_the_effective_field_and_back(offset_ppm):
    solver = BlochMcConnellSolver(exchange.parameters(AMIDE, 128), n_offsets=1)

    def propagator(b1_hz, offset_hz, time_s):
        solver.update_matrix(b1_hz, 0, offset_hz)
        return expm(np.block([[solver.arr_a, solver.arr_c[:, None]], [np.zeros(7)]]) * time_s)

    b1_hz, offset_hz, tip = 3 * GAMMA_HZ_PER_UT, offset_ppm * 128, np.eye(7)
    turn = Rotation.from_rotvec([0, math.atan(b1_hz / offset_hz), 0]).as_matrix()
    tip[:6, :6] = np.kron(turn, np.eye(2))
    pulse, gap = tip.T @ propagator(b1_hz, offset_hz, 0.1) @ tip, propagator(0, 0, 0.05)
    gap[:4] = 0
    expected = (np.linalg.matrix_power(pulse @ gap, 4) @ pulse @ np.r_[solver.params.m_vec, 1])[4]
    model, parameters = model_of(AMIDE, Saturation(0.1, 5, 0.05, spin_lock=True), 3, 128)
    z = model.spectrum(parameters, torch.tensor([offset_ppm]))
    assert float(z) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "saturation",
    [
        Saturation(0.03),
        Saturation(0.02, 12, 0.01, GAUSSIAN, slip_s=0.01, delay_s=0.01, recovery_s=1),
        Saturation(0.02, 2, 0.01, RAMP),
    ],
)
def test_numba_gives_the_values_and_gradients_of_torch(saturation):
    model, parameters = model_of(BRAIN, saturation, 2, 128)
    results = []
    for one, point in (
        (model, parameters.double()),
        (model.changed(play=numba_trains.play), parameters),
    ):
        z = one.spectrum(point.requires_grad_(), torch.tensor(OFFSETS).to(point))
        slopes = torch.autograd.grad(z.square().sum(), point)[0] * point.abs().clamp_min(1e-6)
        results.append(torch.cat([z, slopes]).detach())
    assert results[1] == pytest.approx(results[0], abs=3e-4)


def test_a_stored_model_gives_the_same_spectra():
    saturation = replace(Saturation(0.02, 12, 0.01, GAUSSIAN), recovery_s=2, m0_ppm=-300)
    model, parameters = model_of(BRAIN, saturation, 2, 128)
    stored, offsets = stored_model(model.to_dict()), torch.tensor(OFFSETS)
    assert stored == model
    assert torch.equal(stored.spectrum(parameters, offsets), model.spectrum(parameters, offsets))
