"""What a network minimises, and the error that early stopping watches."""

import torch
from torch import Tensor, nn

from cestlearn.core.errors import InputError
from cestlearn.evaluation.error_measures import standardised_error
from cestlearn.models.network import Network
from cestlearn.physics.signal_model import SignalModel

_FLOOR = 1e-7
"""Keeps the logarithm of a perfect fit finite."""


class Objective(nn.Module):
    """A loss, called as `objective(network, x, y)` with a batch in its own units."""

    error_power = 1
    """1 if `error` is a mean over voxels, and 2 if it is a root mean square."""

    def error(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """Return the validation error of a batch, which by default is its loss."""
        return self(network, x, y)


class Supervised(Objective):
    """The squared error of the standardised targets, or their Gaussian negative log-likelihood.

    Each term of the likelihood weighs by its detached variance to the power `beta`. Otherwise the
    network gives up on hard voxels (Seitzer et al., ICLR 2022). `weights` (n_targets,) say how
    much each target counts in `error`. By default all count alike.
    """

    error_power = 2
    weights: Tensor | None

    def __init__(self, beta: float, weights: Tensor | None = None):
        super().__init__()
        self.beta = beta
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """Return the likelihood's loss if the network predicts deviations, or else the square's."""
        squares, sd = self._squares(network, x, y)
        if sd is None:
            return squares.mean()
        return ((0.5 * squares / sd.square() + sd.log()) * sd.detach() ** (2 * self.beta)).mean()

    def error(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """Return the standardised RMS error. The deviations are calibrated later, and left out."""
        squares = self._squares(network, x, y)[0].mean(dim=0)
        return standardised_error(squares, weights=self.weights)

    def _squares(self, network: Network, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor | None]:
        values, sd = network.estimate(network.standardise(x))
        if y.shape != values.shape:
            raise InputError(
                f"y has shape {tuple(y.shape)}, but the network predicts {tuple(values.shape)}."
            )
        return (values - network.standardise_targets(y)).square(), sd


class Selective(Supervised):
    """The squared error of the targets that drive a selection."""

    def forward(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """Return the square of `error`."""
        return self.error(network, x, y).square()


class SpectrumMisfit(Objective):
    """The fit's own cost, for the Lorentzians of the predicted parameters.

    `y` holds each voxel's corrected spectrum, then any B0 shift that corrected it. The logarithm
    leaves each voxel's minimum where it is, and keeps voxels that the model cannot fit from
    outweighing the rest.
    """

    offsets_ppm: Tensor
    fixed: Tensor
    placement: Tensor

    def __init__(self, table: SignalModel, offsets_ppm: Tensor):
        super().__init__()
        self.table = table
        start, lower, upper = torch.tensor(table.limits, dtype=torch.float32)
        self.register_buffer("offsets_ppm", offsets_ppm.float(), persistent=False)
        self.register_buffer("fixed", start * (lower == upper), persistent=False)
        self.register_buffer("placement", torch.eye(len(start))[lower < upper], persistent=False)

    def forward(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """Return the mean logarithm of the spectra's misfit, plus the error of the B0 shift."""
        predicted, n_free, n_offsets = network(x), len(self.placement), len(self.offsets_ppm)
        parameters = self.fixed + predicted[:, :n_free] @ self.placement
        misfit = self.table.spectrum(parameters, self.offsets_ppm) - y[:, :n_offsets]
        shift_error = (predicted[:, n_free:] - y[:, n_offsets:]).abs().sum(dim=1)
        return ((misfit.square().mean(dim=1) + _FLOOR).log() + 3 * shift_error).mean()
