"""What a user names as an input: a path, with a variable or series numbers after a colon."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from cestlearn.core.errors import CestlearnError, InputError
from cestlearn.core.paths import user_path

Format = Literal["NIfTI", "MATLAB", "NumPy", "DICOM", "Bruker"]
SCANNER_FORMATS = ("DICOM", "Bruker")
_SUFFIXES: dict[str, Format] = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".mat": "MATLAB",
    ".npy": "NumPy",
    ".npz": "NumPy",
    ".zip": "DICOM",
}
_BRUKER_FILES = ("2dseq", "method", "visu_pars")


def split_source(source: str) -> tuple[Path, str | None]:
    """Split `file.mat:Struct.field`, `file.npz:name`, `method:Key` or `dicoms:15` at the colon."""
    named = re.fullmatch(r"(.*\.(?:mat|npz)|(?:.*[/\\])?method):\s*([^/\\]+)", source, re.I)
    if not named and not user_path(source).exists():
        named = re.fullmatch(r"(.+):\s*(\d{1,9}(?:-\d{1,9})?)", source)
    return (user_path(named[1]), named[2]) if named else (user_path(source), None)


def require_source(source: str) -> Path:
    path = split_source(source)[0]
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path


def format_of(path: Path) -> Format | None:
    if path.is_dir():
        marks = (*_BRUKER_FILES, "*/method")
        return "Bruker" if any(any(path.glob(mark)) for mark in marks) else "DICOM"
    for suffix, name in _SUFFIXES.items():
        if path.name.lower().endswith(suffix):
            return name
    if path.name in _BRUKER_FILES:
        return "Bruker"
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return "DICOM" if file.read(132)[128:] == b"DICM" else None


def stem_of(source: str) -> str:
    """The name without its format's ending."""
    name = split_source(source)[0].absolute().name
    return next((name[: -len(end)] for end in _SUFFIXES if name.lower().endswith(end)), name)


def sidecar_of(source: str) -> Path | None:
    """`scan.json` beside `scan.nii.gz`. A file of several arrays has no sidecar for each."""
    path, variable = split_source(source)
    sidecar = path.parent / f"{stem_of(source)}.json"
    return sidecar if variable is None and path.is_file() and sidecar.is_file() else None


def has_header(source: str) -> bool:
    """Whether images may bring their own offsets and B1."""
    return bool(sidecar_of(source)) or format_of(split_source(source)[0]) in SCANNER_FORMATS


@contextmanager
def parsing(path: Path | str, kind: str) -> Iterator[None]:
    """The parsers report a damaged file through many unrelated exception types."""
    try:
        yield
    except (CestlearnError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: this cannot be read as {kind} ({cause}). Copy or export it again."
        ) from error
