"""The standard errors of a Bloch-McConnell fit, and which of its parameters the data determine.

The covariance is (J'J / s² + 12 / range²)^-1, as for other models. Two things are added, since
exchange rates hang on small differences between spectra. A residual that runs smoothly from one
offset to the next is an error of the model and does not average out, so s² grows with its
autocorrelation. And a second minimum that fits as well widens the error until it is covered.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.fitting.exchange_problem import Problem
from cestlearn.fitting.exchange_search import Minima

DETECTED_ERRORS = 3.0
"""A pool is detected, and a positive parameter determined, if it is this many errors from 0."""
_MODEL_ACCURACY = 2e-4
"""How well the equations are solved, in Z. No residual counts as smaller."""
_MOST_CORRELATION = 0.9
_AS_GOOD_CHI_SQUARED = 4.0
_AT_BOUND = 0.002
_SHARE_OF_RANGE_ERROR = 0.5
"""An error above this share of what the bounds alone would give comes mostly from the bounds."""


class Estimates(NamedTuple):
    """The free parameters and then the pools' amplitudes, each (n_voxels, n_targets)."""

    values: Tensor
    errors: Tensor
    determined: Tensor


def estimates(problem: Problem, minima: Minima) -> Estimates:
    """Return every voxel's estimates. Amplitudes always count as determined."""
    rows = torch.arange(len(problem.z), device=problem.z.device)
    parts = [_estimates(problem, minima, part) for part in rows.split(1024)]
    return Estimates(*map(torch.cat, zip(*parts, strict=True)))


def _estimates(problem: Problem, minima: Minima, rows: Tensor) -> Estimates:
    points, cost = minima.best.parameters[rows], minima.best.cost[rows]
    residual, jacobian = problem.linearised(points, rows)
    correlation = (residual[:, 1:] * residual[:, :-1]).sum(dim=1) / cost.clamp_min(1e-20)
    correlation = correlation.clamp(0, _MOST_CORRELATION)
    freedom = (problem.used[rows].sum(dim=1) - points.shape[1]).clamp_min(1)
    variance = cost / freedom * (1 + correlation) / (1 - correlation)
    variance = variance.clamp_min(_MODEL_ACCURACY**2)

    values, ranges = problem.values(points), problem.upper - problem.lower
    is_fraction = values.new_tensor([name.endswith("_fraction") for name in problem.names]).bool()
    # In its logarithm, the bounds would pin a vanished pool's amplitude to 0.
    widths = torch.where(is_fraction, problem.upper.exp() / values, ranges)
    covariance = _covariance(jacobian, variance, widths)
    errors = covariance.diagonal(dim1=1, dim2=2).sqrt().to(values)
    as_good = minima.rival_costs[rows] < (cost + _AS_GOOD_CHI_SQUARED * variance)[:, None]
    distance = ((minima.rivals[rows] - points[:, None]).abs() * as_good[:, :, None]).nan_to_num(0)
    errors = torch.maximum(errors, distance.amax(dim=1) / _AS_GOOD_CHI_SQUARED**0.5)

    amplitudes, slopes = _amplitudes(problem, points, rows)
    slopes = slopes.to(covariance.device).double()
    amplitude_errors = ((slopes @ covariance) * slopes).sum(dim=2).sqrt().to(values)

    determined = (errors < _SHARE_OF_RANGE_ERROR * ranges / 12**0.5) | is_fraction
    determined &= ~problem.is_log | (errors < 1 / DETECTED_ERRORS)
    inside = torch.minimum(points - problem.lower, problem.upper - points) > _AT_BOUND * ranges
    detected = amplitudes.abs() > DETECTED_ERRORS * amplitude_errors
    for pool in problem.model.pool_names:
        # A fraction and a rate trade off, so a bound that holds one also sets the other.
        pair = (f"{pool}_fraction", f"{pool}_exchange_rate")
        columns = [column for column, name in enumerate(problem.names) if name in pair]
        inside[:, columns] = inside[:, columns].all(dim=1, keepdim=True)
    for column, name in enumerate(problem.names):
        if not name.startswith("z_"):  # The bounds of those are limits of physics.
            determined[:, column] &= inside[:, column]
        if (owner := problem.model.pool_of(name)) is not None:
            determined[:, column] &= detected[:, problem.model.pool_names.index(owner)]
    return Estimates(
        torch.column_stack([values, amplitudes]),
        torch.column_stack([errors * values.where(problem.is_log, 1), amplitude_errors]),
        torch.column_stack([determined, torch.ones_like(detected)]),
    )


def _covariance(jacobian: Tensor, variance: Tensor, widths: Tensor) -> Tensor:
    """Return the covariance (n, n_free, n_free) in float64, which J'J's condition needs."""
    device = jacobian.device if jacobian.is_cuda else "cpu"  # Not every device has float64.
    jacobian, variance, widths = (one.to(device).double() for one in (jacobian, variance, widths))
    prior = 12 / widths.square()
    precision = jacobian @ jacobian.mT / variance[:, None, None] + prior.diag_embed()
    scale = precision.diagonal(dim1=1, dim2=2).rsqrt()
    scale = scale[:, :, None] * scale[:, None]
    inverse, failure = torch.linalg.inv_ex(precision * scale)
    return (inverse * scale).masked_fill(failure[:, None, None] != 0, torch.nan)


def _amplitudes(problem: Problem, points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the amplitudes (n, n_pools) and their derivatives (n, n_pools, n_free)."""
    amplitudes, slopes = [], list[Tensor]()
    for pool in problem.model.pool_names:
        with torch.enable_grad():
            live = points.clone().requires_grad_()
            labelled, reference = problem.model.at_peak(problem.parameters(live, rows), pool)
            amplitude = reference - labelled
            slopes += torch.autograd.grad(amplitude.sum(), live)
        amplitudes.append(amplitude.detach())
    return torch.stack(amplitudes, dim=1), torch.stack(slopes, dim=1)
