"""From spectra to a `Fit`: check the input, run a method on the usable voxels, judge its result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.core.checks import check_water_dip, spectrum_status
from cestlearn.core.errors import InputError, suggest
from cestlearn.core.status import Status, blank_failed, flag
from cestlearn.fitting.fitter import Fitter, Progress, load_backend, silent
from cestlearn.fitting.implicit import differentiable_minimum
from cestlearn.fitting.input_checks import check_normalised, used_offsets
from cestlearn.fitting.methods import kale
from cestlearn.fitting.methods.background import fit_apart_from_background
from cestlearn.fitting.methods.clustering import build_hierarchy
from cestlearn.fitting.methods.ideal import fit_ideal
from cestlearn.fitting.methods.layout import Layout
from cestlearn.fitting.methods.robust import fit_robust
from cestlearn.fitting.result import Fit, r_squared
from cestlearn.fitting.solver import Solution
from cestlearn.physics.pools import PoolTable
from cestlearn.settings.fit_methods import Clustering

KALE_METHODS = ("kale", "kale_groupwise")
METHODS = ("voxelwise", *KALE_METHODS, "ideal", "robust")
MIN_R_SQUARED = 0.5


@dataclass(frozen=True)
class Method:
    name: str = "voxelwise"
    backend: str = "auto"
    clustering: Clustering = Clustering()  # noqa: RUF009  # It is frozen.
    for_difference: bool = False
    """KALE then clusters the offsets that the fit leaves out too, and sets no boxes."""

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise InputError(f"there is no method '{self.name}'. {suggest(self.name, METHODS)}")


class _Estimate(NamedTuple):
    solution: Solution
    spectra: Tensor | None = None
    clusters: Tensor | None = None


def fit_by_method(
    z: Tensor,
    offsets_ppm: Tensor,
    table: PoolTable,
    method: Method,
    *,
    mask: Tensor | None = None,
    voxel_size: Sequence[float] | None = None,
    on_progress: Progress = silent,
) -> Fit:
    """Fit normalised, corrected spectra `z` (..., n_offsets), on their device.

    With a `mask`, `z` is the whole image or holds its rows `image[mask]`.
    """
    backend = load_backend(method.backend, z.device)
    if method.name != "voxelwise" or not torch.is_grad_enabled():
        z, offsets_ppm = z.detach(), offsets_ppm.detach()
    offsets_ppm = offsets_ppm.to(z)
    offsets = offsets_ppm.detach()
    used = used_offsets(offsets, table)
    seen = used | method.for_difference
    rows, shape = z.detach().reshape(-1, len(used)), z.shape[:-1]
    spectra = rows if seen.all() else rows[:, seen]
    inside = None if mask is None else mask.to(z.device)
    status = spectrum_status(spectra)
    if inside is not None and not _holds_rows(shape, inside):
        status, inside = status.masked_fill(~inside.flatten(), Status.OUTSIDE_MASK), None
    check_normalised(spectra, status)
    usable = status == Status.OK
    spectra = spectra if usable.all() else spectra[usable]
    if table.water_index is not None:
        check_water_dip(spectra, offsets[seen])

    on_progress(len(rows) - len(spectra))
    image = usable.view(shape) if inside is None else inside.masked_scatter(inside, usable)
    fitter = Fitter(backend, table, offsets[seen], used[seen])
    solution, shared, clusters = _estimate(spectra, image, voxel_size, method, fitter, on_progress)

    parameters = solution.parameters
    if z.requires_grad or offsets_ppm.requires_grad:
        live = z.reshape(rows.shape)[usable][:, used]
        parameters = differentiable_minimum(parameters, live, offsets_ppm[used], table).to(z)

    def placed(values: Tensor, fill: float = math.nan) -> Tensor:
        everywhere = values.new_full((len(rows), *values.shape[1:]), fill)
        everywhere[usable] = values
        return everywhere.reshape((*shape, *values.shape[1:]))

    explained = placed(r_squared(spectra[:, fitter.used], solution.cost))
    status = flag(status.view(shape), explained < MIN_R_SQUARED, Status.POOR_FIT)
    status = flag(status, ~placed(solution.converged, False), Status.NOT_CONVERGED)
    return Fit(
        table,
        offsets_ppm,
        blank_failed(placed(parameters), status),
        status,
        residual=placed((solution.cost / int(used.sum())).sqrt()),
        r_squared=explained,
        iterations=placed(solution.iterations, 0),
        spectra=z if shared is None else z.masked_scatter(seen, placed(shared)),
        clusters=None if clusters is None else placed(clusters, 0),
    )


def _holds_rows(shape: torch.Size, mask: Tensor) -> bool:
    """Whether spectra of leading `shape` are the mask's voxels, and not its whole image."""
    if shape == (int(mask.sum()),):
        return True
    if shape != mask.shape:
        raise InputError(
            f"the mask has shape {tuple(mask.shape)} and {int(mask.sum())} voxels, but the spectra "
            f"have the leading shape {tuple(shape)}. Give the whole image, or image[mask]."
        )
    return False


def _estimate(
    z: Tensor,
    image: Tensor,
    voxel_size: Sequence[float] | None,
    method: Method,
    fitter: Fitter,
    on_progress: Progress,
) -> _Estimate:
    """`image` marks the voxels whose spectra are the rows of `z`."""
    if method.name == "voxelwise" or len(z) == 0:
        no_clusters = z.new_zeros(0, dtype=torch.long) if method.name in KALE_METHODS else None
        return _Estimate(fitter.free(z, on_progress), clusters=no_clusters)
    if method.name not in KALE_METHODS:
        fit = fit_ideal if method.name == "ideal" else fit_robust
        layout = Layout.of(image, voxel_size)
        return _Estimate(fit_apart_from_background(fit, z, layout, fitter, on_progress))

    matrix_size = math.prod(sorted(image.shape)[-2:])
    hierarchy = build_hierarchy(z, matrix_size, method.clustering, fitter.backend.split_groups)
    boxes = not method.for_difference
    leaves, leaf = kale.fit_clusters(hierarchy, fitter, boxes), hierarchy.leaf_of_voxel
    means = hierarchy.leaves([level.means for level in hierarchy.levels])
    # Numbered by their mean Z, the clusters make a map that shows the anatomy.
    clusters = 1 + means.mean(dim=1).argsort(stable=True).argsort()[leaf]
    if method.name == "kale":
        members = kale.fit_members(z, hierarchy, leaves, fitter, boxes, on_progress)
        return _Estimate(members, clusters=clusters)
    on_progress(len(z))
    by_voxel = leaves.select(leaf)
    cost = fitter.cost(z, by_voxel.parameters)
    return _Estimate(by_voxel._replace(cost=cost), means[leaf], clusters)
