"""Standard errors of fitted parameters, from the model's Jacobian and the residual."""

import torch
from torch import Tensor

from cestlearn.core.devices import batch_size
from cestlearn.core.splines import interpolate
from cestlearn.physics.lorentzian import spectrum_and_jacobian
from cestlearn.physics.pools import PoolTable

_VOXELS_PER_BATCH = 2048


def standard_errors(
    parameters: Tensor,
    cost: Tensor,
    measured_ppm: Tensor,
    fitted_ppm: Tensor,
    table: PoolTable,
    noise_gain: Tensor | float,
) -> dict[str, Tensor]:
    """Return the standard error (n_voxels,) of each free parameter, as one spectrum determines it.

    The covariance is (J'J / s^2 + 12 / range^2)^-1, with s^2 = `cost` per degree of freedom. The
    second term is what the bounds alone tell. It keeps the error of an undetermined parameter,
    such as the width of a vanished pool, at that of a uniform draw between its bounds.

    `cost` is summed over `measured_ppm`, and `noise_gain` is the share of the noise's variance
    that interpolation has left in it. If the spectra were resampled to other offsets,
    `fitted_ppm`, the fit has weighed the measured samples by a matrix, which costs precision.
    """
    free = [index for index, entry in enumerate(table.parameters.values()) if entry.is_free]
    # J'J is too ill-conditioned for float32, and not every device has float64.
    device = parameters.device if parameters.is_cuda else torch.device("cpu")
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

    errors = exact.new_full((len(points), len(free)), torch.nan)
    known = (points.isfinite().all(dim=1) & variance.isfinite()).nonzero()[:, 0]
    identity, prior = torch.eye(len(free)).to(exact), torch.diag(12 / (upper - lower) ** 2)
    size = batch_size(device, _VOXELS_PER_BATCH, 32 * len(free) * (len(offsets) + len(free)))
    for rows in known.split(size):
        # The Jacobian itself needs no more precision than its parameters have.
        jacobian = spectrum_and_jacobian(points[rows], offsets, table)[1]
        jacobian = (jacobian if len(free) == points.shape[1] else jacobian[:, free]).double()
        weighted = jacobian if sample_weights is None else jacobian @ sample_weights
        precision = 1 / variance[rows, None, None]
        factor, failure = torch.linalg.cholesky_ex(precision * (weighted @ jacobian.mT) + prior)
        root = torch.linalg.solve_triangular(factor, identity, upper=False)
        if sample_weights is None:
            squares = root.square().sum(dim=1)
        else:
            covariance = root.mT @ root
            spread = precision * (weighted @ weighted.mT) + prior
            squares = (covariance @ spread @ covariance).diagonal(dim1=1, dim2=2)
        errors[rows] = squares.sqrt().masked_fill(failure[:, None] != 0, torch.nan)
    return dict(zip(table.free_names, errors.to(parameters).T, strict=True))
