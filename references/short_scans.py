"""A simulated rat brain whose offsets stop short of MT's wings, with lesions of known size."""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import generic_filter

from cestlearn.physics.bloch_mcconnell import saturate
from cestlearn.simulation.tissues import GREY_MATTER, with_super_lorentzian_mt
from references.measured import STROKE, STROKE_MIRROR

MHZ = 300
# Those of the measured scan stroke_rat.
OFFSETS = np.r_[-4000:-2499:500, -1500:1501:50, 2500:4001:500] / MHZ
# The factor on each pool's fraction, and on T1. Each lesion is one row of the image.
LESIONS = {
    "stroke": {"amide": 0.5, "second_noe": 0.2, "t1": 1.15},
    "noe_down": {"noe": 0.5},
    "mt_down": {"mt": 0.5},
    "amide_up": {"amide": 1.5},
    "amine_up": {"guanidine": 1.5},
}
HEALTHY = np.s_[len(LESIONS) :]
_ROWS = [*LESIONS.values(), *[{}] * 10]
_SIMULATED_AS = {"amide": "amide", "noe": "noe", "mt": "mt", "amine": "guanidine"}


def _spectrum(factors, offsets, super_lorentzian):
    tissue = with_super_lorentzian_mt(GREY_MATTER) if super_lorentzian else GREY_MATTER
    pools = {
        name: replace(pool, fraction=pool.fraction * factors.get(name, 1))
        for name, pool in tissue.pools.items()
    }
    tissue = replace(tissue, t1_s=tissue.t1_s * factors.get("t1", 1), pools=pools)
    return saturate(tissue, torch.tensor(offsets), 1.0, 5.0, MHZ).numpy()


def simulated_rat(super_lorentzian=True, noise=0.004, offsets=OFFSETS):
    """Z-spectra (15, 30, 1, n_offsets) after 5 s at 1 µT."""
    z = np.array([_spectrum(factors, offsets, super_lorentzian) for factors in _ROWS])
    return z[:, None, None] + np.random.default_rng(0).normal(0, noise, (15, 30, 1, len(offsets)))


def true_changes(pool, super_lorentzian=True):
    """Each lesion's relative change of what the pool takes from Z: at its peak, or MT at 10 ppm."""
    name = _SIMULATED_AS[pool]
    at = np.array([10.0 if pool == "mt" else GREY_MATTER.pools[name].offset_ppm])
    *lesions, healthy = (
        (_spectrum(one | {name: 0}, at, super_lorentzian) - _spectrum(one, at, super_lorentzian))[0]
        for one in (*LESIONS.values(), {})
    )
    return dict(zip(LESIONS, np.array(lesions) / healthy - 1, strict=True))


def found_changes(image):
    """Each lesion's relative change in a map of the simulated rat."""
    return {name: image[row].mean() / image[HEALTHY].mean() - 1 for row, name in enumerate(LESIONS)}


def count_jumps(image):
    """The voxels of a slice that differ from their neighbours by 30% of the map's median."""

    def around(window):
        return np.nanmedian(window) if np.isfinite(window[4]) else np.nan

    return int((abs(image - generic_filter(image, around, 3)) > 0.3 * np.nanmedian(image)).sum())


def stroke_change(image):
    """The lesion's relative change in a slice of the measured scan stroke_rat."""
    return np.nanmean(image[STROKE]) / np.nanmean(image[STROKE_MIRROR]) - 1
