"""The anatomy under a map: the scan's M0, or another image at its own resolution."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.core.regridding import Regridding
from cestlearn.core.scan import Placement
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.io.arrays import read_array
from cestlearn.io.sources import Source, as_source
from cestlearn.io.space import Space
from cestlearn.plot.slices import Slicer

M0 = "m0"
_MOST_PIXELS = 1024


def for_subject(given: Any, subject: str, name: str) -> Source:
    """Return the source of the argument `name`. In a path, "{subject}" stands for `subject`."""
    source = as_source(given, name)
    return source.replace("{subject}", subject) if isinstance(source, str) else source


def space_of(scan: ScanMaps) -> Space:
    """Return the grid of a scan's maps, for bringing other files onto it."""
    return Space(f"the maps of {scan.subject}", tuple(scan.grid.mask.shape), scan.grid.placement)


class Anatomy:
    """An image in a scan's space, from which slices are cut on one grey scale."""

    def __init__(self, underlay: Any, scan: ScanMaps, subject: str):
        self._finer: tuple[torch.Tensor, Placement] | None = None
        if isinstance(underlay, str) and underlay.lower() == M0:
            if scan.m0 is None:
                raise InputError(
                    f"the folder of {scan.subject} is from an earlier version, and has no M0 "
                    "image. Give a file as `underlay`."
                )
            self._volume = scan.m0.float().numpy()
        else:
            source = for_subject(underlay, subject, "underlay")
            self._volume = space_of(scan).volume(source).numpy()
            image, ours = read_array(source), scan.grid.placement
            if (theirs := image.placement) and theirs.space_code and ours and ours.space_code:
                shape = (*image.values.shape, 1, 1)[:3]
                self._finer = torch.tensor(image.values.astype(np.float32)).reshape(shape), theirs
        known = self._volume[np.isfinite(self._volume) & (self._volume != 0)]
        black, white = np.percentile(known, [0.5, 99.5]).tolist() if known.size else (0, 1)
        self._black, self._white = min(float(black), 0), float(white)

    def cut(self, slicer: Slicer) -> NDArray:
        """Return the slice (rows, columns), from 0 for black to 1 for white."""
        plane = self._sharp(slicer)
        plane = slicer.cut(self._volume) if plane is None else plane
        return (plane - self._black) / ((self._white - self._black) or 1)

    def _sharp(self, slicer: Slicer) -> NDArray | None:
        """Return the slice with several pixels to a voxel, if the image has that much detail."""
        if self._finer is None or slicer.grid.placement is None:
            return None
        (volume, theirs), ours = self._finer, slicer.grid.placement
        starts, stops = np.array([(part.start, part.stop) for part in slicer.window]).T
        per_voxel = np.linalg.norm(Regridding(theirs, ours, stops).to_source[:, :3], axis=0)
        factors = np.minimum(np.ceil(per_voxel - 0.1), _MOST_PIXELS // (stops - starts)).clip(1)
        factors[slicer.axis] = 1
        if (factors == 1).all():
            return None
        to_voxels = np.diag([*1 / factors, 1])
        to_voxels[:3, 3] = starts - 0.5 + 0.5 / factors
        fine = Placement(ours.affine @ to_voxels, ours.space_code, ours.unit)
        shape = ((stops - starts) * factors).astype(int).tolist()
        return slicer.turn(Regridding(theirs, fine, shape)(volume, "values").numpy())
