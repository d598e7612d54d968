"""KALE: each cluster, and last each voxel, is fitted in a box around its parent's fit.

The Lorentzian difference inherits only the start, so it goes without `boxes`.
"""

import torch
from torch import Tensor

from cestlearn.fitting.clustering import Hierarchy, Level
from cestlearn.fitting.fitter import Fitter, Progress
from cestlearn.fitting.solver import Solution

# Eqs. 5 to 7, in units of lambda. The paper has no baseline here; it moves like an amplitude.
_AMPLITUDE_REACH, _WIDTH_REACH, _CENTER_REACH = 10.0, 100.0, 0.5
_MAX_DISTANCE_FROM_PARENT = 5.0
"""In units of lambda. The box of a cluster that lies further off might not hold its fit."""


def fit_clusters(hierarchy: Hierarchy, fitter: Fitter, boxes: bool) -> Solution:
    """The fit of each leaf's mean spectrum."""
    fits = [fitter.free(hierarchy.levels[0].means)]
    for above, level in zip(hierarchy.levels, hierarchy.levels[1:], strict=False):
        fits.append(_fit_level(level, above, fits[-1], fitter, boxes))
    return Solution(*(hierarchy.leaves(list(field)) for field in zip(*fits, strict=True)))


def fit_members(
    z: Tensor,
    hierarchy: Hierarchy,
    leaves: Solution,
    fitter: Fitter,
    boxes: bool,
    on_progress: Progress,
) -> Solution:
    """The fit of each voxel, in the box of its leaf."""
    leaf = hierarchy.leaf_of_voxel
    largest_sd = hierarchy.leaves([level.largest_sd for level in hierarchy.levels])
    reach = _reach(largest_sd, fitter, boxes)
    return fitter.boxed(z, leaves.parameters[leaf], reach[leaf], on_progress)


def _fit_level(
    level: Level, above: Level, inherited: Solution, fitter: Fitter, boxes: bool
) -> Solution:
    start = inherited.parameters[level.parents]
    boxed = fitter.boxed(level.means, start, _reach(level.largest_sd, fitter, boxes))
    # The paper's box would hand an outlier, or a tube of uniform liquid, its parent's values.
    distance = (level.means - above.means[level.parents]).abs().amax(dim=1)
    unlike = (distance > _MAX_DISTANCE_FROM_PARENT * level.largest_sd).nonzero()[:, 0]
    return boxed.with_rows(unlike, fitter.free(level.means[unlike])) if len(unlike) else boxed


def _reach(largest_sd: Tensor, fitter: Fitter, boxes: bool) -> Tensor:
    per_pool = [_AMPLITUDE_REACH, _WIDTH_REACH, _CENTER_REACH] * len(fitter.table.pools)
    reach = torch.outer(largest_sd, largest_sd.new_tensor([_AMPLITUDE_REACH, *per_pool]))
    return reach if boxes else torch.full_like(reach, torch.inf)
