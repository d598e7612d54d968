"""One pool table on one back end: the two kinds of fit that every method is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.fitting.backends.kmeans import SplitGroups
from cestlearn.fitting.restart import snap, solve_with_restart
from cestlearn.fitting.solver import Solution
from cestlearn.physics.lorentzian import sum_of_squares
from cestlearn.physics.pools import PoolTable
from cestlearn.settings.fit_methods import BACKENDS

OnProgress = Callable[[int], object]
"""A function that is told how many more voxels are done."""


def silent(n_voxels: int) -> None:
    """Ignore the progress of a fit that is only a step on the way."""


class Backend(NamedTuple):
    """The solver, its batch size and k-means, all in Numba or all in torch."""

    solve: Callable[..., Solution]
    batch_size: Callable[[Tensor, PoolTable], int]
    split_groups: SplitGroups


@dataclass(frozen=True, eq=False)
class Fitter:
    """The solver, set up for one pool table and one list of offsets.

    Spectra are finite, (n, n_offsets) over `offsets_ppm`. Only the `used` columns are fitted.
    """

    backend: Backend
    table: PoolTable
    offsets_ppm: Tensor
    used: Tensor

    def free(self, z: Tensor, on_progress: OnProgress = silent) -> Solution:
        """Fit from the table's starts, within the table's bounds."""
        offsets = self.offsets_ppm[self.used]

        def solve(part: slice) -> Solution:
            return solve_with_restart(self.backend.solve, z[part, self.used], offsets, self.table)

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
            found = self.backend.solve(z[part, self.used], offsets, self.table, box)
            return found._replace(parameters=snap(found.parameters, lower, upper))

        return self._in_batches(solve, z, on_progress)

    def cost(self, z: Tensor, parameters: Tensor) -> Tensor:
        """Return the sum of squared residuals (n,) that `parameters` leave of `z`."""
        return sum_of_squares(parameters, z[:, self.used], self.offsets_ppm[self.used], self.table)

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
    return Backend(fits.solve, fits.batch_size, kmeans.split_groups)
