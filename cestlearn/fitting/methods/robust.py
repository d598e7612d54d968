"""`robust`: fit denoised spectra, then give the amplitudes back what denoising took from them.

Any filter flattens a small lesion. What it removed is still in the data, so it is measured along
each pool's own line, smoothed just enough to lose the noise, and added again.
"""

import torch
from torch import Tensor

from cestlearn.fitting.fitter import Fitter, OnProgress
from cestlearn.fitting.jacobians import spectrum_and_jacobian
from cestlearn.fitting.methods.background import fit_apart_from_background
from cestlearn.fitting.methods.layout import Layout
from cestlearn.fitting.methods.local_filter import Noise, denoise, estimate_noise, local_mean
from cestlearn.fitting.solver import Solution
from cestlearn.fitting.task import Estimate, FitTask

_SIGMA_VOXELS = 1.0
_PASSES = 8
"""Each pass smooths what the earlier ones missed, so that all but the finest detail comes back."""
_OWN_FROM_SD, _OWN_FULLY_FROM_SD = 2.0, 3.5
"""A voxel that stands out this far from its neighbours keeps its own amplitude."""
_RIDGE = 1e-5
_SHAPES = ("_width", "_center", "_share")
_VOXELS_PER_BATCH = 4096


def fit_robust(task: FitTask) -> Estimate:
    """Fit spectra after a local Wiener filter, and restore the detail of their amplitudes."""
    return fit_apart_from_background(_fit_tissue, task)


def _fit_tissue(
    z: Tensor, layout: Layout | None, fitter: Fitter, on_progress: OnProgress
) -> Solution:
    # Lines are linear in the baseline and the amplitudes, and a small change in any model is.
    free = fitter.table.free_names
    sizes = [name for name in free if not name.endswith(_SHAPES)] or free
    linear = [fitter.table.columns.index(name) for name in sizes]

    def lines(parameters: Tensor) -> Tensor:
        return spectrum_and_jacobian(parameters, fitter.offsets_ppm, fitter.table)[1][:, linear]

    noise = estimate_noise(z, fitter.offsets_ppm, layout)
    denoised = denoise(z, noise, lines(fitter.free(noise.mean[None]).parameters)[0], layout)
    pilot = fitter.free(denoised, on_progress)

    batches = [slice(i, i + _VOXELS_PER_BATCH) for i in range(0, len(z), _VOXELS_PER_BATCH)]
    measured = [_measure(lines(pilot.parameters[b]), z[b] - denoised[b]) for b in batches]
    lost, variance_factors = map(torch.cat, zip(*measured, strict=True))
    if layout is not None:  # Without neighbours, nothing tells a lesion from noise: keep it all.
        lost = _without_noise(lost, (noise.variance * variance_factors).sqrt(), noise, layout)

    parameters = pilot.parameters.clone()
    parameters[:, linear] += lost
    parameters = _into_bounds(parameters, linear, fitter.joint)
    return pilot._replace(parameters=parameters, cost=fitter.cost(z, parameters))


def _measure(lines: Tensor, removed: Tensor) -> tuple[Tensor, Tensor]:
    """Return how much of each line `removed` holds, and its variance per unit of noise."""
    gram = lines @ lines.mT
    gram.diagonal(dim1=1, dim2=2).mul_(1 + _RIDGE).add_(_RIDGE)  # Two lines may coincide.
    inverse = torch.linalg.inv(gram)
    return (inverse @ (lines @ removed[..., None]))[..., 0], inverse.diagonal(dim1=1, dim2=2)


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
