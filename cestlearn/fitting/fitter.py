"""One signal model on one back end: the two kinds of fit that every method is built from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.tensors import some_columns
from cestlearn.fitting.backends.kmeans import SplitGroups
from cestlearn.fitting.formulas import solve_formula
from cestlearn.fitting.jacobians import sum_of_squares
from cestlearn.fitting.restart import limits_with, snap, solve_with_restart
from cestlearn.fitting.solver import Solution
from cestlearn.fitting.uncertainty import ErrorKernel
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import BACKENDS

OnProgress = Callable[[int], object]
"""A function that is told how many more voxels are done."""


def silent(n_voxels: int) -> None:
    """Ignore the progress of a fit that is only a step on the way."""


class Backend(NamedTuple):
    """The solver, its batch size and k-means, all in Numba or all in torch."""

    solve: Callable[..., Solution]
    batch_size: Callable[[Tensor, SignalModel], int]
    split_groups: SplitGroups
    errors: ErrorKernel | None = None
    dtype: torch.dtype | None = None
    """The precision that it computes in, if that is not the one of the spectra."""


@dataclass(frozen=True, eq=False)
class Fitter:
    """The solver, set up for one signal model and one list of offsets.

    Spectra are finite, (n, n_offsets) over `offsets_ppm`. Only the `used` columns are fitted.
    """

    backend: Backend
    table: SignalModel
    offsets_ppm: Tensor
    used: Tensor

    @property
    def joint(self) -> "Fitter":
        """The fitter without stages, for spectra that the model itself has made."""
        return replace(self, table=self.table.changed(stages=())) if self.table.stages else self

    def used_of(self, z: Tensor) -> Tensor:
        """Return the `used` columns of spectra, without a copy if that is all of them."""
        return some_columns(z, self.used)

    def free(
        self, z: Tensor, on_progress: OnProgress = silent, known: Tensor | None = None
    ) -> Solution:
        """Fit from the model's starts, within its bounds.

        `known` (n, n_needs) has each voxel's own values for the model's `needs`.
        """
        offsets = self.offsets_ppm[self.used]

        def solve(part: slice) -> Solution:
            spectra, own = self.used_of(z[part]), None if known is None else known[part]
            return solve_with_restart(self.backend.solve, spectra, offsets, self.table, own)

        return self._in_batches(solve, z, on_progress)

    def boxed(
        self, z: Tensor, start: Tensor, reach: Tensor, on_progress: OnProgress = silent
    ) -> Solution:
        """Fit from `start`, within `reach` of it and within the table's bounds.

        Both are (n, n_parameters).
        """
        _, lower, upper = z.new_tensor(self.table.limits)
        offsets = self.offsets_ppm[self.used]

        def solve(part: slice) -> Solution:
            middle, half = start[part], reach[part]
            box = torch.stack([middle, middle - half, middle + half], dim=1).clamp(lower, upper)
            found = self.backend.solve(self.used_of(z[part]), offsets, self.table, box)
            return found._replace(parameters=snap(found.parameters, lower, upper))

        return self._in_batches(solve, z, on_progress)

    def with_known(self, parameters: Tensor, known: Tensor) -> Solution:
        """Return the parameters that give the same spectra with each voxel's own `known` values."""
        offsets, model = self.offsets_ppm[self.used], self.joint.table

        def solve(part: slice) -> Solution:
            limits = limits_with(model, known[part])
            limits[:, 0] = parameters[part].clamp(limits[:, 1], limits[:, 2])
            return self.backend.solve(
                model.spectrum(parameters[part], offsets), offsets, model, limits
            )

        return self._in_batches(solve, parameters, silent)

    def cost(self, z: Tensor, parameters: Tensor) -> Tensor:
        """Return the sum of squared residuals (n,) that `parameters` leave of `z`."""
        return sum_of_squares(parameters, self.used_of(z), self.offsets_ppm[self.used], self.table)

    def _in_batches(
        self, solve: Callable[[slice], Solution], z: Tensor, on_progress: OnProgress
    ) -> Solution:
        size, parts = self.backend.batch_size(z, self.table), []
        for first in range(0, max(len(z), 1), size):
            parts.append(solve(slice(first, first + size)))
            on_progress(len(parts[-1].cost))
        return Solution.joined(parts)


def load_backend(name: str, device: torch.device) -> Backend:
    """Import a back end by its name. "auto" is Numba on a CPU if it is installed, or else torch."""
    if name not in BACKENDS:
        raise InputError(f"there is no back end '{name}'. {suggest(name, BACKENDS)}")
    if name == "auto":
        name = "numba" if device.type == "cpu" and find_spec("numba") else "torch"
    if name == "numba" and device.type != "cpu":
        raise InputError(f"the numba back end cannot run on {device}. Use the torch back end.")
    fits = import_module(f"cestlearn.fitting.backends.{name}_backend")
    kmeans = import_module(f"cestlearn.fitting.backends.{name}_kmeans")

    def solve(
        z: Tensor, offsets: Tensor, model: SignalModel, limits: Tensor | None = None
    ) -> Solution:
        if model.is_lorentzian:
            return fits.solve(z, offsets, model, limits)
        return solve_formula(fits.solve_step, z, offsets, model, limits)

    errors, dtype = getattr(fits, "standard_errors", None), getattr(fits, "DTYPE", None)
    return Backend(solve, fits.batch_size, kmeans.split_groups, errors, dtype)
