"""What a fit method is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.registry import implementation
from cestlearn.fitting.fitter import Fitter, OnProgress
from cestlearn.fitting.methods.layout import Layout
from cestlearn.fitting.solver import Solution
from cestlearn.settings.fit_methods import Clustering, FitMethod


@dataclass(frozen=True, eq=False)
class FitTask:
    """The usable spectra of one scan, and the means to fit them."""

    z: Tensor
    """Finite, normalised spectra (n_voxels, n_offsets), at least one. Do not change them."""
    fitter: Fitter
    """It holds the signal model and the offsets, and runs the solver."""
    mask: Tensor
    """The image, true in the voxels whose spectra are the rows of `z`."""
    voxel_size: Sequence[float] | None
    clustering: Clustering
    for_difference: bool
    """Whether this is the reference fit of a Lorentzian difference."""
    on_progress: OnProgress
    """For methods that return an `Estimate`. The others are reported when they end."""
    known: Tensor | None = None
    """Each voxel's values (n_voxels, n_needs) for the model's `needs`, if they differ.

    A method may ignore them and fit with the typical values. Its result is then converted.
    """

    @cached_property
    def layout(self) -> Layout | None:
        """Where the voxels lie, or None if the spectra are a list and not an image."""
        return Layout.of(self.mask, self.voxel_size)

    def in_solvers_precision(self, method: "Callable[[FitTask], Estimate]") -> "Estimate":
        """Run a method in the back end's precision, as more would only slow its other steps."""
        dtype = self.fitter.backend.dtype or self.z.dtype
        if dtype == self.z.dtype:
            return method(self)
        fitter = replace(self.fitter, offsets_ppm=self.fitter.offsets_ppm.to(dtype))
        found, spectra, clusters = method(replace(self, z=self.z.to(dtype), fitter=fitter))
        found = found._replace(parameters=found.parameters.to(self.z), cost=found.cost.to(self.z))
        return Estimate(found, None if spectra is None else spectra.to(self.z), clusters)


class Estimate(NamedTuple):
    """A method's complete result, whose cost is that of the task's own spectra."""

    solution: Solution
    spectra: Tensor | None = None
    """What the parameters describe (n_voxels, n_offsets), if that is not the task's spectra."""
    clusters: Tensor | None = None
    """Each voxel's cluster (n_voxels,), counted from 1."""


def run_method(method: FitMethod, task: FitTask) -> Estimate:
    """Run a method, and complete a result that is only parameters or a `Solution`."""
    found = implementation(method.fit)(task)
    if isinstance(found, Estimate):
        return found
    parameters = found.parameters if isinstance(found, Solution) else found
    shape = (len(task.z), len(task.fitter.table.parameters))
    if not isinstance(parameters, Tensor) or parameters.shape != shape:
        raise InputError(
            f"the fit method '{method.name}' must return a tensor of parameters with shape "
            f"{shape}, or a Solution that holds one."
        )
    parameters = parameters.detach().to(task.z)
    # The method may have fitted smoothed spectra, whose cost would flatter the standard errors.
    cost = task.fitter.cost(task.z, parameters)
    iterations, converged = torch.zeros_like(cost, dtype=torch.int32), cost.isfinite()
    if isinstance(found, Solution):
        iterations, converged = found.iterations, converged & found.converged
    task.on_progress(len(task.z))
    return Estimate(Solution(parameters, cost, iterations, converged))


def with_own_values(solution: Solution, task: FitTask) -> Solution:
    """Convert a solution that has typical values for the model's `needs` to each voxel's own."""
    model = task.fitter.table
    columns = [model.columns.index(name) for name in model.needs]
    if task.known is None or torch.allclose(solution.parameters[:, columns], task.known, 1e-4):
        return solution
    rows = solution.converged.nonzero()[:, 0]
    found = task.fitter.with_known(solution.parameters[rows], task.known[rows])
    cost = task.fitter.cost(task.z[rows], found.parameters)
    return solution.with_rows(rows, found._replace(cost=cost, iterations=solution.iterations[rows]))
