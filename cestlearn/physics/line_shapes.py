"""Line shapes with a peak of 1, as functions of u = 2 (offset - centre) / width.

The super-Lorentzian is the line of a semisolid whose molecules point in every direction:

    g(x) = integral from 0 to 1 of exp(-2 (x / (3 c^2 - 1))^2) / |3 c^2 - 1| dc

with x the offset from its centre in rad/s, times its T2.
"""

import math
from functools import cache

import numpy as np
import scipy
import torch
from torch import Tensor

BRIDGE_PPM = 1.0
"""Within this distance of its centre, a parabola replaces the super-Lorentzian and its pole."""
_LOG_RANGE, _N_INTERVALS = (math.log(1e-5), math.log(8.0)), 256
_LEAST_EXPONENT = -30.0
"""Smaller values of a Gaussian mean nothing, and their squares are slow subnormal numbers."""


def lorentzian(u: Tensor) -> Tensor:
    """Return the Lorentzian that is 1/2 at u = ±1."""
    return 1 / (1 + u * u)


def gaussian(u: Tensor) -> Tensor:
    """Return the Gaussian that is 1/2 at u = ±1."""
    return (-math.log(2) * u * u).clamp_min(_LEAST_EXPONENT).exp()


def pseudo_voigt(u: Tensor, gaussian_share: Tensor) -> Tensor:
    """Return a mixture of a Lorentzian and a Gaussian of the same width."""
    line = lorentzian(u)
    return line + gaussian_share * (gaussian(u) - line)


def super_lorentzian(x: Tensor) -> Tensor:
    """Return g(x) of this module's equation. It is held constant for |x| under 1e-5."""
    return _value_and_slope(x)[0]


def bridged_super_lorentzian(x: Tensor, x_bridge: Tensor) -> Tensor:
    """Return g(x), and for |x| < `x_bridge` the parabola that meets it there with its slope."""
    outer = torch.maximum(x.abs(), x_bridge)
    value, slope = _value_and_slope(outer)
    return value + slope * ((x / outer) ** 2 - 1) / 2


def super_lorentzian_line(u: Tensor, width_ppm: Tensor) -> Tensor:
    """Return the bridged line over its peak. `width_ppm` is that of a Lorentzian of equal T2."""
    bridge = 2 * BRIDGE_PPM / width_ppm
    return bridged_super_lorentzian(u, bridge) / bridged_super_lorentzian(0 * bridge, bridge)


def _value_and_slope(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return g and its derivative by log |x|, from a spline."""
    low, high = _LOG_RANGE
    step = (high - low) / _N_INTERVALS
    place = (x.abs().clamp(math.exp(low), math.exp(high)).log() - low) / step
    interval = torch.where(place > 0, place, 0).clamp_max(_N_INTERVALS - 1).floor()  # Also for NaN.
    past = (place - interval) * step
    a, b, c, d = (torch.take(row, interval.long()) for row in _spline().to(x))
    return ((a * past + b) * past + c) * past + d, (3 * a * past + 2 * b) * past + c


@cache
def _spline() -> Tensor:
    """Return the coefficients (4, n_intervals) of a cubic spline of g over log x."""
    knots = np.linspace(*_LOG_RANGE, _N_INTERVALS + 1)
    nodes, weights = np.polynomial.legendre.leggauss(400)
    magic, total = 3**-0.5, np.zeros_like(knots)
    # On either side of the magic angle, the integrand is smooth in the logarithm of the distance.
    for sign, length in ((-1, magic), (1, 1 - magic)):
        distance = length * np.exp(8 * (nodes - 1))
        order = np.abs(3 * (magic + sign * distance) ** 2 - 1)
        total += np.exp(-2 * (np.exp(knots)[:, None] / order) ** 2) @ (
            8 * weights * distance / order
        )
    return torch.from_numpy(scipy.interpolate.CubicSpline(knots, total).c)
