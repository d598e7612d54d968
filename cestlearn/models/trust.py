"""How far to trust a prediction: its distance from the training data, and its likely error."""

import torch
from torch import Tensor, nn


class Domain(nn.Module):
    """The training voxels, as a few Gaussian clusters of standardised inputs.

    One Gaussian would span all tissues and B0 shifts, and so take in most lesions too.
    """

    centres: Tensor
    whitening: Tensor
    limit: Tensor

    def __init__(self, n_clusters: int, n_inputs: int):
        super().__init__()
        self.register_buffer("centres", torch.zeros(n_clusters, n_inputs))
        self.register_buffer("whitening", torch.zeros(n_clusters, n_inputs, n_inputs))
        self.register_buffer("limit", torch.ones(()))

    def forward(self, standardised: Tensor) -> Tensor:
        """(..., n_clusters): the RMS Mahalanobis distances, as multiples of `limit`."""
        x = standardised.to(self.centres.dtype)
        squares = [
            ((x - centre) @ whitening).square().mean(dim=-1)
            for centre, whitening in zip(self.centres, self.whitening, strict=True)
        ]
        return torch.stack(squares, dim=-1).sqrt() / self.limit


class Trust(nn.Module):
    """sd = scale * spread * max(1, outlier score), in the targets' own units.

    The spread is the model's own standard deviation. For a model without one it is learned from
    the residuals, as a power law of the distances to the domain's clusters.
    """

    weight: Tensor
    spread_range: Tensor
    scale: Tensor

    def __init__(self, domain: Domain, n_targets: int):
        super().__init__()
        self.domain = domain
        self.register_buffer("weight", torch.zeros(len(domain.centres) + 1, n_targets))
        self.register_buffer("spread_range", torch.zeros(2, n_targets))
        self.register_buffer("scale", torch.ones(n_targets))

    @staticmethod
    def features(distances: Tensor) -> Tensor:
        return torch.cat([(distances + 0.1).log(), torch.ones_like(distances[..., :1])], dim=-1)

    def forward(self, standardised: Tensor, own_sd: Tensor | None) -> tuple[Tensor, Tensor]:
        """The standard deviations (..., n_targets) and the outlier score (...)."""
        distances = self.domain(standardised)
        score = distances.amin(dim=-1)
        if own_sd is None:
            # Held within its range in training, so that no lesion looks certain by extrapolation.
            low, high = self.spread_range
            own_sd = (self.features(distances) @ self.weight).clamp(low, high).exp()
        return self.scale * own_sd * score.clamp_min(1)[..., None], score
