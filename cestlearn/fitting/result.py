"""The result of a Lorentzian fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from cestlearn.core.errors import suggest
from cestlearn.fitting.input_checks import included
from cestlearn.fitting.uncertainty import standard_errors
from cestlearn.physics.lorentzian import z_spectrum
from cestlearn.physics.pools import PoolTable


@dataclass(frozen=True, eq=False)
class Fit(Mapping[str, Tensor]):
    """Parameters by name, as in `fit["amide_amplitude"]`, with the spectra's leading shape.

    Parameters are NaN wherever `status` is not `Status.OK`.
    """

    table: PoolTable
    offsets_ppm: Tensor
    parameters: Tensor
    """(..., n_parameters), in the order of iteration."""
    status: Tensor
    residual: Tensor
    """The root mean square of fit minus data."""
    r_squared: Tensor
    """1 - SSres / SStot. Like `residual`, it is kept for poor and unconverged fits."""
    iterations: Tensor
    """Those of the voxel's own fit, or with `kale_groupwise` of its cluster's."""
    spectra: Tensor
    """What the parameters describe (..., n_offsets): the input itself, or with `kale_groupwise`
    its cluster's mean."""
    clusters: Tensor | None = None
    """From the KALE methods: each voxel's cluster, counted from 1 by mean Z, or 0 for none."""

    @cached_property
    def standard_errors(self) -> dict[str, Tensor]:
        """For each free parameter, how well the voxel's own spectrum determines it."""
        offsets = self.offsets_ppm.detach()[included(self.offsets_ppm, self.table)]
        cost = self.residual.flatten().square() * len(offsets)
        errors = standard_errors(
            self.parameters.detach().reshape(-1, len(self)), cost, offsets, self.table
        )
        return {name: values.reshape(self.status.shape) for name, values in errors.items()}

    @property
    def fitted(self) -> Tensor:
        """The model's spectra (..., n_offsets), also at offsets that the fit left out."""
        return z_spectrum(self.parameters, self.offsets_ppm, self.table)

    def __getitem__(self, name: str) -> Tensor:
        names = list(self)
        if name not in names:
            raise KeyError(f"The fit has no '{name}'. {suggest(name, names)}")
        return self.parameters[..., names.index(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.parameters)

    def __len__(self) -> int:
        return self.parameters.shape[-1]


def r_squared(z: Tensor, cost: Tensor) -> Tensor:
    """1 - SSres / SStot for spectra `z` (n_voxels, n_offsets)."""
    return 1 - cost / (z - z.mean(dim=1, keepdim=True)).square().sum(dim=1)
