"""Standard errors of fitted parameters, from the model's Jacobian and the residual."""

from collections.abc import Callable

import torch
from torch import Tensor

from cestlearn.core.devices import batch_size, exact_device
from cestlearn.core.precision import full_precision
from cestlearn.core.splines import interpolate
from cestlearn.fitting.jacobians import spectrum_and_jacobian
from cestlearn.fitting.stages import steps_of
from cestlearn.physics.signal_model import SignalModel

ErrorKernel = Callable[..., Tensor]
"""From Lorentzians' parameters, the noise's variances, the offsets and the table to the errors."""

_VOXELS_PER_BATCH = 2048


@full_precision()
def standard_errors(
    parameters: Tensor,
    cost: Tensor,
    measured_ppm: Tensor,
    fitted_ppm: Tensor,
    table: SignalModel,
    noise_gain: Tensor | float,
    kernel: ErrorKernel | None = None,
) -> dict[str, Tensor]:
    """Return the standard error (n_voxels,) of each fitted map, as one spectrum determines it.

    The covariance is (J'J / s^2 + 12 / range^2)^-1, with s^2 = `cost` per degree of freedom. The
    second term is what the bounds alone tell. It keeps the error of an undetermined parameter,
    such as the width of a vanished pool, at that of a uniform draw between its bounds.

    `cost` is summed over `measured_ppm`, and `noise_gain` is the share of the noise's variance
    that interpolation has left in it. If the spectra were resampled to other offsets,
    `fitted_ppm`, the fit has weighed the measured samples by a matrix, which costs precision. So
    do stages, whose errors are passed on. A derived amplitude's error follows from its gradient.
    A back end's `kernel` takes over where none of this applies.
    """
    free = [index for index, entry in enumerate(table.parameters.values()) if entry.is_free]
    # J'J is too ill-conditioned for float32, and not every device has float64.
    device = exact_device(parameters.device)
    points = parameters.to(device)
    offsets, exact = measured_ppm.to(points), points.new_empty(0, dtype=torch.float64)
    _, lower, upper = exact.new_tensor(table.limits)[:, free]
    freedom = torch.as_tensor(noise_gain * len(offsets) - len(free)).to(exact)
    variance = (cost.to(device).double() / freedom).clamp_min(1e-16)
    variance = variance.masked_fill(freedom < 1, torch.nan)
    sample_weights = None
    if not torch.equal(offsets, fitted_ppm.to(offsets)):
        spline = interpolate(torch.eye(len(offsets)), measured_ppm, fitted_ppm)
        sample_weights = (spline @ spline.T * len(offsets) / len(fitted_ppm)).to(exact)

    is_plain = sample_weights is None and not (table.stages or table.derived_names)
    if kernel is not None and is_plain and table.is_lorentzian and device.type == "cpu":
        errors = kernel(points, variance, offsets, table)
        return dict(zip(table.target_names, errors.to(parameters).T[free], strict=True))

    errors = exact.new_full((len(points), len(table.target_names)), torch.nan)
    known = (points.isfinite().all(dim=1) & variance.isfinite()).nonzero()[:, 0]
    identity, prior = torch.eye(len(free)).to(exact), torch.diag(12 / (upper - lower) ** 2)
    size = batch_size(device, _VOXELS_PER_BATCH, 32 * len(free) * (len(offsets) + len(free)))
    for rows in known.split(size):
        # The Jacobian itself needs no more precision than its parameters have.
        jacobian = spectrum_and_jacobian(points[rows], offsets, table)[1]
        jacobian = (jacobian if len(free) == points.shape[1] else jacobian[:, free]).double()
        weighted = (
            _staged(points[rows], offsets, table)[:, free].double() if table.stages else jacobian
        )
        weighted = weighted if sample_weights is None else weighted @ sample_weights
        precision = 1 / variance[rows, None, None]
        system = precision * (weighted @ jacobian.mT)
        if table.stages:
            covariance, failure = torch.linalg.inv_ex(
                system * _seen(table, offsets).to(exact) + prior
            )
        else:
            factor, failure = torch.linalg.cholesky_ex(system + prior)
            root = torch.linalg.solve_triangular(factor, identity, upper=False)
        if is_plain:
            squares = root.square().sum(dim=1)
        else:
            covariance = covariance if table.stages else root.mT @ root
            spread = precision * (weighted @ weighted.mT) + prior
            covariance = covariance @ spread @ covariance.mT
            slopes = _derived_slopes(points[rows], table)[..., free].double()
            derived = (slopes @ covariance * slopes).sum(dim=2)
            squares = torch.cat([covariance.diagonal(dim1=1, dim2=2), derived], dim=1)
        errors[rows] = squares.sqrt().masked_fill(failure[:, None] != 0, torch.nan)
    return dict(zip(table.target_names, errors.to(parameters).T, strict=True))


def _staged(points: Tensor, offsets_ppm: Tensor, model: SignalModel) -> Tensor:
    """Return the Jacobian with each row as its own stage sees it, and 0 where it does not look."""
    rows = points.new_zeros(*points.shape, len(offsets_ppm))
    for step in steps_of(model, offsets_ppm):
        jacobian = spectrum_and_jacobian(model.without(points, *step.absent), offsets_ppm, model)[1]
        rows[:, step.columns] = jacobian[:, step.columns] * step.used
    return rows


def _seen(model: SignalModel, offsets_ppm: Tensor) -> Tensor:
    """Return whether the fit of each free parameter (rows) depends on each other (columns)."""
    steps = enumerate(steps_of(model, offsets_ppm))
    places = {name: place for place, step in steps for name in step.names}
    order = torch.tensor([places[name] for name in model.free_names])
    return order[:, None] >= order


@torch.inference_mode(False)
@torch.enable_grad()
def _derived_slopes(points: Tensor, model: SignalModel) -> Tensor:
    """Return the gradients (n_voxels, n_derived, n_parameters) of the derived amplitudes."""
    points = points.detach().clone().requires_grad_()
    slopes = points.new_zeros(len(points), len(model.derived_names), points.shape[1])
    for index, values in enumerate(model.maps(points)[:, points.shape[1] :].T):
        slopes[:, index] = torch.autograd.grad(values.sum(), points, retain_graph=True)[0]
    return slopes
