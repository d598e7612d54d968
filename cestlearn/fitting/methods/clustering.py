"""KALE's hierarchy: k-means, breadth first, until each cluster is uniform or small enough."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cestlearn.fitting.backends.kmeans import SplitGroups
from cestlearn.settings.fit_methods import Clustering

# The KALE paper's [R_S, R_N] stop about here: [120, 50] at 256 x 256, and [76, 13] at 64 x 64.
DEFAULT_SPREAD = 0.0025
DEFAULT_SIZE = 25


@dataclass(frozen=True, eq=False)
class ClusterLevel:
    """The clusters at one depth, one per row."""

    parents: Tensor
    """Rows of the level above. At the top they are all 0, for the root."""
    means: Tensor
    largest_sd: Tensor
    """Lambda of Eq. 8: the largest standard deviation at any offset."""
    is_leaf: Tensor


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The clusters at every depth. Those that are not split any further are its leaves."""

    levels: tuple[ClusterLevel, ...]
    leaf_of_voxel: Tensor
    """Leaves count from 0, level by level."""

    def leaves(self, by_level: list[Tensor]) -> Tensor:
        """Pick the leaves' rows from values for every cluster of each level."""
        return torch.cat(by_level)[torch.cat([level.is_leaf for level in self.levels])]

    @property
    def leaf_means(self) -> Tensor:
        """The mean spectrum of each leaf: (n_leaves, n_offsets)."""
        return self.leaves([level.means for level in self.levels])

    @property
    def cluster_numbers(self) -> Tensor:
        """Each voxel's leaf, numbered from 1 by mean Z so that their map shows the anatomy."""
        return 1 + self.leaf_means.mean(dim=1).argsort(stable=True).argsort()[self.leaf_of_voxel]


def build_hierarchy(
    z: Tensor, matrix_size: int, clustering: Clustering, split_groups: SplitGroups
) -> Hierarchy:
    """Cluster finite spectra (n_voxels, n_offsets). The root is always split."""
    k, r_s, r_n = int(clustering.k), clustering.r_s, clustering.r_n
    min_spread = DEFAULT_SPREAD if r_s is None else float(z.std()) / r_s
    min_size = DEFAULT_SIZE if r_n is None else matrix_size / r_n / r_n
    generator = torch.Generator().manual_seed(int(clustering.seed))

    rows = torch.arange(len(z), device=z.device)
    leaf_of_voxel = torch.empty_like(rows)
    sizes, parents = rows.new_tensor([len(z)]), rows.new_tensor([0])
    levels, n_leaves = [], 0
    while len(rows):
        parts = split_groups(z, rows, sizes, torch.rand(len(sizes), k, generator=generator).to(z))
        present = parts.sizes > 0
        group = present.nonzero()[:, 0]
        counts, deviations = parts.sizes[present], parts.deviations[present]
        is_leaf = (deviations.mean(dim=1) < min_spread) | (counts < max(min_size, 2))
        is_leaf |= counts == sizes[group]  # Its spectra are identical, so no split can succeed.
        largest_sd = deviations.amax(dim=1)
        levels.append(ClusterLevel(parents[group], parts.means[present], largest_sd, is_leaf))

        numbers = (present.flatten().cumsum(0) - 1).view_as(present)
        cluster = numbers.take(k * torch.repeat_interleave(sizes) + parts.of_row)
        # The voxels of the other clusters get their number later.
        leaf_of_voxel.scatter_(0, rows, (n_leaves + is_leaf.cumsum(0) - 1).take(cluster))
        n_leaves += int(is_leaf.sum())
        sizes, parents = counts[~is_leaf], (~is_leaf).nonzero()[:, 0]
        leaves_last = cluster.masked_fill(is_leaf.take(cluster), len(is_leaf))
        rows = rows.take(_stable_order(leaves_last)[: int(sizes.sum())])
    return Hierarchy(tuple(levels), leaf_of_voxel)


def _stable_order(keys: Tensor) -> Tensor:
    """Return the indices that sort `keys`. On a CPU, NumPy is several times quicker."""
    if keys.is_cpu:
        small = keys.numpy().astype(np.min_scalar_type(int(keys.max())))  # For a radix sort.
        return torch.from_numpy(np.argsort(small, kind="stable"))
    return keys.argsort(stable=True)
