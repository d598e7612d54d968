"""The first step of `robust`: a Wiener filter that each neighbourhood estimates for itself."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cestlearn.core.devices import batch_size, exact_device
from cestlearn.core.tensors import row_medians
from cestlearn.core.threads import by_batches, one_thread, product
from cestlearn.fitting.methods.layout import Layout, place_in_cell, sum_by_cell

_SIGMA_VOXELS = 2.5
_NOISE_MARGIN = 1.5
"""A direction must vary by this multiple of the noise to count, since estimated variances
scatter, and B0 correction leaves more noise in smooth directions than in rough ones."""
_RANK_MARGIN = 1.33
_MAX_NOISE_OVER_NEIGHBOURS = 4.0
_DOUBT_SIGMA_VOXELS = 1.5
_DOUBT_FROM_SD, _CERTAIN_FROM_SD = 3.0, 5.0
_SMALLEST_VARIANCE = 1e-12
_VOXELS_IN_CPU_CACHE = 2048
_CELLS_PER_BATCH = 256


@dataclass(frozen=True, eq=False)
class Noise:
    """What the principal components of the spectra say about their noise."""

    mean: Tensor
    components: Tensor
    """(n_offsets, rank): the directions in which the spectra vary by more than noise."""
    variance: Tensor
    """(n_voxels, 1), from what lies outside the components, pooled over each neighbourhood."""
    weights: Tensor
    """(n_voxels, 1): each voxel's say in its neighbours' estimates."""
    is_outlier: Tensor
    """(n_voxels, 1): the voxels that their neighbours do not explain."""


def local_mean(values: Tensor, weights: Tensor, layout: Layout | None, sigma: float) -> Tensor:
    """Average `values` (n_voxels, n) around each voxel. Without a layout, all are neighbours."""
    weighted = torch.column_stack([values * weights, weights])
    sums = weighted.sum(dim=0, keepdim=True) if layout is None else layout.blur(weighted, sigma)
    return (sums[:, :-1] / sums[:, -1:]).expand_as(values)


def roughness(z: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Return the median squared step between offsets (n_voxels, 1): about the noise variance."""
    order = offsets_ppm.argsort()

    def of_batch(spectra: Tensor) -> Tensor:
        return row_medians(spectra.gather(1, order.expand_as(spectra)).diff(dim=1).square_())

    size = batch_size(z.device, _VOXELS_IN_CPU_CACHE, 32 * z.shape[1])
    return by_batches(of_batch, size, z)[:, None].clamp_min(_SMALLEST_VARIANCE)


def estimate_noise(z: Tensor, offsets_ppm: Tensor, layout: Layout | None) -> Noise:
    """Split spectra (n_voxels, n_offsets) into principal components and local noise."""
    # The noise of a few very noisy voxels must not pass for components.
    rough = roughness(z - by_batches(row_medians, 8, z.T), offsets_ppm)
    weights = (_MAX_NOISE_OVER_NEIGHBOURS * rough.median() / rough).clamp_max(1)
    with one_thread():
        mean = (weights * z).sum(dim=0) / weights.sum()
        centred = z - mean
        components = _signal_components(centred * weights.sqrt())

    outside = centred.sub_(product(product(centred, components), components.T))
    own = outside.square_().sum(dim=1, keepdim=True) / (z.shape[1] - components.shape[1])
    own = own.clamp_min(_SMALLEST_VARIANCE)
    variance = local_mean(own, (own.median() / own).clamp_max(1), layout, _SIGMA_VOXELS)
    is_outlier = own > _MAX_NOISE_OVER_NEIGHBOURS * variance
    weights = (variance.median() / variance).clamp_max(1) * torch.where(is_outlier, 1e-6, 1.0)
    return Noise(mean, components, variance, weights, is_outlier)


def _signal_components(centred: Tensor) -> Tensor:
    """Return the principal components above the Marchenko-Pastur edge of the noise.

    The median eigenvalue is taken for the noise.
    """
    gram = (centred.T @ centred).cpu().double()
    eigenvalues, vectors = torch.linalg.eigh(gram)
    few, many = sorted((max(len(centred) - 1, 1), centred.shape[1]))
    edge = _RANK_MARGIN * (1 + (few / many) ** 0.5) ** 2 * eigenvalues[-few:].median().abs()
    rank = min(int((eigenvalues > edge).sum()), len(gram) - 1)
    return vectors[:, len(gram) - rank :].to(centred)


def denoise(z: Tensor, noise: Noise, directions: Tensor, layout: Layout | None) -> Tensor:
    """Shrink each spectrum towards its neighbours' mean, except where they vary beyond noise.

    `directions` (n, n_offsets) join the components, which miss what is rare in the whole image.
    Outliers, and regions that the filter would change in other directions, stay as they are.
    """
    basis = torch.linalg.qr(torch.column_stack([directions.T, noise.components])).Q
    scores = product(z - noise.mean, basis)
    around = local_mean(scores, noise.weights, layout, _SIGMA_VOXELS)
    deviations = (scores - around) / noise.variance.sqrt()

    kept = _wiener(deviations, noise.weights, layout)
    denoised = noise.mean + product(around + kept * noise.variance.sqrt(), basis.T)
    denoised = torch.where(noise.is_outlier, z, denoised)
    if layout is None:
        return denoised
    return torch.lerp(denoised, z, _doubt(z - denoised, basis[:, : len(directions)], noise, layout))


def _wiener(deviations: Tensor, weights: Tensor, layout: Layout | None) -> Tensor:
    """Return the signal in `deviations` (n_voxels, rank), whose noise has the variance 1."""
    # The covariance is smooth, so a grid of half the resolution is enough for it.
    coarse, cell = None, deviations.new_zeros(len(deviations), dtype=torch.long)
    if layout is not None:
        coarse, cell = layout.coarsened()
    totals, rank = sum_by_cell(weights, cell), deviations.shape[1]
    slot = place_in_cell(cell)
    members = deviations.new_zeros(len(totals), int(slot.max()) + 1, rank + 1)
    members[cell, slot] = torch.column_stack([deviations, weights])
    row, column = torch.tril_indices(rank, rank, device=cell.device)
    lower_half = row * rank + column

    def scatter(cells: Tensor) -> Tensor:
        values, say = cells.split(rank, dim=2)
        return ((values * say).mT @ values).flatten(1).gather(1, lower_half.expand(len(cells), -1))

    def filtered(cells: Tensor, halves: Tensor) -> Tensor:
        covariance = halves.new_zeros(len(cells), rank * rank)
        covariance.scatter_(1, lower_half.expand_as(halves), halves)
        covariance = covariance.unflatten(1, (rank, rank)).to(exact_device(cells.device))
        variances, axes = (part.to(cells.device) for part in torch.linalg.eigh(covariance))
        gains = 1 - _NOISE_MARGIN / variances.clamp_min(_NOISE_MARGIN)
        return (cells[..., :rank] @ axes * gains[:, None]) @ axes.mT

    size = batch_size(cell.device, _CELLS_PER_BATCH, 64 * rank * rank)
    halves = local_mean(by_batches(scatter, size, members) / totals, totals, coarse, _SIGMA_VOXELS)
    return by_batches(filtered, size, members, halves)[cell, slot]


def _doubt(removed: Tensor, spared: Tensor, noise: Noise, layout: Layout) -> Tensor:
    """From 0 to 1, how surely the filter has removed signal, such as a rare peak, from a region.

    Noise averages out over neighbours, and signal does not. The orthonormal directions `spared` do
    not count.
    """
    removed = removed - product(product(removed, spared), spared.T)
    removed = removed * noise.weights / noise.variance.sqrt()
    sums = (layout.blur(part, _DOUBT_SIGMA_VOXELS) for part in removed.split(8, dim=1))
    power = torch.stack([part.square().sum(dim=1) for part in sums]).sum(dim=0)[:, None]
    # The square of a Gaussian window is a narrower one.
    level = (power / layout.blur(noise.weights.square(), _DOUBT_SIGMA_VOXELS / 2**0.5)) ** (1 / 3)
    excess = level - level.median()
    score = excess / (1.4826 * excess.abs().median() + _SMALLEST_VARIANCE)
    return ((score - _DOUBT_FROM_SD) / (_CERTAIN_FROM_SD - _DOUBT_FROM_SD)).clamp(0, 1)
