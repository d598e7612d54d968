"""Keeping voxels of pure noise away from the methods that share between neighbours."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from cestlearn.fitting.fitter import Fitter, OnProgress
from cestlearn.fitting.methods.layout import Layout
from cestlearn.fitting.methods.local_filter import roughness
from cestlearn.fitting.solver import Solution
from cestlearn.fitting.task import Estimate, FitTask

_MAX_NOISE_SHARE_OF_VARIANCE = 0.2


def fit_apart_from_background(
    fit: Callable[[Tensor, Layout | None, Fitter, OnProgress], Solution], task: FitTask
) -> Estimate:
    """Fit the background voxel by voxel, which will flag it, and the other voxels with `fit`."""
    z, layout, fitter = task.z, task.layout, task.fitter
    noise = roughness(z, fitter.offsets_ppm)[:, 0]
    # `var` takes several times as long.
    variance = (z - z.mean(dim=1, keepdim=True)).square_().sum(dim=1) / (z.shape[1] - 1)
    background = noise > _MAX_NOISE_SHARE_OF_VARIANCE * variance
    if not background.any():
        return Estimate(fit(z, layout, fitter, task.on_progress))
    alone = fitter.free(z[background], task.on_progress)
    if background.all():
        return Estimate(alone)
    if layout is not None:
        layout = replace(layout, mask=layout.mask.masked_scatter(layout.mask, ~background))
    joined = Solution.joined([fit(z[~background], layout, fitter, task.on_progress), alone])
    original_order = background.byte().argsort(stable=True).argsort()
    return Estimate(joined.select(original_order))
