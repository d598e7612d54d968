"""The Lorentzian fit as a loop over `scipy.optimize.least_squares`, with an analytic Jacobian."""

import numpy as np
from scipy.optimize import least_squares


def lorentzians(parameters, offsets_ppm):
    """Plain pools only: no plateau, and no centre relative to water."""
    amplitude, width, center = (parameters[..., first::3, None] for first in (1, 2, 3))
    lines = amplitude / (1 + 4 * ((offsets_ppm - center) / width) ** 2)
    return parameters[..., :1] - lines.sum(axis=-2)


def slopes(parameters, offsets_ppm):
    """The Jacobian of `lorentzians` for one voxel, offsets by parameters."""
    amplitude, width, center = (parameters[first::3, None] for first in (1, 2, 3))
    u = 2 * (offsets_ppm - center) / width
    line = 1 / (1 + u * u)
    rows = np.ones((len(parameters), len(offsets_ppm)))
    rows[1::3] = -line
    rows[3::3] = -4 * amplitude / width * u * line * line
    rows[2::3] = rows[3::3] * u / 2
    return rows.T


def scipy_costs(z, offsets_ppm, table):
    """Each spectrum's sum of squared residuals, for a table without fixed parameters."""
    start, lower, upper = np.array(
        [[p.start, p.lower, p.upper] for p in table.parameters.values()]
    ).T

    def residual(parameters, spectrum):
        return lorentzians(parameters, offsets_ppm) - spectrum

    def jacobian(parameters, spectrum):
        return slopes(parameters, offsets_ppm)

    fits = (least_squares(residual, start, jacobian, (lower, upper), args=(one,)) for one in z)
    return np.array([2 * fit.cost for fit in fits])


def share_as_good(fit, z, offsets_ppm, reference_costs):
    """The share of the voxels in `z` that end within 1% of the reference's cost, or below it."""
    spectra = lorentzians(fit.parameters[: len(z)].cpu().double().numpy(), offsets_ppm)
    return float(np.mean(((spectra - z) ** 2).sum(axis=1) <= 1.01 * reference_costs))
