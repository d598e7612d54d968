"""Numeric arrays from NIfTI, MATLAB and NumPy files."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pymatreader
from numpy.typing import NDArray

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.paths import user_path
from cestlearn.core.scan import Placement
from cestlearn.io.text import require_file

MAX_VALUES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Array:
    values: NDArray[Any]
    placement: Placement | None = None


def split_source(source: str) -> tuple[Path, str | None]:
    """Split `file.mat:Struct.field` into the file and the variable, if it names one."""
    named = re.fullmatch(r"(.*\.mat):\s*([^/\\]+)", source, re.IGNORECASE)
    return (user_path(named[1]), named[2]) if named else (user_path(source), None)


def read_array(source: str) -> Array:
    """Read `file.nii`, `file.nii.gz`, `file.npy`, `file.mat` or `file.mat:Variable`."""
    path, variable = split_source(source)
    require_file(path)
    if path.suffix.lower() == ".mat":
        array = Array(_read_matlab(path, variable))
    elif path.name.lower().endswith((".nii", ".nii.gz")):
        array = _read_nifti(path)
    elif path.suffix.lower() == ".npy":
        array = Array(_read_numpy(path))
    else:
        raise InputError(
            f"{path}: arrays must be NIfTI (.nii, .nii.gz), MATLAB (.mat) or NumPy (.npy) files."
        )
    if array.values.dtype.kind not in "biuf":
        raise InputError(f"{source}: the values are not real numbers. Save their magnitude.")
    return array


@contextmanager
def _parsing(path: Path, kind: str) -> Iterator[None]:
    """The parsers report a damaged file through many unrelated exception types."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: this cannot be read as {kind} ({cause}). Copy or export it again."
        ) from error


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    if math.prod(map(int, shape)) > MAX_VALUES:
        raise InputError(
            f"{path}: an array of shape {shape} is past the limit of {MAX_VALUES:,} values. "
            "Crop it, or split it into slabs."
        )


def _read_nifti(path: Path) -> Array:
    with _parsing(path, "NIfTI"):
        image: Any = nibabel.load(path, mmap=False)
        _check_size(path, image.shape)
        header = image.header
        code = int(header["sform_code"]) or int(header["qform_code"])
        if not abs(np.linalg.det(image.affine)) > 0:
            raise InputError(f"{path}: its affine gives voxels no volume. Set all voxel sizes.")
        placement = Placement(image.affine, code, header.get_xyzt_units()[0])
        return Array(np.asanyarray(image.dataobj), placement)


def _read_numpy(path: Path) -> NDArray[Any]:
    with _parsing(path, "a NumPy file"):
        mapped = np.lib.format.open_memmap(path, mode="r")  # It refuses pickled objects.
        _check_size(path, mapped.shape)
        return np.array(mapped)


def _read_matlab(path: Path, variable: str | None) -> NDArray[Any]:
    with _parsing(path, "a MATLAB file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About objects in the file that are of no use here.
        shapes = {name: shape for name, shape, _ in pymatreader.whosmat(path)}
        top = variable and variable.partition(".")[0]
        if top and top not in shapes:
            raise InputError(f"{path}: there is no variable '{top}'. {suggest(top, shapes)}")
        wanted = [top] if top else [name for name in shapes if not name.startswith(("_", "#"))]
        for name in wanted:
            _check_size(path, shapes[name])
        content = pymatreader.read_mat(path, variable_names=wanted)
    arrays = dict(_numeric_arrays({name: content.get(name) for name in wanted}))
    if not arrays:
        raise InputError(f"{path}: {variable or 'the file'} holds no numeric array. Name another.")
    if variable in arrays:
        return arrays[variable]
    if variable:
        raise InputError(f"{path}: '{variable}' is not an array. {suggest(variable, arrays)}")
    candidates = [name for name, values in arrays.items() if values.size > 1] or list(arrays)
    if len(candidates) > 1:
        listed = ", ".join(f"{name} {arrays[name].shape}" for name in candidates[:12])
        raise InputError(
            f"{path}: the file holds several arrays: {listed}. Name one, as in "
            f"{path.name}:{candidates[0]}"
        )
    return arrays[candidates[0]]


def _numeric_arrays(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _numeric_arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | np.number | int | float):
            values = np.asarray(value)
            if values.size and values.dtype.kind in "biufc":
                yield prefix + name, values
