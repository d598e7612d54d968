"""KALE: each cluster, and last each voxel, is fitted in a box around its parent's fit.

The reference fit of a Lorentzian difference inherits only the start, and has no boxes.
"""

import math

import torch
from torch import Tensor

from cestlearn.fitting.methods.clustering import Hierarchy, build_hierarchy
from cestlearn.fitting.methods.release import box_or_free, release
from cestlearn.fitting.solver import Solution
from cestlearn.fitting.task import Estimate, FitTask

# Eqs. 5 to 7 of the KALE paper, in units of lambda. They lack the baseline, which moves like an
# amplitude here.
_REACH = {"baseline": 10.0, "amplitude": 10.0, "width": 100.0, "center": 0.5}
_REACH_IN_RANGES = 50.0
"""Any other parameter may cross the same share of its range as an amide's amplitude."""


def fit_kale(task: FitTask) -> Estimate:
    """Fit each voxel in the box of its cluster."""
    return task.in_solvers_precision(_fit_voxels)


def _fit_voxels(task: FitTask) -> Estimate:
    hierarchy, leaves = _fit_clusters(task)
    leaf = hierarchy.leaf_of_voxel
    reach = _reach(hierarchy.leaves([level.largest_sd for level in hierarchy.levels]), task)
    start, reach = (rows.index_select(0, leaf) for rows in (leaves.parameters, reach))
    found = task.fitter.boxed(task.z, start, reach, task.on_progress)
    if not task.for_difference:
        found = release(found, task.z, task.fitter, check_all=False)
    return Estimate(found, clusters=hierarchy.cluster_numbers)


def fit_groupwise(task: FitTask) -> Estimate:
    """Give each voxel the fit of its cluster's mean spectrum."""
    hierarchy, leaves = _fit_clusters(task)
    found = leaves.select(hierarchy.leaf_of_voxel)
    found = found._replace(cost=task.fitter.cost(task.z, found.parameters))
    task.on_progress(len(task.z))
    return Estimate(found, hierarchy.leaf_means[hierarchy.leaf_of_voxel], hierarchy.cluster_numbers)


def _fit_clusters(task: FitTask) -> tuple[Hierarchy, Solution]:
    """Cluster the spectra, and fit the mean spectrum of each leaf."""
    fitter, matrix_size = task.fitter, math.prod(sorted(task.mask.shape)[-2:])
    hierarchy = build_hierarchy(task.z, matrix_size, task.clustering, fitter.backend.split_groups)
    levels = hierarchy.levels
    # Free fits wait for no parent, so one call of the solver does those of every level.
    means = [level.means for level in levels[: 1 if task.for_difference else None]]
    by_level = (field.split(list(map(len, means))) for field in fitter.free(torch.cat(means)))
    free = list(map(Solution, *by_level))
    fits = free[:1]
    for depth, level in enumerate(levels[1:], 1):
        start = fits[-1].parameters[level.parents]
        found = fitter.boxed(level.means, start, _reach(level.largest_sd, task))
        fits.append(found if task.for_difference else box_or_free(found, free[depth]))
    fields = (hierarchy.leaves(list(field)) for field in zip(*fits, strict=True))
    return hierarchy, Solution(*fields)


def _reach(largest_sd: Tensor, task: FitTask) -> Tensor:
    factors = [
        _REACH.get(name.rpartition("_")[2], _REACH_IN_RANGES * (one.upper - one.lower))
        for name, one in task.fitter.table.parameters.items()
    ]
    reach = torch.outer(largest_sd, largest_sd.new_tensor(factors))
    return torch.full_like(reach, torch.inf) if task.for_difference else reach
