"""NumPy's .npy files and .npz archives. Nothing is unpickled."""

import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from cestlearn.io.images import check_size, choose_variable
from cestlearn.io.sources import refuse_part


def read(path: Path, variable: str | None) -> NDArray[Any]:
    """Read the array of a .npy file, or one array of an archive."""
    if path.suffix.lower() == ".npy":
        refuse_part(path, variable)
        with path.open("rb") as stream:
            check_size(path, _header(stream)[0])
        return np.load(path, allow_pickle=False)
    with zipfile.ZipFile(path) as archive:
        shapes = {}
        for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
            with archive.open(name) as file:
                shape, _, dtype = _header(file)
            if dtype.kind in "biufc":
                shapes[name.removesuffix(".npy")] = shape
        chosen = choose_variable(path, variable, shapes)
        check_size(path, shapes[chosen])
        with archive.open(f"{chosen}.npy") as file:
            return npy.read_array(file, allow_pickle=False)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
