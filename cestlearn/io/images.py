"""What every reader of images returns, and the checks that the readers share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.header import Header
from cestlearn.core.scan import Placement

MAX_VALUES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Image:
    """An array of any shape, with its place in the scanner and what its file says about it."""

    values: NDArray[Any]
    placement: Placement | None = None
    header: Header = field(default_factory=Header)

    def copy(self) -> "Image":
        """Return the image with values of its own."""
        return replace(self, values=self.values.copy(order="K"))

    def equals(self, other: "Image") -> bool:
        """Tell whether both have the same values, NaN included, in the same place."""
        affines: list[Any] = [image.placement and image.placement.affine for image in (self, other)]
        return np.array_equal(*affines) and np.array_equal(self.values, other.values, True)


def check_size(source: object, shape: Sequence[float]) -> None:
    """Refuse an array that is too large, from the shape in its header and before it is read."""
    shape = tuple(map(int, shape))
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{source}: an array of shape {shape} is past the limit of {MAX_VALUES:,} values. "
            "Crop it, or split it into slabs."
        )


def choose_variable(path: Path, variable: str | None, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Return the name of the array to read: `variable`, or the only one that is no scalar."""
    if not shapes:
        raise InputError(f"{path}: {variable or 'the file'} holds no numeric array. Name another.")
    if variable is not None:
        if variable not in shapes:
            raise InputError(f"{path}: '{variable}' is not an array. {suggest(variable, shapes)}")
        return variable
    candidates = [name for name, shape in shapes.items() if math.prod(shape) > 1] or list(shapes)
    if len(candidates) > 1:
        listed = ", ".join(f"{name} {shapes[name]}" for name in candidates[:12])
        raise InputError(
            f"{path}: the file holds several arrays: {listed}. Name one, as in "
            f"{path.name}:{candidates[0]}"
        )
    return candidates[0]


def from_patient_space(affine: NDArray[np.float64]) -> Placement:
    """Convert a scanner's affine, with x to the left and y to the back, to NIfTI's axes."""
    return Placement(np.diag([-1.0, -1, 1, 1]) @ affine)
