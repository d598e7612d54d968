"""The simulator beside bmctool: for continuous wave, and for the pulse train that it stands for.

Run `python -m benchmarks.simulator_accuracy` from the repository's root.
"""

import numpy as np
import torch
from scipy.linalg import expm

from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT, Tissue, saturate
from cestlearn.simulation.protocols import PROTOCOLS
from cestlearn.simulation.tissues import TISSUES
from references.bloch import bmctool_solver, bmctool_spectrum

N_PULSES, PULSE_S, GAP_S = 120, 0.015, 0.010
SAMPLES = 1000  # The steps of a coarser pulse would saturate water from the far offsets.
SCANNER = PROTOCOLS["human_7t"]
B1_RMS_UT = SCANNER.cest.rms_per_nominal_b1 * 0.86


def gaussian_period() -> list[tuple[float, float]]:
    """A Gaussian pulse cut off at 2.5 standard deviations, and its gap, at the wave's power."""
    shape = np.exp(-0.5 * (5 * ((np.arange(SAMPLES) + 0.5) / SAMPLES - 0.5)) ** 2)
    shape *= B1_RMS_UT / np.sqrt(np.mean(shape**2) * PULSE_S / (PULSE_S + GAP_S))
    return [(b1, PULSE_S / SAMPLES) for b1 in shape] + [(0.0, GAP_S)]


def pulse_train(tissue: Tissue, offset_ppm: float, frequency_mhz: float) -> float:
    """Water's Mz from bmctool's matrices. One period's propagator is raised to the pulse count."""
    solver = bmctool_solver(tissue, frequency_mhz)
    period = np.eye(solver.size + 1)
    for b1_ut, duration_s in gaussian_period():
        solver.update_matrix(b1_ut * GAMMA_HZ_PER_UT, 0, offset_ppm * frequency_mhz)
        system = np.zeros_like(period)
        system[:-1] = np.column_stack([solver.arr_a, solver.arr_c])
        period = expm(system * duration_s) @ period
    start = np.append(solver.params.m_vec, 1)
    return (np.linalg.matrix_power(period, N_PULSES) @ start)[solver.params.mz_loc]


def main() -> None:
    offsets, mhz = np.array(SCANNER.cest.offsets_ppm[1:-1]), SCANNER.frequency_mhz
    far = np.abs(offsets) >= 1
    print(f"Largest difference in Z from bmctool at {B1_RMS_UT:.2f} µT RMS")
    for name in ("white_matter", "grey_matter", "csf"):
        tissue, duration = TISSUES[name], SCANNER.cest.duration_s
        z = saturate(tissue, torch.tensor(offsets).float(), B1_RMS_UT, duration, mhz).numpy()
        references = {
            "continuous wave": bmctool_spectrum(tissue, offsets, B1_RMS_UT, duration, mhz),
            "pulse train": np.array([pulse_train(tissue, offset, mhz) for offset in offsets]),
        }
        for kind, reference in references.items():
            error = np.abs(z - np.abs(reference))
            print(
                f"{name}, {kind}: {error[far].max():.1e} from 1 ppm outwards, "
                f"{error[~far].max():.1e} nearer to water"
            )


if __name__ == "__main__":
    main()
