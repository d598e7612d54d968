"""Exact Lorentzians that hardly overlap and stay clear of their bounds."""

import numpy as np

from cestlearn import Parameter, Pool, PoolTable
from references.scipy_fit import lorentzians

OFFSETS = np.linspace(-8, 8, 65)
_CENTERS = {"water": 0, "amide": 3.5, "noe": -3.5}
TABLE = PoolTable(
    Parameter(1, 0.5, 1.5),
    tuple(
        Pool(name, Parameter(0.3, 0, 1), Parameter(1, 0.3, 4), Parameter(c, c - 1, c + 1))
        for name, c in _CENTERS.items()
    ),
)


def spectra(n_voxels, noise, shift_ppm=0.0):
    """Noisy spectra, and their true parameters by name."""
    generator = np.random.default_rng(0)
    typical = np.array([0.97, 0.75, 1.6, 0, 0.08, 1.2, 3.5, 0.1, 1.5, -3.5])
    parameters = typical * generator.uniform(0.97, 1.03, (n_voxels, len(typical)))
    z = lorentzians(parameters, OFFSETS - shift_ppm)
    z += noise * generator.standard_normal(z.shape)
    return z, dict(zip(TABLE.parameters, parameters.T, strict=True))


def coverage(values, standard_errors, truth):
    values, standard_errors = (np.array(v.tolist()).ravel() for v in (values, standard_errors))
    return float(np.mean(np.abs(values - truth) <= 1.96 * standard_errors))
