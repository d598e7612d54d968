"""MATLAB's .mat files, up to version 7.3."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pymatreader
from numpy.typing import NDArray

from cestlearn.core.errors import InputError, suggest
from cestlearn.io.images import check_size, choose_variable


def read(path: Path, variable: str | None) -> NDArray[Any]:
    """Read a variable such as `z` or `Struct.field`, or else the file's only array."""
    with warnings.catch_warnings(action="ignore"):  # They are about objects of no use here.
        shapes = {name: shape for name, shape, _ in pymatreader.whosmat(path)}
        top = variable and variable.partition(".")[0]
        if top and top not in shapes:
            raise InputError(f"{path}: there is no variable '{top}'. {suggest(top, shapes)}")
        wanted = [top] if top else [name for name in shapes if not name.startswith(("_", "#"))]
        for name in wanted:
            check_size(path, shapes[name])
        content = pymatreader.read_mat(path, variable_names=wanted)
    arrays = dict(_numeric_arrays({name: content.get(name) for name in wanted}))
    return arrays[choose_variable(path, variable, {name: a.shape for name, a in arrays.items()})]


def _numeric_arrays(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _numeric_arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | np.number | int | float):
            values = np.asarray(value)
            if values.size and values.dtype.kind in "biufc":
                yield prefix + name, values
