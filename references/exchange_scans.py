"""Bloch-McConnell fits of the measured multi-B1 spectra, with the pool files in examples/."""

import numpy as np
import yaml

from cestlearn.pipeline.exchange_api import fit_bloch_mcconnell
from references.measured import FOLDER, ROOT

# Each mean spectrum's T1 in seconds, and the frequency in MHz.
BRAINS = {"wm_7t": (1.49, 300), "gm_7t": (1.79, 300), "wm_3t": (1.0, 128), "gm_3t": (1.17, 128)}
_SPIN_LOCK = {"n_pulses": 10, "pulse_s": 0.1, "gap_s": 0.1, "shape": "spin_lock"}


def fit_brain(name):
    table = np.loadtxt(FOLDER / f"human_multi_b1/{name}.csv", delimiter=",", skiprows=1)
    pools = yaml.safe_load((ROOT / "examples/bloch_brain.yaml").read_text())
    pools["saturation"] = _SPIN_LOCK | {"recovery_s": 3.5, "m0_ppm": 100}
    t1_s, frequency_mhz = BRAINS[name]
    b1_ut = [0.3, 0.6, 0.9, 1.5, 2, 2.7, 4]
    return fit_bloch_mcconnell(
        table[:, 1:].T, table[:, 0], pools, b1_ut=b1_ut, t1_s=t1_s, frequency_mhz=frequency_mhz
    )


def fit_iopamidol(temperature_c, least_mm=0):
    """The fit of every tube at one temperature, and the tubes' pH."""
    tubes = np.load(FOLDER / "iopamidol/tubes.npz")
    chosen = (tubes["temperature_c"] == temperature_c) & (tubes["concentration_mm"] >= least_mm)
    signal = tubes["signal"][chosen]
    fit = fit_bloch_mcconnell(
        signal[..., 5:] / signal[..., 1:5].mean(axis=-1, keepdims=True),  # The first M0 is bright.
        tubes["offsets_ppm"][5:],
        ROOT / "examples/bloch_iopamidol.yaml",
        b1_ut=tubes["b1_ut"],
        frequency_mhz=300,
        saturation_s=4,
        **{name: tubes[name][chosen] for name in ("t1_s", "b0_ppm", "relative_b1")},
    )
    return fit, tubes["ph"][chosen]
