"""cestlearn's own dataclasses in a tensor file, for the same code to read again.

This is no stored format: whoever reads a record checks that this code wrote it. Nothing is
unpickled, and no class is built but cestlearn's own dataclasses and named tuples.
"""

import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cestlearn.io.tensor_files import read_tensors, write_tensors

_PLAIN = {str, int, float, bool, type(None)}


def write_record(path: Path, record: object) -> None:
    """Write nested dataclasses, tuples, lists and mappings of text, numbers and NumPy arrays."""
    tensors: dict[str, Tensor] = {}
    write_tensors(path, tensors, _encoded(record, tensors))


def read_record(path: Path) -> Any:
    """Return what `write_record` wrote, or None if it is missing, damaged or of other classes."""
    try:
        tensors, tree = read_tensors(path)
        return _decoded(tree, tensors)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _encoded(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return a JSON value, in which a list starts with the kind of what it stands for."""
    if (
        type(value) is dict
        and {*map(type, value)} <= {str}
        and {*map(type, value.values())} <= _PLAIN
    ):
        return value  # A table's row, of which a scan has hundreds.
    if isinstance(value, np.generic) and not isinstance(value, str):
        return ["scalar", value.dtype.name, value.item()]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        tensors[name := str(len(tensors))] = torch.from_numpy(value.copy())
        return ["array", name]
    kind = type(value)
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        names = [field.name for field in fields(value)] if is_dataclass(kind) else value._fields
        own = {name: _encoded(getattr(value, name), tensors) for name in names}
        return ["record", kind.__module__, kind.__name__, own]
    if isinstance(value, Mapping):
        return ["dict", *(_encoded(pair, tensors) for pair in value.items())]
    if kind in (list, tuple):
        return [kind.__name__, *(_encoded(item, tensors) for item in value)]
    raise TypeError(f"a record cannot hold a {kind.__name__}.")


def _decoded(tree: Any, tensors: dict[str, Tensor]) -> Any:
    match tree:
        case ["scalar", dtype, number]:
            return np.dtype(dtype).type(number)
        case ["array", name]:
            return tensors[name].numpy()
        case ["record", str(module), name, dict(own)] if module.startswith("cestlearn."):
            values = {field: _decoded(value, tensors) for field, value in own.items()}
            return _built(vars(sys.modules[module])[name], values)
        case [kind, *items]:
            container = {"dict": dict, "list": list, "tuple": tuple}[kind]
            return container(_decoded(item, tensors) for item in items)
    return tree


def _built(kind: Any, values: dict[str, Any]) -> Any:
    if not is_dataclass(kind):
        if not (issubclass(kind, tuple) and list(values) == list(getattr(kind, "_fields", "?"))):
            raise TypeError(f"{kind} is no record.")
        return kind(**values)
    if list(values) != [field.name for field in fields(kind)]:
        raise TypeError(f"{kind} has other fields.")
    record = object.__new__(kind)  # type: ignore[arg-type]
    vars(record).update(values)
    return record
