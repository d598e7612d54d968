"""Check by their contents that files with an affine fit a scan that has none."""

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError, listed
from cestlearn.io.sources import InMemory, short_name
from cestlearn.io.space import Space
from cestlearn.pipeline.user_files import UserFile
from cestlearn.preprocessing.placing import CLEARLY_WORSE, PLAUSIBLE, Anatomy

_MAX_FRAMES = 24
_REMEDY = "Give the scan as a NIfTI file or image with its affine"


def check_orientation(files: Sequence[UserFile], frames: Tensor, space: Space) -> None:
    """Refuse files that fit the `frames` (x, y, z, n) clearly better flipped or transposed."""
    by_affine: dict[bytes, dict[object, UserFile]] = {}
    for file in files:
        if placement := space.ignored_affines.get(file.source):
            by_affine.setdefault(placement.affine.round(2).tobytes(), {})[file.source] = file
    for group in (list(found.values()) for found in by_affine.values()):
        anatomy = Anatomy(frames[..., :: 1 + frames.shape[3] // _MAX_FRAMES], space.voxel_size)
        volumes = [space.placed[file.source, file.kind].mean(dim=3) for file in group]
        errors = [
            [anatomy.error(volume, file.kind) for volume, file in zip(tried, group, strict=True)]
            for tried in zip(*map(_orientations, volumes), strict=True)
            if tried[0] is volumes[0] or not all(map(_alike, tried, volumes))
        ]
        as_given, *others = map(sum, errors)
        names = listed([short_name(file.source) for file in group])
        if min(others, default=as_given) < as_given - 2 * CLEARLY_WORSE:
            raise InputError(
                f"{names}: flipped or transposed, this would fit {space.source} much better, and "
                f"the scan has no affine to orient it by. {_REMEDY}, or give the others as arrays "
                "in its order."
            )
        if others and min(others) < as_given + PLAUSIBLE and isinstance(space.source, InMemory):
            caution(
                f"The affine of {names} is ignored, because the scan has none, and the images do "
                f"not show whether the two have the same orientation. {_REMEDY}."
            )


def _orientations(volume: Tensor) -> Iterator[Tensor]:
    """Yield a volume (x, y, z) as it is, and then each of its flips and transposes."""
    yield volume
    square = volume.shape[0] == volume.shape[1]
    axes = [axis for axis in range(3) if volume.shape[axis] > 1]
    for turned in (volume, volume.transpose(0, 1))[: 1 + square]:
        for flips in product((False, True), repeat=len(axes)):
            if turned is not volume or any(flips):
                yield turned.flip([axis for axis, flip in zip(axes, flips, strict=True) if flip])


def _alike(first: Tensor, second: Tensor) -> bool:
    return bool(torch.isclose(first, second, rtol=0.01, equal_nan=True).all())
