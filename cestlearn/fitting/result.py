"""The result of a fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from cestlearn.core.errors import suggest
from cestlearn.fitting.input_checks import included
from cestlearn.fitting.jacobians import sum_of_squares
from cestlearn.fitting.uncertainty import ErrorKernel, standard_errors
from cestlearn.physics.signal_model import SignalModel

_VOXELS_IN_CPU_CACHE = 1024


@dataclass(frozen=True, eq=False)
class Fit(Mapping[str, Tensor]):
    """A fit's maps by name, as in `fit["amide_amplitude"]`, with the spectra's leading shape.

    Amplitudes are in units of Z, and widths and centres in ppm. Parameters are NaN wherever
    `status` is not `Status.OK`.
    """

    table: SignalModel
    offsets_ppm: Tensor
    parameters: Tensor
    """All parameters (..., n_parameters), in the order of `table.columns`."""
    status: Tensor
    residual: Tensor
    """The root mean square of fit minus data."""
    r_squared: Tensor
    """1 - SSres / SStot. Like `residual`, it is kept for poor and unconverged fits."""
    iterations: Tensor
    """The solver's iterations for the voxel or, after a group-wise method, for its cluster."""
    spectra: Tensor
    """What the parameters describe (..., n_offsets): the input itself or, after a group-wise
    method, its cluster's mean."""
    clusters: Tensor | None = None
    """Each voxel's cluster, counted from 1 by mean Z, or 0 for none, if the method has clusters."""
    measured_ppm: Tensor | None = None
    """The offsets of the spectra that `against` has taken the residual from."""
    noise_gain: Tensor | float = 1.0
    """The share of the noise's variance that interpolation has left in each residual."""
    error_kernel: ErrorKernel | None = field(default=None, repr=False)
    """The back end's quicker way to the standard errors, if it has one."""

    def against(self, z: Tensor, offsets_ppm: Tensor, noise_gain: Tensor | float = 1.0) -> Self:
        """Return this fit with the residual, R² and standard errors that other spectra give it.

        PCA and resampling make the residual look too small, so give the spectra from before them.
        """
        used = included(offsets_ppm, self.table)
        z = z.reshape(-1, len(used))
        z = (z if used.all() else z[:, used]).to(self.parameters)
        cost = sum_of_squares(self._rows, z, offsets_ppm[used].to(z), self.table)
        return replace(
            self,
            residual=(cost / z.shape[1]).sqrt().view_as(self.status),
            r_squared=r_squared(z, cost).view_as(self.status),
            measured_ppm=offsets_ppm,
            noise_gain=noise_gain,
        )

    @cached_property
    def standard_errors(self) -> dict[str, Tensor]:
        """The standard error of each fitted map, as the voxel's own spectrum determines it."""
        measured = self.offsets_ppm if self.measured_ppm is None else self.measured_ppm
        measured = measured[included(measured, self.table)].detach()
        fitted = self.offsets_ppm[included(self.offsets_ppm, self.table)].detach()
        cost = self.residual.flatten().square() * len(measured)
        errors = standard_errors(
            self._rows, cost, measured, fitted, self.table, self.noise_gain, self.error_kernel
        )
        return {name: values.reshape(self.status.shape) for name, values in errors.items()}

    @property
    def fitted(self) -> Tensor:
        """The model's spectra (..., n_offsets), also at offsets that the fit left out."""
        return self.table.spectrum(self.parameters, self.offsets_ppm)

    @cached_property
    def maps(self) -> Tensor:
        """Every map (..., n_maps) in the order of their names: parameters, then derived ones."""
        return self.table.maps(self.parameters)

    @property
    def _rows(self) -> Tensor:
        return self.parameters.detach().reshape(-1, self.parameters.shape[-1])

    def __getitem__(self, name: str) -> Tensor:
        names = list(self)
        if name not in names:
            raise KeyError(f"The fit has no '{name}'. {suggest(name, names)}")
        return self.maps[..., names.index(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.map_names)

    def __len__(self) -> int:
        return len(self.table.map_names)


def r_squared(z: Tensor, cost: Tensor) -> Tensor:
    """Return 1 - SSres / SStot of spectra `z` (n_voxels, n_offsets), where SSres is `cost`."""
    parts = z.split(_VOXELS_IN_CPU_CACHE if z.is_cpu else max(len(z), 1))
    total = [(part - part.mean(dim=1, keepdim=True)).square_().sum(dim=1) for part in parts]
    return 1 - cost / torch.cat(total)
