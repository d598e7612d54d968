"""Spectra of known fractions and exchange rates from bmctool, and Pulseq files for it."""

import math
from functools import cache

import numpy as np
import pypulseq as pp
from bmctool.parameters import CESTPool, MTPool, Options, Parameters, System, WaterPool
from bmctool.simulation.BlochMcConnellSolver import BlochMcConnellSolver
from bmctool.simulation.BMCSim import BMCSim
from scipy.linalg import expm

from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT

T1_S, T2_S = 1.4, 0.06
# Each pool's fraction, exchange rate in 1/s, T2 in seconds and centre in ppm.
AMIDE = {"amide": (0.002, 60.0, 0.02, 3.5)}
GUANIDINE = {"guanidine": (0.001, 1100.0, 0.02, 2.0)}
MT = {"mt": (0.08, 30.0, 4e-5, -2.0)}


def parameters(pools, frequency_mhz, t2_s=T2_S, after_readout=1.0, shape="Lorentzian"):
    """bmctool's parameters. The pool `mt` is a semisolid, and every pool has water's T1."""
    made = {
        n: {"f": f, "k": k, "t2": t2, "dw": w, "t1": T1_S} for n, (f, k, t2, w) in pools.items()
    }
    mt = made.pop("mt", None)
    return Parameters(
        WaterPool(f=1, t1=T1_S, t2=t2_s),
        [CESTPool(**pool) for pool in made.values()],
        mt and MTPool(**mt, lineshape=shape),
        System(frequency_mhz / GAMMA_HZ_PER_UT, 2 * math.pi * GAMMA_HZ_PER_UT, 0, 1),
        Options(scale=after_readout, max_pulse_samples=250),
    )


def pool_file(pools, **more):
    """A pool file that knows only roughly where the pools lie, and starts from its defaults."""
    entries = {
        name: {"center": {"start": w + 0.1, "min": w - 0.5, "max": w + 0.5}}
        for name, (*_, w) in pools.items()
    }
    if "mt" in pools:
        entries["mt"] = {"shape": "lorentzian"}
    return {"model": "bloch_mcconnell", "pools": entries, **more}


def truth(pools):
    """The fractions and rates, by the names of their maps."""
    pairs = (zip(("fraction", "exchange_rate"), pool, strict=False) for pool in pools.values())
    return {f"{n}_{key}": v for n, pair in zip(pools, pairs, strict=True) for key, v in pair}


def matrix_spectra(tissue, offsets_ppm, peaks_ut, saturation, frequency_mhz):
    """Z (n_levels, n_offsets) from bmctool's matrices and SciPy's exponential, after full recovery.

    It is much quicker than `played_spectrum`. The gaps are spoiled, or have Pulseq-CEST's phases.
    """
    solver = BlochMcConnellSolver(tissue, n_offsets=1)
    size = solver.size

    def matrix(b1_ut, offset_ppm):
        solver.update_matrix(b1_ut * GAMMA_HZ_PER_UT, 0, offset_ppm * frequency_mhz)
        return np.block([[solver.arr_a, solver.arr_c[:, None]], [np.zeros(size + 1)]])

    gap, delay = (expm(matrix(0, 0) * t) for t in (saturation.gap_s, saturation.delay_s))
    if saturation.slip_s is None:
        gap[: tissue.mz_loc] = 0
    step_s = saturation.pulse_s / len(saturation.envelope)

    def z(peak_ut, offset_ppm):
        step = cache(lambda share: expm(matrix(share * peak_ut, offset_ppm) * step_s))
        pulse = np.eye(size + 1)
        for share in saturation.envelope:
            pulse = step(share) @ pulse
        train = np.linalg.matrix_power(pulse @ gap, saturation.n_pulses - 1) @ pulse
        return abs(delay @ train @ np.r_[tissue.m_vec, 1])[tissue.mz_loc]

    return np.array([[z(peak, offset) for offset in offsets_ppm] for peak in peaks_ut])


def played_spectrum(tissue, path):
    """Every frame's signal, from bmctool's own run through a sequence file."""
    simulation = BMCSim(tissue, path, verbose=False)
    simulation.run()
    return simulation.get_zspec()[1]


def write_sequence(
    path,
    offsets_ppm,
    peaks_ut,
    frequency_mhz,
    *,
    n_pulses=1,
    pulse_s=2.0,
    gap_s=0.0,
    gaussian=False,
    spoiled=False,
    recovery_s=3.0,
    phase_s=None,
):
    """Write a Pulseq-CEST file in which each level starts with an unsaturated M0.

    The phase advances by 2π × offset × `phase_s` for each pulse, by default the pulse's length.
    """
    system = pp.Opts(rf_dead_time=1e-4, rf_ringdown_time=3e-5)
    sequence = pp.Sequence(system)
    spoiler = pp.make_trapezoid("z", amplitude=1e5, duration=0.005, system=system)
    readout = pp.make_adc(1, duration=1e-3)
    for peak_ut in peaks_ut:
        peak_hz = peak_ut * GAMMA_HZ_PER_UT
        if gaussian:
            times = (np.arange(round(pulse_s * 1e6)) + 0.5) / round(pulse_s * 1e6)
            shape = np.exp(-(((times - 0.5) / 0.18) ** 2) / 2)
            angle = 2 * math.pi * peak_hz * pulse_s * shape.mean()
            pulse = pp.make_arbitrary_rf(shape, angle, delay=1e-4, system=system)
        else:
            angle = 2 * math.pi * peak_hz * pulse_s
            pulse = pp.make_block_pulse(angle, delay=1e-4, duration=pulse_s, system=system)
        sequence.add_block(pp.make_delay(12))
        sequence.add_block(readout)
        for offset in offsets_ppm:
            sequence.add_block(pp.make_delay(recovery_s))
            pulse.freq_offset = offset * frequency_mhz
            advance = 2 * math.pi * pulse.freq_offset * (pulse_s if phase_s is None else phase_s)
            for number in range(n_pulses):
                if number:
                    sequence.add_block(pp.make_delay(gap_s), *[spoiler] * spoiled)
                pulse.phase_offset = number * advance % (2 * math.pi)
                sequence.add_block(pulse)
            sequence.add_block(spoiler)
            sequence.add_block(readout)
    sequence.set_definition("offsets_ppm", [-300, *offsets_ppm] * len(peaks_ut))
    sequence.set_definition("M0_offset", -300)
    sequence.set_definition("FREQ", frequency_mhz)
    sequence.write(str(path))
    return path
