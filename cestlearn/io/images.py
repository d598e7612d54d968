"""What every reader of images returns, and the size that it may have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.core.header import Header
from cestlearn.core.scan import Placement

MAX_VALUES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Array:
    values: NDArray[Any]
    placement: Placement | None = None
    header: Header = field(default_factory=Header)


def check_size(path: Path, shape: Sequence[float]) -> None:
    """Call this with what a header promises, before the values are read."""
    shape = tuple(map(int, shape))
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{path}: an array of shape {shape} is past the limit of {MAX_VALUES:,} values. "
            "Crop it, or split it into slabs."
        )


def from_patient_space(affine: NDArray[np.float64]) -> Placement:
    """Scanners count x to the left and y to the back, and NIfTI the other way."""
    return Placement(np.diag([-1.0, -1, 1, 1]) @ affine)
