"""The grid of a subject's first series, and how its other files get onto it."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.header import Header
from cestlearn.core.regridding import Kind, Regridding
from cestlearn.core.scan import Placement
from cestlearn.io.arrays import read_array
from cestlearn.io.images import Image
from cestlearn.io.sources import InMemory, Source, short_name, source_format

_MIN_OVERLAP = 0.25
_TEMPLATE_CODES = (3, 4, 5)
"""NIfTI's codes for Talairach, MNI and other templates."""


@dataclass(frozen=True)
class Space:
    """The voxel grid of a subject's first series, which its masks and maps must share."""

    source: Source
    shape: tuple[int, ...]
    placement: Placement | None
    steps: list[str] = field(default_factory=list)
    """What was resampled, in words for the log and the report."""
    placed: dict[tuple[Source, Kind], Tensor] = field(default_factory=dict)
    """The files (x, y, z, n) that have been read and brought into line with the frames."""
    headers: dict[Source, Header] = field(default_factory=dict)
    """What the masks and maps that have been read say about themselves."""
    ignored_affines: dict[Source, Placement] = field(default_factory=dict)
    """The files that have a position, where the scan has none to compare it with."""

    @property
    def voxel_size(self) -> list[float]:
        """The three edges of a voxel in the affine's unit, or ones if there is no affine."""
        return [1.0, 1.0, 1.0] if self.placement is None else self.placement.voxel_size

    def volume(self, source: Source, kind: Kind = "values") -> Tensor:
        """Read one image (x, y, z), and resample it to this grid if it lies on another."""
        placed = self.placed.get((source, kind))
        return (self.volumes(source, kind) if placed is None else placed)[..., 0]

    def volumes(self, source: Source, kind: Kind, n_repeats: int = 1) -> Tensor:
        """Read one image (x, y, z, 1) onto this grid, or one for each of `n_repeats`."""
        array = read_array(source)
        self.headers[source] = array.header
        frames = self.frames(source, array, kind)
        if frames.shape[3] not in (1, n_repeats):
            or_each = f", or one for each of the {n_repeats} repeats" if n_repeats > 1 else ""
            raise InputError(
                f"{source}: its shape {array.values.shape} is not the grid {self.shape} of "
                f"{self.source}. Give one image on that grid{or_each}."
            )
        return frames

    def frames(self, source: Source, array: Image, kind: Kind | None = None) -> Tensor:
        """Put images on this grid as (x, y, z, n). Without a `kind`, they are only reoriented."""
        values = array.values.astype(np.float32, copy=False)
        regridding = self._regridding(source, array)
        if regridding is None:
            return torch.from_numpy(self._reshaped(source, values))
        if kind is None and not regridding.keeps_voxels:
            raise InputError(
                f"{source}: it lies on another grid than {self.source}. Frames and M0 are not "
                "resampled, as a different blur would distort Z. Acquire them on one grid."
            )
        values = values.reshape(*(*values.shape, 1, 1)[:3], -1, order="F")
        if regridding.overlap(values.shape[:3]) < _MIN_OVERLAP:
            raise InputError(
                f"{source}: it lies on another grid than {self.source}, and the two do not "
                "overlap enough. Check that both are from one session, with their affines intact."
            )
        frames = [regridding(frame, kind or "values") for frame in torch.tensor(values).unbind(3)]
        action = "Reoriented" if regridding.keeps_voxels else "Resampled"
        before, after = (" × ".join(map(str, s)) for s in (values.shape[:3], self.shape))
        name = short_name(source)
        self.steps.append(f"{action} {name} from its grid of {before} to the scan's of {after}")
        return torch.stack(frames, dim=3)

    def _regridding(self, source: Source, array: Image) -> Regridding | None:
        """Return None if the array is on this grid, or if only its shape can tell."""
        ours, theirs = self.placement, array.placement
        # A space code of zero means that the header gives no position.
        if not (ours and ours.space_code and theirs and theirs.space_code):
            # In Python, users make their arrays from the loaded scan, and so in its order.
            if source != self.source and (theirs or not isinstance(source, InMemory)):
                self._check_array_order_is_known(source)
                if theirs and theirs.space_code:
                    self.ignored_affines[source] = theirs
            return None
        regridding = Regridding(theirs, ours, self.shape)
        if regridding.is_identity:  # With another shape, the affine was copied by mistake.
            return None
        other = f"{source}: it lies on another grid than {self.source}"
        if (ours.space_code in _TEMPLATE_CODES) != (theirs.space_code in _TEMPLATE_CODES):
            raise InputError(f"{other}, and one is in a template's space. Warp it to the scan.")
        in_doubt = ours.slices_may_be_reversed or theirs.slices_may_be_reversed
        if in_doubt and not regridding.keeps_voxels:
            raise InputError(
                f"{other}, and one is a mosaic that has lost the order of its slices. Run "
                "`cestlearn convert` on it, check the result over an anatomical scan, and use that."
            )
        same_shape = (*array.values.shape, 1, 1)[:3] == self.shape
        has_default = _is_placeholder(theirs) or _is_placeholder(ours)
        if same_shape and has_default and not regridding.is_flip_of(self.shape):
            raise InputError(
                f"{other}, but one of the affines looks like a default, with its origin at zero. "
                "Save it with the header of the images."
            )
        return regridding

    def _check_array_order_is_known(self, source: Source) -> None:
        formats = filter(None, map(source_format, (self.source, source)))
        if scanner := next((kind.name for kind in formats if kind.from_scanner), None):
            raise InputError(
                f"{source} and {self.source}: one is {scanner} and the other has no position, so "
                "it may be flipped or transposed. Run `cestlearn convert`, and make the array in "
                "the voxel order of the NIfTI file that it writes."
            )

    def _reshaped(self, source: Source, values: np.ndarray) -> np.ndarray:
        """Reshape to (x, y, z, n). Axes of length 1 do not count, as MATLAB files lose them."""
        own, given = ([n for n in shape if n > 1] for shape in (self.shape, values.shape))
        if given[: len(own)] != own or len(given) > len(own) + 2:
            raise InputError(
                f"{source}: its shape {values.shape} is not the grid {self.shape} of "
                f"{self.source}. Resample it to that grid, or save each with its own affine."
            )
        return values.reshape(*self.shape, math.prod(given[len(own) :]), order="F")


def _is_placeholder(placement: Placement) -> bool:
    return not (placement.affine - np.diag(placement.affine.diagonal())).any()
