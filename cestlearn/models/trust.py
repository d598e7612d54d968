"""How far to trust a prediction: its distance from the training data, and its likely error."""

import torch
from torch import Tensor, nn

_FULL_LESION = 2.0
"""The distance from healthy amplitudes beyond which the intervals grow no further."""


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
        """Return the RMS Mahalanobis distances (..., n_clusters), as multiples of `limit`."""
        x = standardised.to(self.centres.dtype)
        squares = [
            ((x - centre) @ whitening).square().mean(dim=-1)
            for centre, whitening in zip(self.centres, self.whitening, strict=True)
        ]
        return torch.stack(squares, dim=-1).sqrt() / self.limit


class Disease(nn.Module):
    """Widens the intervals of voxels whose predicted amplitudes are unlike healthy tissue's.

    A real lesion also changes line shapes, in ways that no training voxel shows. Its errors
    therefore grow with its strength, even where its inputs look familiar.
    """

    columns: Tensor
    growth: Tensor

    def __init__(self, healthy: Domain, n_targets: int):
        """`healthy` describes the standardised predictions of the targets `columns`."""
        super().__init__()
        self.healthy = healthy
        self.register_buffer("columns", torch.arange(healthy.centres.shape[1]))
        self.register_buffer("growth", torch.ones(n_targets))

    def forward(self, values: Tensor) -> Tensor:
        """Return the factors (..., n_targets) by which the standardised `values` widen."""
        distance = self.healthy(values.index_select(-1, self.columns)).amin(dim=-1, keepdim=True)
        return (1 + self.growth * distance.clamp_max(_FULL_LESION).square()).sqrt()


class Trust(nn.Module):
    """Gives each prediction a standard deviation in its units, and each voxel an outlier score.

    sd = scale * spread * max(1, outlier score, factor of disease)

    The spread is the model's own standard deviation. For a model without one it is learned from
    the residuals, as a power law of the distances to the domain's clusters.
    """

    weight: Tensor
    spread_range: Tensor
    scale: Tensor

    def __init__(self, domain: Domain, n_targets: int):
        super().__init__()
        self.domain = domain
        self.disease: Disease | None = None
        self.register_buffer("weight", torch.zeros(len(domain.centres) + 1, n_targets))
        self.register_buffer("spread_range", torch.zeros(2, n_targets))
        self.register_buffer("scale", torch.ones(n_targets))

    @staticmethod
    def features(distances: Tensor) -> Tensor:
        """Return the terms (..., n_clusters + 1) in which the logarithm of the spread is linear."""
        return torch.cat([(distances + 0.1).log(), torch.ones_like(distances[..., :1])], dim=-1)

    def forward(
        self, standardised: Tensor, values: Tensor, own_sd: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the standard deviations (..., n_targets) and the outlier score (...).

        `values` and `own_sd` are what the model estimates from the `standardised` inputs.
        """
        distances = self.domain(standardised)
        score = distances.amin(dim=-1)
        if own_sd is None:
            # Held within its range in training, so that no lesion looks certain by extrapolation.
            low, high = self.spread_range
            own_sd = (self.features(distances) @ self.weight).clamp(low, high).exp()
        widening = score.clamp_min(1)[..., None]
        if self.disease:
            widening = torch.maximum(widening, self.disease(values))
        return self.scale * own_sd * widening, score
