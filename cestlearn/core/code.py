"""Recognise the code that made a stored result."""

import hashlib
import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_LIBRARIES = ("torch", "lightning", "numba", "numpy", "scipy", "nibabel", "hydra-core")
_READERS_AND_PLOTS = ("pydicom", "brukerapi", "pymatreader", "matplotlib")


@cache
def code_hash() -> str:
    """Hash every source file, so that no fix leaves old results in use, wherever it was made."""
    package = Path(__file__).parents[1]
    files = sorted([*package.rglob("*.py"), *package.glob("report/templates/*.*")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@cache
def library_versions() -> dict[str, str]:
    """Return the version of each library that the numbers depend on."""
    return {library: version(library) for library in _LIBRARIES}


def code_version() -> str:
    """Hash cestlearn's code with the versions of Python and of the libraries."""
    parts = [code_hash(), platform.python_version(), library_versions(), _other_versions()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _other_versions() -> dict[str, str]:
    found = {}
    for library in _READERS_AND_PLOTS:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found
