"""A user's own class, from a file that the user names. Model files never lead here."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TypeVar

from torch import nn

from cestlearn.core.errors import InputError, suggest, users_code
from cestlearn.core.paths import user_path
from cestlearn.io.text import require_file

Base = TypeVar("Base")
_MODULE_NAME = "cestlearn_user_module"


def module_file(reference: str) -> Path:
    """Return the file of a reference such as "FILE.py:Class"."""
    file = reference.rpartition(":")[0]
    if not file.endswith(".py"):
        raise InputError(f"'{reference}' names no module. Write FILE.py:Class.")
    path = user_path(file)
    require_file(path)
    return path


def load_module_class(reference: str) -> type[nn.Module]:
    """Run the file of "FILE.py:Class", and return that network's class."""
    return load_class(reference, nn.Module, "nn.Module")


def load_class(reference: str, base: type[Base], base_name: str) -> type[Base]:
    """Run the file of "FILE.py:Class", and return that class, which derives from `base`."""
    path, name = module_file(reference), reference.rpartition(":")[2]
    spec = spec_from_file_location(_MODULE_NAME, path)
    assert spec is not None and spec.loader is not None
    # Dataclasses need the module listed while it runs. Once it is not, cloudpickle sends its
    # classes to other processes whole.
    module = sys.modules[_MODULE_NAME] = module_from_spec(spec)
    if (folder := str(path.parent.resolve())) not in sys.path:
        sys.path.append(folder)  # For the files beside it that it imports.
    try:
        with users_code(path):
            spec.loader.exec_module(module)
    finally:
        del sys.modules[_MODULE_NAME]
    types = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    classes = {key: value for key, value in types.items() if issubclass(value, base)}
    if name not in classes:
        remedy = suggest(name, classes) if classes else "Define one."
        raise InputError(f"{path} has no {base_name} named '{name}'. {remedy}")
    return classes[name]
