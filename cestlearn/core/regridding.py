"""Bring an image onto another grid in the same space."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.scan import Placement

Kind = Literal["mask", "labels", "values"]
_SAME_PLACE_VOXELS = 0.1
_MAX_SUBSAMPLES = 5


class Regridding:
    """The resampling from the grid of a file to the grid of a scan."""

    def __init__(self, source: Placement, target: Placement, target_shape: Sequence[int]):
        self.shape = tuple(target_shape)
        self.to_source = np.linalg.solve(source.affine_mm, target.affine_mm)[:3]

    def _is_close_to(self, matrix: NDArray[np.floating]) -> bool:
        corners = np.array([[*corner, 1] for corner in np.ndindex(2, 2, 2)])
        corners[:, :3] *= np.array(self.shape) - 1
        return bool(np.abs(corners @ (self.to_source - matrix).T).max() <= _SAME_PLACE_VOXELS)

    @property
    def is_identity(self) -> bool:
        """Whether both grids put the same voxel indices in the same places."""
        return self._is_close_to(np.eye(4)[:3])

    @property
    def keeps_voxels(self) -> bool:
        """Whether the grids differ only by flips, the order of their axes, and cropping."""
        whole = self.to_source.round()
        return self._is_close_to(whole) and bool((np.abs(whole[:, :3]).sum(axis=0) == 1).all())

    def is_flip_of(self, source_shape: Sequence[int]) -> bool:
        """Return whether both grids have the very same voxels, in another order."""
        return self.keeps_voxels and self.overlap(source_shape) > 1 - 1e-4

    def overlap(self, source_shape: Sequence[int]) -> float:
        """Return the share of the smaller field of view that lies in the other."""
        covered = float(self(torch.ones(tuple(source_shape)), "mask").sum())
        in_source = np.prod(source_shape) / abs(np.linalg.det(self.to_source[:, :3]))
        return float(covered / min(np.prod(self.shape), in_source))

    def __call__(self, volume: Tensor, kind: Kind) -> Tensor:
        """Resample a volume (x, y, z). Each voxel gets the mean or the majority of what it covers.

        Beyond the file, masks and labels are 0 and values are NaN.
        """
        matrix = self.to_source.round() if self.keeps_voxels else self.to_source
        counts = np.linalg.norm(matrix[:, :3], axis=0).round().clip(1, _MAX_SUBSAMPLES).astype(int)
        centres = matrix[:, :3] @ np.indices(self.shape).reshape(3, -1) + matrix[:, 3:]
        within = [(np.array(index) + 0.5) / counts - 0.5 for index in np.ndindex(*counts)]
        limits = np.array(volume.shape)[:, None]

        def samples(image: Tensor, order: int) -> Iterator[Tensor]:
            values = image.float().numpy()
            for step in within:
                places = centres + matrix[:, :3] @ step[:, None]
                inside = (np.abs(places - (limits - 1) / 2) <= limits / 2).all(axis=0)
                found = (
                    scipy.ndimage.map_coordinates(values, places, order=order, mode="nearest")
                    * inside
                )
                yield torch.from_numpy(found).reshape(self.shape)

        def mean(image: Tensor) -> Tensor:
            return sum(samples(image, order=1), torch.zeros(self.shape)) / len(within)

        if kind == "mask":
            return (mean(volume > 0) >= 0.5).float()
        if kind == "labels":
            return torch.stack(list(samples(volume.nan_to_num(0), order=0))).mode(dim=0).values
        # Maps mark the outside with 0 or NaN, and neither may leak into the rim.
        finite = volume.isfinite()
        known = finite & (volume != 0)
        share, total = mean(known), mean(volume.where(known, 0))
        blank = torch.where(mean(finite) >= 0.5, 0, torch.nan)
        return torch.where(share >= 0.25, total / share, blank)
