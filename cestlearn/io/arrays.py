"""Numeric arrays from any format."""

import math
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from isal import igzip
from numpy.lib import format as npy
from numpy.typing import NDArray

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.scan import Placement
from cestlearn.io.formats.bruker import read_bruker
from cestlearn.io.formats.dicom import read_dicom
from cestlearn.io.images import Array, check_size
from cestlearn.io.sources import format_of, parsing, require_source, split_source


def read_array(source: str) -> Array:
    path, part = require_source(source), split_source(source)[1]
    kind = format_of(path)
    if kind == "DICOM":
        array = read_dicom(path, part)
    elif kind == "Bruker":
        array = read_bruker(path / part if part and path.is_dir() else path)
    elif kind == "MATLAB":
        array = Array(_read_matlab(path, part))
    elif path.suffix.lower() == ".npz":
        array = Array(_read_archive(path, part))
    elif kind is None:
        raise InputError(
            f"{path}: arrays must be NIfTI (.nii, .nii.gz), MATLAB (.mat), NumPy (.npy, .npz), "
            "DICOM or a Bruker scan."
        )
    elif part is not None:
        raise InputError(f"{source}: {path.name} holds one array. Leave out ':{part}'.")
    else:
        array = _read_nifti(path) if kind == "NIfTI" else Array(_read_numpy(path))
    if array.values.dtype.kind not in "biuf":
        raise InputError(f"{source}: the values are not real numbers. Save their magnitude.")
    return array


def _read_nifti(path: Path) -> Array:
    with parsing(path, "NIfTI"):
        image: Any = nibabel.load(path, mmap=False)
        check_size(path, image.shape)
        header = image.header
        code = int(header["sform_code"]) or int(header["qform_code"])
        if not abs(np.linalg.det(image.affine)) > 0:
            raise InputError(f"{path}: its affine gives voxels no volume. Set all voxel sizes.")
        placement = Placement(image.affine, code, header.get_xyzt_units()[0])
        if path.suffix.lower() != ".gz":
            return Array(np.asanyarray(image.dataobj), placement)
        with igzip.open(path) as stream:
            image = image.from_file_map(image.make_file_map({"image": stream}), mmap=False)
            values = np.asanyarray(image.dataobj)
            stream.read(1)  # Only at the end is the checksum compared.
        return Array(values, placement)


def _read_numpy(path: Path) -> NDArray[Any]:
    with parsing(path, "a NumPy file"), path.open("rb") as file:
        check_size(path, _numpy_header(file)[0])
        return np.load(path, allow_pickle=False)


def _numpy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def _read_matlab(path: Path, variable: str | None) -> NDArray[Any]:
    import pymatreader  # With HDF5, it takes a while.

    with parsing(path, "a MATLAB file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About objects in the file that are of no use here.
        shapes = {name: shape for name, shape, _ in pymatreader.whosmat(path)}
        top = variable and variable.partition(".")[0]
        if top and top not in shapes:
            raise InputError(f"{path}: there is no variable '{top}'. {suggest(top, shapes)}")
        wanted = [top] if top else [name for name in shapes if not name.startswith(("_", "#"))]
        for name in wanted:
            check_size(path, shapes[name])
        content = pymatreader.read_mat(path, variable_names=wanted)
    arrays = dict(_numeric_arrays({name: content.get(name) for name in wanted}))
    return arrays[_choose(path, variable, {name: a.shape for name, a in arrays.items()})]


def _read_archive(path: Path, variable: str | None) -> NDArray[Any]:
    with parsing(path, "a NumPy archive"), zipfile.ZipFile(path) as archive:
        shapes = {}
        for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
            with archive.open(name) as file:
                shape, _, dtype = _numpy_header(file)
            if dtype.kind in "biufc":
                shapes[name.removesuffix(".npy")] = shape
        chosen = _choose(path, variable, shapes)
        check_size(path, shapes[chosen])
        with archive.open(f"{chosen}.npy") as file:
            return npy.read_array(file, allow_pickle=False)


def _choose(path: Path, variable: str | None, shapes: Mapping[str, tuple[int, ...]]) -> str:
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


def _numeric_arrays(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _numeric_arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | np.number | int | float):
            values = np.asarray(value)
            if values.size and values.dtype.kind in "biufc":
                yield prefix + name, values
