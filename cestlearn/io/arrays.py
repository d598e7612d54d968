"""Numeric arrays from any source: a file of any format, or a value in memory."""

from dataclasses import replace
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.registry import implementation
from cestlearn.io.formats import find_format, list_formats
from cestlearn.io.formats.nifti import file_of, from_nibabel
from cestlearn.io.images import Image, check_size
from cestlearn.io.sources import InMemory, Source, parsing, refuse_part, require_source


def read_array(source: Source) -> Image:
    """Read the values of a source, with their placement and header if it has them."""
    if isinstance(source, InMemory):
        return source.image.copy()
    path, part = require_source(source)
    if (kind := find_format(path)) is None:
        raise InputError(f"{path}: arrays must have one of these formats: {list_formats()}.")
    if not kind.takes_part:
        refuse_part(path, part)
    read = implementation(kind.read)
    with parsing(path, kind.name):
        return _as_image(read(path, part) if kind.takes_part else read(path), source)


def hold_in_memory(value: Any, name: str) -> InMemory:
    """Copy a user's array or nibabel image, so that neither side can change the other's values."""
    kind = "image" if isinstance(value, SpatialImage) else "array"
    described = "the nibabel image" if (name, kind) == ("images", "image") else f"the {name} {kind}"
    try:
        return InMemory(described, _as_image(value, described).copy(), file_of(value))
    except InputError:
        raise
    except (OSError, EOFError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{described}: this cannot be read as one array ({cause}).") from error


def _as_image(value: Any, source: str) -> Image:
    if isinstance(value, SpatialImage):
        value = from_nibabel(value, source)
    image = value if isinstance(value, Image) else Image(value)
    return replace(image, values=_real_array(image.values, source))


def _real_array(value: Any, source: str) -> NDArray[Any]:
    """Return real numbers in memory that torch can share. Masked values become NaN."""
    if isinstance(value, Tensor):  # NumPy lacks torch's short floats.
        is_short = value.is_floating_point() and value.itemsize < 4
        value = (value.float() if is_short else value).numpy(force=True)
    values = np.asarray(value)
    check_size(source, values.shape)
    if values.dtype.kind == "c":
        raise InputError(f"{source}: the values are not real numbers. Give their magnitude.")
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"{source}: this {type(value).__name__} is not an array of numbers ({values.dtype}). "
            "Give one file, one array or one nibabel image."
        )
    if np.ma.is_masked(value):
        values = np.where(value.mask, np.nan, values)
    if values.itemsize > 8:
        values = values.astype(np.float64)
    return values if values.flags.forc and values.flags.writeable else values.copy(order="K")
