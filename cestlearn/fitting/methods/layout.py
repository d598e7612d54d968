"""Where the voxels lie, for the methods that share between neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid


@dataclass(frozen=True, eq=False)
class Layout:
    """The places of an image's voxels.

    Rows of voxel data follow the order of `mask`. Lengths count in the finest voxel size.
    """

    mask: Tensor
    """Boolean, (x, y, z)."""
    spacing: tuple[float, float, float]

    @classmethod
    def of(cls, image: Tensor, voxel_size: Sequence[float] | None) -> Self | None:
        """Lay out the voxels that `image` marks, or return None for a plain list of spectra."""
        sizes = [1.0] * image.ndim if voxel_size is None else list(voxel_size)
        complete = len(sizes) == image.ndim
        sizes = [size for size, length in zip(sizes, image.shape, strict=False) if length > 1]
        if not (complete and all(0 < size < math.inf for size in sizes)):
            raise InputError(
                f"the voxel size is {voxel_size}. Give a positive length for each axis of the "
                f"image, whose shape is {tuple(image.shape)}."
            )
        if len(sizes) > 3:
            raise InputError(
                f"the spectra's leading shape {tuple(image.shape)} is no 2D or 3D image. Fit one "
                "image at a time."
            )
        if len(sizes) < 2:
            return None
        mask = torch.atleast_3d(image.squeeze())
        window = tuple(slice(int(at.min()), int(at.max()) + 1) for at in mask.nonzero().T)
        x, y, z = [*(size / min(sizes) for size in sizes), 1.0][:3]
        return cls(mask[window], (x, y, z))

    def blur(self, values: Tensor, sigma: float) -> Tensor:
        """Sum `values` (n_voxels, n) around each voxel, with Gaussian weights that peak at 1.

        It is in torch and not SciPy because `robust` blurs some twenty times, and each would
        otherwise copy the volume from a GPU and back.
        """
        flat = values.new_zeros(self.mask.numel(), *values.shape[1:])
        volume = flat.index_copy_(0, self._places, values).unflatten(0, self.mask.shape)
        source = torch.empty_like(volume)
        for axis, step in enumerate(self.spacing):
            if (length := volume.shape[axis]) > 1:
                source.copy_(volume)
            for lag in range(1, min(length, int(3 * sigma / step) + 1)):
                weight = math.exp(-0.5 * (lag * step / sigma) ** 2)
                for to, origin in ((0, lag), (lag, 0)):
                    shifted = source.narrow(axis, origin, length - lag)
                    volume.narrow(axis, to, length - lag).add_(shifted, alpha=weight)
        return flat.index_select(0, self._places)

    @cached_property
    def _places(self) -> Tensor:
        return self.mask.flatten().nonzero()[:, 0]

    def coarsened(self) -> tuple["Layout", Tensor]:
        """Merge voxels into cells of about twice the finest size, and give each voxel's cell.

        Thick slices are merged only once the other axes have caught up with them.
        """
        sizes = zip(self.spacing, self.mask.shape, strict=True)
        finest = min((step for step, n in sizes if n > 1), default=1)
        factors = [2 if step < 1.5 * finest else 1 for step in self.spacing]
        at = self.mask.nonzero()
        at //= at.new_tensor(factors)
        mask = self.mask.new_zeros((at.amax(dim=0) + 1).tolist())
        mask[at.unbind(1)] = True
        numbers = mask.flatten().cumsum(0).view_as(mask) - 1
        x, y, z = (step * factor for step, factor in zip(self.spacing, factors, strict=True))
        return Layout(mask, (x, y, z)), numbers[at.unbind(1)]

    def interpolate_from(self, coarse: "Layout", values: Tensor) -> Tensor:
        """Interpolate `values`, one row per cell of `coarsened`, linearly to these voxels."""
        factors = [wide / step for wide, step in zip(coarse.spacing, self.spacing, strict=True)]
        with_weights = torch.column_stack([values, torch.ones_like(values[:, 0])])
        weighted = Grid(coarse.mask).to_volume(with_weights, fill=0)
        fine = torch.nn.functional.interpolate(
            weighted.movedim(3, 0)[None], scale_factor=factors, mode="trilinear"
        )[0].movedim(0, 3)[self.mask.nonzero(as_tuple=True)]
        return fine[:, :-1] / fine[:, -1:]


def sum_by_cell(values: Tensor, cell: Tensor) -> Tensor:
    """Add up the rows of `values` (n_voxels, n) that share a `cell`: (n_cells, n)."""
    return values.new_zeros(int(cell.max()) + 1, values.shape[1]).index_add_(0, cell, values)


def place_in_cell(cell: Tensor) -> Tensor:
    """Number the voxels that share a `cell` (n_voxels,), from 0 in each."""
    ordered, order = cell.sort(stable=True)
    counts = cell.bincount()
    places = torch.arange(len(cell), device=cell.device) - (counts.cumsum(0) - counts)[ordered]
    return torch.empty_like(cell).scatter_(0, order, places)
