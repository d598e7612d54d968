"""A new network's fixed parts: its standardisation, its whitening and where its outputs start."""

from dataclasses import replace

import torch
from torch import Tensor

from cestlearn.core.checks import MAX_B0_SHIFT_PPM
from cestlearn.fitting.fitter import load_backend
from cestlearn.fitting.jacobians import spectrum_and_jacobian
from cestlearn.models.network import Network
from cestlearn.physics.signal_model import SignalModel
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments

_WHITENING_FLOOR = 0.1
"""Directions with less variance than this are mostly noise, so they are not raised in full."""
_START_MARGIN = 0.9
_SPECTRAL_STEP = 0.01
"""The RMS change in Z that a unit step of a bounded network's output makes."""


def standardise_inputs(network: Network, moments: Moments, whiten: bool) -> None:
    """Set the mean and the scale of the network's inputs, and if asked their whitening.

    Neighbouring offsets are nearly collinear, which slows Adam down unless they are whitened.
    """
    columns = network.inputs
    network.input_mean.copy_(moments.mean[columns])
    network.input_scale.copy_(moments.scale[columns])
    if whiten:
        network.whitening.copy_(_inverse_root(moments.gram[columns][:, columns], _WHITENING_FLOOR))


def standardise_targets(network: Network, moments: Moments) -> None:
    """Set the targets' mean and scale, which is 0 for a constant one, so that it stays constant."""
    moments = replace(moments, target_unit=None)  # A network learns best at a variance of 1.
    network.target_mean.copy_(moments.target_mean)
    network.target_scale.copy_(moments.target_scale * moments.varies[moments.n_inputs :])


def start_from_projection(network: Network, moments: Moments) -> None:
    """Set the network's linear path to the least-squares projection."""
    linear = fit_least_squares(moments, network.inputs)
    scale = linear.target_scale / network.target_scale
    in_own_units = linear.layer.weight.detach() * network.input_scale / linear.input_scale
    network.projection.copy_((scale[:, None] * in_own_units).T.nan_to_num(0, 0, 0))


def bound_targets(network: Network, table: SignalModel, offsets_ppm: Tensor, z: Tensor) -> None:
    """Keep the outputs within the table's bounds, starting at the fit of one typical spectrum `z`.

    The outputs are mixed by (J'J)^-1/2 there. Without that, gradient steps would settle the water
    line long before they told overlapping pools apart.
    """
    offsets, limits = offsets_ppm.double(), torch.tensor(table.limits, dtype=torch.float64)
    point = load_backend("torch", z.device).solve(z.double()[None], offsets, table).parameters[0]
    free = limits[1] < limits[2]
    _, lower, upper = limits[:, free]
    middle, reach, n_free = (lower + upper) / 2, (upper - lower) / 2, int(free.sum())
    start = ((point[free] - middle) / reach).clamp(-_START_MARGIN, _START_MARGIN)
    slope = reach * (1 - start**2) / _SPECTRAL_STEP
    jacobian = spectrum_and_jacobian(point, offsets, table)[1][free] * slope[:, None]
    network.target_mean[:n_free], network.target_scale[:n_free] = middle, reach
    network.target_scale[n_free:] = MAX_B0_SHIFT_PPM
    network.output_start[:n_free] = start.atanh()
    network.output_mixing *= 0.2
    network.output_mixing[:n_free, :n_free] = _inverse_root(jacobian @ jacobian.T / len(z), 1.0)


def _inverse_root(matrix: Tensor, floor: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * (values + floor).rsqrt() @ vectors.T
