"""KALE: each cluster, and last each voxel, is fitted in a box around its parent's fit.

The Lorentzian difference inherits only the start, so it goes without `boxes`.
"""

import torch
from torch import Tensor

from cestlearn.fitting.fitter import Fitter, Progress
from cestlearn.fitting.methods.clustering import Hierarchy
from cestlearn.fitting.methods.release import release
from cestlearn.fitting.solver import Solution

# Eqs. 5 to 7, in units of lambda. The paper has no baseline here; it moves like an amplitude.
_AMPLITUDE_REACH, _WIDTH_REACH, _CENTER_REACH = 10.0, 100.0, 0.5


def fit_clusters(hierarchy: Hierarchy, fitter: Fitter, boxes: bool) -> Solution:
    """The fit of each leaf's mean spectrum."""
    fits = [fitter.free(hierarchy.levels[0].means)]
    for level in hierarchy.levels[1:]:
        start, reach = fits[-1].parameters[level.parents], _reach(level.largest_sd, fitter, boxes)
        boxed = fitter.boxed(level.means, start, reach)
        fits.append(release(boxed, level.means, fitter, check_all=True) if boxes else boxed)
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
    reach = _reach(
        hierarchy.leaves([level.largest_sd for level in hierarchy.levels]), fitter, boxes
    )
    boxed = fitter.boxed(z, leaves.parameters[leaf], reach[leaf], on_progress)
    return release(boxed, z, fitter, check_all=False) if boxes else boxed


def _reach(largest_sd: Tensor, fitter: Fitter, boxes: bool) -> Tensor:
    per_pool = [_AMPLITUDE_REACH, _WIDTH_REACH, _CENTER_REACH] * len(fitter.table.pools)
    reach = torch.outer(largest_sd, largest_sd.new_tensor([_AMPLITUDE_REACH, *per_pool]))
    return reach if boxes else torch.full_like(reach, torch.inf)
