"""`robust`: fit denoised spectra, then give the amplitudes back what denoising took from them.

Any filter flattens a small lesion. What it removed is still in the data, so it is measured along
each pool's own line, smoothed just enough to lose the noise, and added again.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from cestlearn.core.devices import batch_size
from cestlearn.core.threads import by_batches
from cestlearn.fitting.fitter import Fitter, OnProgress
from cestlearn.fitting.jacobians import linearised
from cestlearn.fitting.methods.background import fit_apart_from_background
from cestlearn.fitting.methods.layout import Layout
from cestlearn.fitting.methods.local_filter import Noise, denoise, estimate_noise, local_mean
from cestlearn.fitting.solver import Solution
from cestlearn.fitting.task import Estimate, FitTask
from cestlearn.physics.pools import PoolTable

_SIGMA_VOXELS = 1.0
_PASSES = 8
"""Each pass smooths what the earlier ones missed, so that all but the finest detail comes back."""
_OWN_FROM_SD, _OWN_FULLY_FROM_SD = 2.0, 3.5
"""A voxel that stands out this far from its neighbours keeps its own amplitude."""
_RIDGE = 1e-5
_SHAPES = ("_width", "_center", "_share")
_VOXELS_PER_BATCH = 32768
_VOXELS_IN_CPU_CACHE = 1024


def fit_robust(task: FitTask) -> Estimate:
    """Fit spectra after a local Wiener filter, and restore the detail of their amplitudes."""
    return task.in_solvers_precision(partial(fit_apart_from_background, _fit_tissue))


def _fit_tissue(
    z: Tensor, layout: Layout | None, fitter: Fitter, on_progress: OnProgress
) -> Solution:
    # Lines are linear in the baseline and the amplitudes, and a small change in any model is.
    free = fitter.table.free_names
    sizes = [name for name in free if not name.endswith(_SHAPES)] or free
    linear = [fitter.table.columns.index(name) for name in sizes]

    noise = estimate_noise(z, fitter.offsets_ppm, layout)
    typical = fitter.free(noise.mean[None]).parameters
    lines = _lines_of(sizes, fitter, typical)
    denoised = denoise(z, noise, lines(typical)[0], layout)
    pilot = fitter.free(denoised, on_progress)

    size = batch_size(z.device, _VOXELS_IN_CPU_CACHE, 32 * len(free) * z.shape[1])
    lost, variance_factors = by_batches(
        lambda found, raw, clean: _measure(lines(found), raw - clean),
        size, pilot.parameters, z, denoised,
    ).unbind(1)  # fmt: skip
    if layout is not None:  # Without neighbours, nothing tells a lesion from noise: keep it all.
        lost = _without_noise(lost, (noise.variance * variance_factors).sqrt(), noise, layout)

    parameters = pilot.parameters.clone()
    parameters[:, linear] += lost
    parameters = _into_bounds(parameters, linear, fitter.joint)
    return pilot._replace(parameters=parameters, cost=fitter.cost(z, parameters))


def _lines_of(sizes: Sequence[str], fitter: Fitter, sample: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function from parameters to the slopes of Z by `sizes`: (n, n_sizes, n_offsets)."""
    model, offsets = fitter.table, fitter.offsets_ppm
    if not isinstance(model, PoolTable) or any(name.endswith(_SHAPES) for name in sizes):
        derive = linearised(model, offsets, sizes, sample)
        return lambda parameters: derive(parameters)[1]
    names = ["baseline", *model.strengths.values()]
    amplitudes = torch.tensor([model.columns.index(name) for name in names[1:]]).to(sample.device)
    wanted = torch.tensor([names.index(name) for name in sizes]).to(sample.device)

    def lines(parameters: Tensor) -> Tensor:
        dips = model.parts(parameters.index_fill(1, amplitudes, -1), offsets)
        return torch.cat([torch.ones_like(dips[:, :1]), dips], dim=1).index_select(1, wanted)

    return lines


def _measure(lines: Tensor, removed: Tensor) -> Tensor:
    """Return how much of each line `removed` holds, and its variance per unit of noise.

    The result is (n, 2, n_lines).
    """
    gram = lines @ lines.mT
    gram.diagonal(dim1=1, dim2=2).mul_(1 + _RIDGE).add_(_RIDGE)  # Two lines may coincide.
    inverse = torch.linalg.inv(gram)
    amounts = (inverse * (lines * removed[:, None]).sum(dim=2)[:, None]).sum(dim=2)
    return torch.stack([amounts, inverse.diagonal(dim1=1, dim2=2)], dim=1)


def _without_noise(lost: Tensor, sd: Tensor, noise: Noise, layout: Layout) -> Tensor:
    smooth = torch.zeros_like(lost)
    for _ in range(_PASSES):
        smooth += local_mean(lost - smooth, noise.weights, layout, _SIGMA_VOXELS)
    own = ((lost - smooth).abs() / sd - _OWN_FROM_SD) / (_OWN_FULLY_FROM_SD - _OWN_FROM_SD)
    return torch.lerp(smooth, lost, own.clamp(0, 1)).masked_fill(noise.is_outlier, 0)


def _into_bounds(parameters: Tensor, linear: list[int], fitter: Fitter) -> Tensor:
    """Find the amplitudes within bounds whose spectrum is nearest to that of `parameters`.

    Clipping alone would shift the spectrum where two errors cancel, as MT's and the baseline's do.
    """
    _, lower, upper = parameters.new_tensor(fitter.table.limits)
    clipped = parameters.clamp(lower, upper)
    reach = torch.zeros_like(lower)
    reach[linear] = (upper - lower)[linear]
    for rows in (clipped != parameters).any(dim=1).nonzero()[:, 0].split(_VOXELS_PER_BATCH):
        wanted = fitter.table.spectrum(parameters[rows], fitter.offsets_ppm)
        clipped[rows] = fitter.boxed(wanted, clipped[rows], reach.expand(len(rows), -1)).parameters
    return clipped
