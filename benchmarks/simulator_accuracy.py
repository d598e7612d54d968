"""The simulator beside bmctool: for continuous wave, and for the pulse train that it stands for.

Run `python -m benchmarks.simulator_accuracy` from the repository's root. It takes some minutes.
"""

import numpy as np
import torch

from cestlearn.physics.bloch_mcconnell import saturate
from cestlearn.simulation import subjects
from cestlearn.simulation.tissues import TISSUES
from tests.references.bloch import bmctool_spectrum

N_PULSES, PULSE_S, GAP_S, SAMPLES = 120, 0.015, 0.010, 30
B1_RMS_UT = subjects.RMS_PER_NOMINAL_B1 * 0.86


def gaussian_period() -> list[tuple[float, float]]:
    """A Gaussian pulse cut off at 2.5 standard deviations, and its gap, at the wave's power."""
    shape = np.exp(-0.5 * (5 * ((np.arange(SAMPLES) + 0.5) / SAMPLES - 0.5)) ** 2)
    shape *= B1_RMS_UT / np.sqrt(np.mean(shape**2) * PULSE_S / (PULSE_S + GAP_S))
    return [(b1, PULSE_S / SAMPLES) for b1 in shape] + [(0.0, GAP_S)]


def main() -> None:
    offsets, mhz = np.array(subjects.OFFSETS_PPM[1:-1]), subjects.FREQUENCY_MHZ
    far = np.abs(offsets) >= 1
    print(f"Largest difference in Z from bmctool at {B1_RMS_UT:.2f} µT RMS")
    for name in ("white_matter", "grey_matter", "csf"):
        tissue, duration = TISSUES[name], subjects.SATURATION_S
        z = saturate(tissue, torch.tensor(offsets).float(), B1_RMS_UT, duration, mhz).numpy()
        references = {
            "continuous wave": bmctool_spectrum(tissue, offsets, [(B1_RMS_UT, duration)], mhz),
            "pulse train": bmctool_spectrum(tissue, offsets, gaussian_period(), mhz, N_PULSES),
        }
        for kind, reference in references.items():
            error = np.abs(z - np.abs(reference))
            print(
                f"{name}, {kind}: {error[far].max():.1e} from 1 ppm outwards, "
                f"{error[~far].max():.1e} nearer to water"
            )


if __name__ == "__main__":
    main()
