"""From spectra to a `Fit`: check the input, run a method on the usable voxels, judge its result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cestlearn.core.checks import check_water_dip, spectrum_status
from cestlearn.core.errors import InputError
from cestlearn.core.precision import full_precision
from cestlearn.core.status import Status, blank_failed, flag
from cestlearn.core.tensors import some_rows
from cestlearn.fitting.fitter import Fitter, OnProgress, load_backend, silent
from cestlearn.fitting.implicit import differentiable_minimum
from cestlearn.fitting.input_checks import check_formula, check_normalised, included, used_offsets
from cestlearn.fitting.known import Known, bind, known_in
from cestlearn.fitting.result import Fit, r_squared
from cestlearn.fitting.task import FitTask, run_method, with_own_values
from cestlearn.physics.signal_model import WATER, SignalModel
from cestlearn.settings.fit_methods import BACKENDS, FIT_METHODS, VOXELWISE, Clustering, FitMethod

MIN_R_SQUARED = 0.5
_VOXELS_FOR_DIP = 8192


@dataclass(frozen=True)
class Method:
    """A choice of fit method and back end, by name, with KALE's settings."""

    name: str = VOXELWISE.name
    backend: str = BACKENDS[0]
    clustering: Clustering = Clustering()  # noqa: RUF009  # It is frozen.
    for_difference: bool = False
    """Whether the method also sees the offsets that the fit leaves out, for KALE to cluster."""

    def __post_init__(self) -> None:
        FIT_METHODS.choose(self.name)

    @property
    def entry(self) -> FitMethod:
        """The method's function and traits."""
        return FIT_METHODS[self.name]

    @property
    def for_reference(self) -> "Method":
        """This method if it can fit a Lorentzian difference's reference, or else the voxel-wise."""
        return self if self.entry.fits_difference else replace(self, name=VOXELWISE.name)


@full_precision()
def fit_by_method(
    z: Tensor,
    offsets_ppm: Tensor,
    table: SignalModel,
    method: Method,
    *,
    mask: Tensor | None = None,
    voxel_size: Sequence[float] | None = None,
    on_progress: OnProgress = silent,
    known: Known | None = None,
) -> Fit:
    """Fit normalised, corrected spectra `z` (..., n_offsets), on their device.

    With a `mask`, `z` is the whole image or holds its rows `image[mask]`. `known` has what the
    model `needs`, unless the model has been given it.
    """
    backend = load_backend(method.backend, z.device)
    if not (method.entry.differentiable and torch.is_grad_enabled()):
        z, offsets_ppm = z.detach(), offsets_ppm.detach()
    offsets_ppm = offsets_ppm.to(z)
    offsets = offsets_ppm.detach()
    if table.has_formula and not table.can_refit:
        raise InputError(f"a {table.title} fit needs a scan's B1 levels, so use `fit_scan`.")
    table, own = bind(table, known or {}, z)
    used = used_offsets(offsets, table)
    check_formula(table, offsets[used])
    seen = used | method.for_difference
    rows, shape = z.detach().reshape(-1, len(used)), z.shape[:-1]
    spectra = rows if seen.all() else rows[:, seen]
    inside = None if mask is None else mask.to(z.device)
    status = spectrum_status(spectra)
    if inside is not None and not _holds_rows(shape, inside):
        status, inside = status.masked_fill(~inside.flatten(), Status.OUTSIDE_MASK), None
    check_normalised(spectra, status)
    if own is not None:
        status = flag(status, own.isnan().any(dim=1), Status.BAD_FIELD_MAP)
    usable = status == Status.OK
    spectra = spectra if usable.all() else spectra[usable]
    if WATER in table.pool_names:
        check_water_dip(some_rows(spectra, _VOXELS_FOR_DIP), offsets[seen])

    on_progress(len(rows) - len(spectra))
    image = usable.view(shape) if inside is None else inside.masked_scatter(inside, usable)
    fitter = Fitter(backend, table, offsets[seen], used[seen])
    task = FitTask(
        spectra,
        fitter,
        image,
        voxel_size,
        method.clustering,
        method.for_difference,
        on_progress,
        None if own is None else own[usable],
    )
    solution, shared, clusters = run_method(method.entry if len(spectra) else VOXELWISE, task)
    if method.entry.clusters and len(spectra) == 0:
        clusters = spectra.new_zeros(0, dtype=torch.long)

    solution = with_own_values(solution, task)
    parameters = solution.parameters
    if z.requires_grad or offsets_ppm.requires_grad:
        live = z.reshape(rows.shape)[usable][:, used]
        parameters = differentiable_minimum(parameters, live, offsets_ppm[used], table).to(z)

    def placed(values: Tensor, fill: float = math.nan) -> Tensor:
        if len(values) == len(rows):
            return values.reshape((*shape, *values.shape[1:]))
        everywhere = values.new_full((len(rows), *values.shape[1:]), fill)
        everywhere[usable] = values
        return everywhere.reshape((*shape, *values.shape[1:]))

    explained = placed(r_squared(fitter.used_of(spectra), solution.cost))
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
        error_kernel=backend.errors,
    )


def fit_like(
    model: SignalModel, z: Tensor, offsets_ppm: Tensor, parameters: Tensor | None = None
) -> Fit:
    """Fit further spectra `z` (n, n_offsets), such as regions' means, each by itself.

    Of `parameters` (n, n_parameters), only the columns of the model's `needs` are read.
    """
    return fit_by_method(z, offsets_ppm, model, Method(), known=known_in(parameters, model))


@full_precision()
def fit_rows(
    model: SignalModel,
    z: Tensor,
    offsets_ppm: Tensor,
    parameters: Tensor | None = None,
    backend: str = BACKENDS[0],
) -> Tensor:
    """Return the maps (n, n_maps) of finite spectra, as `fit_like` does but without any check.

    They are NaN where the fit has not converged.
    """
    (model, own), offsets = bind(model, known_in(parameters, model), z), offsets_ppm.to(z)
    fitter = Fitter(load_backend(backend, z.device), model, offsets, included(offsets, model))
    found = fitter.free(z, known=own)
    return model.maps(found.parameters.masked_fill(~found.converged[:, None], torch.nan))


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
