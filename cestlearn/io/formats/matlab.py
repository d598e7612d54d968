"""MATLAB's .mat files, up to version 7.3."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pymatreader
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

from cestlearn.core.errors import InputError, suggest
from cestlearn.io.images import check_size, choose_variable


def read(path: Path, variable: str | None) -> NDArray[Any]:
    """Read a variable such as `z`, `S.field`, `S(2).field` or `c{2}`, or the only array.

    A whole cell array, or a field of a whole struct array, is stacked along a new last axis.
    """
    with warnings.catch_warnings(action="ignore"):  # They are about objects of no use here.
        variables = _variables(path)
        shapes = {name: shape for name, shape, _ in variables}
        top = variable and re.split(r"[.({]", variable)[0]
        if top and top not in shapes:
            raise InputError(f"{path}: there is no variable '{top}'. {suggest(top, shapes)}")
        wanted = [top] if top else [name for name in shapes if not name.startswith(("_", "#"))]
        for name, shape, kind in variables:
            if name in wanted:
                check_size(path, shape)
            if name in wanted and kind in ("cell", "struct") and sum(n > 1 for n in shape) > 1:
                if top:
                    raise InputError(
                        f"{path}: '{top}' is a {kind} array of shape {shape}, so the order of its "
                        "images is unknown. Save them as one array (x, y, z, frames)."
                    )
                wanted.remove(name)
        content = pymatreader.read_mat(path, variable_names=wanted) if wanted else {}
    arrays = dict(pair for name in wanted for pair in _numeric_arrays(content.get(name), name))
    if variable:  # A struct array arrives as a struct of cells, and a single cell as its content.
        variable = re.sub(r"\((\d+)\)(\.\w+)", r"\2{\1}", variable)
        variable = variable if variable in arrays else variable.replace("{1}", "")
    else:
        arrays = {n: a for n, a in arrays.items() if n.rpartition("{")[0] not in arrays}
    array = arrays[choose_variable(path, variable, {name: a.shape for name, a in arrays.items()})]
    check_size(path, array.shape)
    return array.toarray() if scipy.sparse.issparse(array) else array


def _variables(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    """List the name, shape and class of each variable that is not an object, such as a string."""
    with suppress(TypeError):  # An object has no shape, which stops SciPy's listing.
        return list(pymatreader.whosmat(path))
    variables = []
    with path.open("rb") as file:
        for _, alone in scipy.io.matlab.varmats_from_mat(file):
            with suppress(TypeError):
                variables += scipy.io.whosmat(alone)
    return variables


def _numeric_arrays(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for field, content in value.items():
            yield from _numeric_arrays(content, f"{name}.{field}")
    elif isinstance(value, list) and not any(isinstance(cell, list) for cell in value):
        names = [f"{name}{{{number}}}" for number in range(1, len(value) + 1)]
        found = dict(p for c, n in zip(value, names, strict=True) for p in _numeric_arrays(c, n))
        cells = [found[n] for n in names if isinstance(found.get(n), np.ndarray)]
        if len(cells) == len(value) and len({cell.shape for cell in cells}) == 1:
            yield name, np.stack(cells, axis=-1)
        yield from found.items()
    elif scipy.sparse.issparse(value):
        yield name, value
    elif isinstance(value, np.ndarray | np.number | int | float):
        values = np.asarray(value)
        if values.size and values.dtype.kind in "biufc":
            yield name, values
