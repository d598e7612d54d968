"""Z-spectra from bmctool, which propagates the full Bloch-McConnell matrix."""

import math

import numpy as np
from bmctool.parameters import CESTPool, MTPool, Options, Parameters, System, WaterPool
from bmctool.simulation.BlochMcConnellSolver import BlochMcConnellSolver

from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT


def bmctool_solver(tissue, frequency_mhz):
    def values(pool):
        rates = {"k": pool.exchange_rate, "r1": pool.r1, "r2": pool.r2}
        return {"f": pool.fraction, "dw": pool.offset_ppm} | rates

    pools = tissue.pools.values()
    semisolid = next((pool for pool in pools if pool.shape == "super_lorentzian"), None)
    parameters = Parameters(
        WaterPool(f=1, t1=tissue.t1_s, t2=tissue.t2_s),
        [CESTPool(**values(pool)) for pool in pools if pool is not semisolid],
        semisolid and MTPool(**values(semisolid), lineshape="SuperLorentzian"),
        System(frequency_mhz / GAMMA_HZ_PER_UT, 2 * math.pi * GAMMA_HZ_PER_UT, 0, 1),
        Options(),
    )
    return BlochMcConnellSolver(parameters, n_offsets=1)


def bmctool_spectrum(tissue, offsets_ppm, b1_ut, duration_s, frequency_mhz):
    """Water's Mz after continuous-wave saturation."""
    solver, spectrum = bmctool_solver(tissue, frequency_mhz), []
    for offset in offsets_ppm:
        solver.update_matrix(b1_ut * GAMMA_HZ_PER_UT, 0, offset * frequency_mhz)
        magnetisation = solver.solve_equation(solver.params.m_vec, duration_s)
        spectrum.append(magnetisation[solver.params.mz_loc])
    return np.array(spectrum)
