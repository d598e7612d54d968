"""Z-spectra from bmctool, which propagates the full Bloch-McConnell matrix."""

import math

import numpy as np
from bmctool.parameters import CESTPool, Options, Parameters, System, WaterPool
from bmctool.simulation.BlochMcConnellSolver import BlochMcConnellSolver

from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT


def bmctool_spectrum(tissue, offsets_ppm, segments, frequency_mhz, repeats=1):
    """Mz after `repeats` runs of `segments`, a list of (B1 in µT, duration in s)."""
    parameters = Parameters(
        WaterPool(f=1, t1=tissue.t1_s, t2=tissue.t2_s),
        [
            CESTPool(f=p.fraction, k=p.exchange_rate, dw=p.offset_ppm, r1=p.r1, r2=p.r2)
            for p in tissue.pools.values()
        ],
        None,
        System(frequency_mhz / GAMMA_HZ_PER_UT, 2 * math.pi * GAMMA_HZ_PER_UT, 0, 1),
        Options(),
    )
    solver = BlochMcConnellSolver(parameters, len(offsets_ppm))
    spectrum = []
    for offset in offsets_ppm:
        magnetisation = parameters.m_vec.copy()
        for b1_ut, duration_s in segments * repeats:
            solver.update_matrix(b1_ut * GAMMA_HZ_PER_UT, 0, offset * frequency_mhz)
            magnetisation = solver.solve_equation(magnetisation, duration_s)
        spectrum.append(magnetisation[parameters.mz_loc])
    return np.array(spectrum)
