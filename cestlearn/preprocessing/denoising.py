"""Denoising by principal components."""

from typing import Literal

import torch
from torch import Tensor

from cestlearn.core.devices import exact_device


def denoise_pca(z: Tensor, rank: int | Literal["median"]) -> tuple[Tensor, int]:
    """Project finite spectra (n_voxels, n_offsets) onto their leading components.

    Returns the spectra and the rank used.
    """
    mean = z.mean(dim=0)
    centred = (z - mean).to(exact_device(z.device)).double()
    eigenvalues, components = torch.linalg.eigh(centred.T @ centred)
    # With few voxels the other eigenvalues are zero, and say nothing about the noise.
    available = max(1, min(len(z) - 1, z.shape[1]))
    kept = median_criterion(eigenvalues[-available:]) if rank == "median" else min(rank, available)
    leading = components[:, -kept:]
    return mean + (centred @ leading @ leading.T).to(z.dtype).to(z.device), kept


def median_criterion(eigenvalues: Tensor) -> int:
    """Count the components that stand out from the noise, judged by the median eigenvalue."""
    eigenvalues = eigenvalues.clamp_min(0)
    roots = eigenvalues.sqrt()
    noise_variance = eigenvalues[roots <= 2 * roots.quantile(0.5)].quantile(0.5)
    return max(1, int((roots >= 1.29 * noise_variance.sqrt()).sum()))
