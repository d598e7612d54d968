import math
from pathlib import Path

import numpy as np
import pypulseq as pp
import pytest
import torch

from cestlearn import InputError
from cestlearn.io.pool_files import load_pools
from cestlearn.io.pulse_trains import read_trains
from references import exchange

OFFSETS = [-1.03, 0.57, 3.47]


@pytest.mark.parametrize(
    ("how", "slip_s"),
    [
        ({}, 0),
        ({"spoiled": True}, None),
        ({"phase_s": 0}, -0.01),
        ({"phase_s": 0.01513}, 0.00513),
    ],
)
def test_a_train_gives_the_spectrum_that_bmctool_plays_from_its_file(how, slip_s):
    timing = {"n_pulses": 4, "pulse_s": 0.01, "gap_s": 0.005, "recovery_s": 1}
    path = exchange.write_sequence(Path("a.seq"), OFFSETS, [2], 128, **timing, **how)
    ((peak_ut, saturation),) = read_trains(path)
    assert peak_ut == pytest.approx(2, rel=1e-3)
    assert saturation.slip_s == pytest.approx(slip_s, abs=1e-5)
    assert (saturation.n_pulses, saturation.m0_ppm) == (4, None)

    pool = dict(
        zip(("fraction", "exchange_rate", "t2_s", "center"), exchange.AMIDE["amide"], strict=True)
    )
    pools = {"model": "bloch_mcconnell", "pools": {"amide": pool}, "z_floor": 0}
    model = (
        load_pools(pools).given(t1_s=exchange.T1_S, b1_ut=2, frequency_mhz=128).under(saturation)
    )
    z = model.spectrum(torch.tensor(model.limits[0]), torch.tensor(OFFSETS))
    # bmctool skips the 0.13 ms for which a block waits around its pulse.
    signal = exchange.played_spectrum(
        exchange.parameters(exchange.AMIDE, 128, after_readout=0.5), path
    )
    assert z == pytest.approx(signal[1:] / signal[0], abs=2e-3)


def test_each_b1_level_has_its_own_train():
    timing = {"n_pulses": 2, "pulse_s": 0.002, "gap_s": 0.001, "gaussian": True}
    trains = read_trains(exchange.write_sequence(Path("a.seq"), OFFSETS, [3, 1], 300, **timing))
    assert [train.peak_ut for train in trains] == pytest.approx([1, 3], rel=1e-3)
    expected = 0.18 * math.sqrt(2 * math.pi) * math.erf(0.5 / 0.18 / math.sqrt(2))
    assert trains[0].saturation.share_of_peak("mean") == pytest.approx(expected, rel=1e-3)


def written(blocks):
    sequence = pp.Sequence()
    for offset in OFFSETS:
        for block in blocks(offset * 128):
            sequence.add_block(block)
        sequence.add_block(pp.make_adc(1, duration=1e-3))
    sequence.set_definition("offsets_ppm", OFFSETS)
    sequence.write("a.seq")
    return Path("a.seq")


def block(hz, duration_s=0.02, angle=10.0):
    return pp.make_block_pulse(angle, duration=duration_s, freq_offset=hz)


def test_tips_around_a_block_make_a_spin_lock():
    def blocks(hz):
        tip = block(0, 0.001, math.atan(80 / abs(hz)))
        return [pp.make_delay(0.01), tip, block(hz), tip] * 3

    ((_, saturation),) = read_trains(written(blocks))
    assert (saturation.spin_lock, saturation.n_pulses) == (True, 3)
    assert (saturation.pulse_s, saturation.gap_s) == pytest.approx((0.02, 0.012))


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (lambda hz: [block(hz), block(hz), pp.make_delay(0.01), block(hz)], "gaps .* differ"),
        (lambda hz: [block(hz), block(hz, angle=5), block(hz)], "not all alike"),
        (lambda hz: [block(hz), block(-hz)] * 2, "not all alike"),
        (lambda hz: [block(hz)] * (2 if hz > 0 else 3), "share their timing"),
        (
            lambda hz: [
                pp.make_arbitrary_rf(np.exp(1j * np.linspace(0, 2, 500)), 1, freq_offset=hz)
            ],
            "sweep",
        ),
    ],
)
def test_what_the_equations_do_not_cover_is_refused(blocks, message):
    with pytest.raises(InputError, match=message):
        read_trains(written(blocks))


@pytest.mark.parametrize(
    ("name", "n_pulses", "mean_ut", "rms_ut"),
    [("APTw_3T", 36, 1.78, 1.996), ("MultiPool_7T", 120, 0.6, 0.570)],
)
def test_published_protocols_have_their_stated_b1(measured_scans, name, n_pulses, mean_ut, rms_ut):
    ((peak_ut, saturation),) = read_trains(next(measured_scans.glob(f"pulseq/{name}*")))
    shares = [saturation.share_of_peak(measure) for measure in ("mean", "rms")]
    assert peak_ut * np.array(shares) == pytest.approx([mean_ut, rms_ut], rel=0.005)
    assert (saturation.n_pulses, saturation.m0_ppm) == (n_pulses, -300)
    assert saturation.slip_s == pytest.approx(0, abs=2e-5)
