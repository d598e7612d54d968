"""What a network minimises, and the error that early stopping watches."""

import torch
from torch import Tensor, nn

from cestlearn.models.network import Network
from cestlearn.physics.lorentzian import z_spectrum
from cestlearn.physics.pools import PoolTable

_FLOOR = 1e-7
"""Keeps the logarithm of a perfect fit finite."""


class Objective(nn.Module):
    """Calling it gives the loss."""

    def error(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        return self(network, x, y)


class Supervised(Objective):
    """The squared error of the standardised targets, or their Gaussian negative log-likelihood.

    Each term of the likelihood weighs by its detached variance to the power `beta`. Otherwise the
    network gives up on hard voxels (Seitzer et al., ICLR 2022).
    """

    weights: Tensor

    def __init__(self, beta: float, weights: Tensor):
        """`weights` say how much each target counts in `error`."""
        super().__init__()
        self.beta = beta
        self.register_buffer("weights", weights / weights.sum())

    def forward(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        squares, sd = self._squares(network, x, y)
        if sd is None:
            return squares.mean()
        return ((0.5 * squares / sd.square() + sd.log()) * sd.detach() ** (2 * self.beta)).mean()

    def error(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """The standardised error. The deviations are calibrated later, so they do not count."""
        return (self._squares(network, x, y)[0].mean(dim=0) @ self.weights).sqrt()

    def _squares(self, network: Network, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor | None]:
        values, sd = network.estimate(network.standardise(x))
        # A constant target has the scale 0.
        wanted = ((y - network.target_mean) / network.target_scale).nan_to_num(0, 0, 0)
        return (values - wanted).square(), sd


class Selective(Supervised):
    """The squared error of the targets that drive a selection."""

    def forward(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        return self.error(network, x, y).square()


class Reconstruction(Objective):
    """The fit's own cost, for the Lorentzians of the predicted parameters.

    `y` holds each voxel's corrected spectrum, then any B0 shift that corrected it. The logarithm
    leaves each voxel's minimum where it is, and keeps voxels that no Lorentzian fits from
    outweighing the rest.
    """

    offsets_ppm: Tensor
    fixed: Tensor
    placement: Tensor

    def __init__(self, table: PoolTable, offsets_ppm: Tensor):
        super().__init__()
        self.table = table
        start, lower, upper = torch.tensor(table.limits, dtype=torch.float32)
        self.register_buffer("offsets_ppm", offsets_ppm.float())
        self.register_buffer("fixed", start * (lower == upper))
        self.register_buffer("placement", torch.eye(len(start))[lower < upper])

    def forward(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        predicted, n_free, n_offsets = network(x), len(self.placement), len(self.offsets_ppm)
        parameters = self.fixed + predicted[:, :n_free] @ self.placement
        misfit = z_spectrum(parameters, self.offsets_ppm, self.table) - y[:, :n_offsets]
        shift_error = (predicted[:, n_free:] - y[:, n_offsets:]).abs().sum(dim=1)
        return ((misfit.square().mean(dim=1) + _FLOOR).log() + 3 * shift_error).mean()
