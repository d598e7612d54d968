"""k-means in torch, for any device. Groups of similar size are padded to share batched products."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cestlearn.fitting.backends.kmeans import LLOYD_STEPS, Parts

_MAX_PADDING = 1.5
_ROWS_IN_CPU_CACHE = 16384


def split_groups(z: Tensor, rows: Tensor, sizes: Tensor, draws: Tensor) -> Parts:
    """Split each group of spectra in k, as `kmeans` describes."""
    k, firsts = draws.shape[1], sizes.cumsum(0) - sizes
    parts = Parts.blank(z, rows, draws)
    for groups, length in _batches(sizes, k):
        slots = torch.arange(length, device=z.device)
        filled = slots < sizes[groups, None]
        places = firsts[groups, None] + slots * filled
        x = z.index_select(0, rows[places].flatten()).unflatten(0, places.shape)
        # Distances come from dot products, which keep their precision only near the origin.
        origin = x[:, :1].clone()
        x -= origin
        squares, weights = x.square(), filled.to(z)
        centres, alive = _seed(x, squares.sum(dim=2), weights, draws[groups])
        nearest = _lloyd(x, weights, centres, alive)

        members = (nearest[:, None] == torch.arange(k, device=z.device)[:, None]) * weights[:, None]
        counts = members.sum(dim=2, keepdim=True)
        means = members @ x / counts.clamp_min(1)
        scatter = (members @ squares - counts * means.square()).clamp_min(0)
        parts.of_row[places[filled]] = nearest[filled]
        parts.sizes[groups], parts.means[groups] = counts[..., 0].long(), means + origin
        parts.deviations[groups] = (scatter / (counts - 1).clamp_min(1)).sqrt()
    return parts


def _batches(sizes: Tensor, k: int) -> Iterator[tuple[Tensor, int]]:
    """Yield groups of similar size, and the size of the largest among them."""
    ascending, order = sizes.cpu().sort(stable=True)
    budget = _ROWS_IN_CPU_CACHE * (1 if sizes.is_cpu else 64)
    end = len(sizes)
    while end:
        length = int(ascending[end - 1])
        similar = int(torch.searchsorted(ascending, int(length / _MAX_PADDING)))
        start = max(similar, end - max(1, budget // max(length, k)))
        yield order[start:end].to(sizes.device), length
        end = start


def _seed(x: Tensor, norms: Tensor, weights: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Draw the first centres, and mark each that differs from the earlier ones."""
    groups = torch.arange(len(x), device=x.device)
    centres, alive = [], []
    odds, distance = weights, torch.full_like(norms, torch.inf)
    for draw in draws.T:
        ladder = odds.cumsum(dim=1)
        chosen = torch.searchsorted(ladder, draw[:, None] * ladder[:, -1:], right=True)[:, 0]
        chosen = chosen.clamp_max(x.shape[1] - 1)
        centres.append(x[groups, chosen])
        alive.append(odds[groups, chosen] > 0)
        products = (centres[-1][:, None] @ x.mT)[:, 0]
        own = (norms - 2 * products + norms[groups, chosen, None]).clamp_min(0)
        distance = torch.minimum(distance, own)
        odds = distance * weights
    return torch.stack(centres, dim=1), torch.stack(alive, dim=1)


def _lloyd(x: Tensor, weights: Tensor, centres: Tensor, alive: Tensor) -> Tensor:
    """Take Lloyd's steps, and return each spectrum's nearest centre (n_groups, length)."""

    def scores() -> Tensor:
        """The squared distance to each centre, but for a term that all centres share."""
        norms = centres.square().sum(dim=2).masked_fill_(~alive, torch.inf)
        return torch.baddbmm(norms[..., None], centres, x.mT, alpha=-2)

    for _ in range(LLOYD_STEPS):
        members = scores()
        # Far quicker than argmin. A tie counts for both centres, until the last assignment.
        members.eq_(members.amin(dim=1, keepdim=True)).mul_(weights[:, None])
        counts = members.sum(dim=2, keepdim=True)
        centres, alive = (members @ x).div_(counts.clamp_min(1)), counts[..., 0] > 0
    return scores().min(dim=1).indices
