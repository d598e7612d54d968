"""What a user gives as an input: a path, which may name a part after a colon, or an array.

This module is imported without torch, NumPy and nibabel.
"""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from cestlearn.core.errors import CestlearnError, InputError
from cestlearn.core.paths import user_path
from cestlearn.io.formats import FORMATS, Format, find_format
from cestlearn.io.publishing import MANIFEST

if TYPE_CHECKING:
    from cestlearn.io.images import Image


@dataclass(frozen=True, eq=False)
class InMemory:
    """A copy of a user's array or nibabel image. Two are equal if their contents are."""

    name: str
    """What messages call it, such as "the mask array"."""
    image: "Image" = field(repr=False)
    file: str | None = None
    """The file that a nibabel image came from, which may have a sidecar."""

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InMemory) and self.image.equals(other.image)

    def __hash__(self) -> int:
        return hash(self.image.values.shape)


Source = str | InMemory


@overload
def as_source(value: None, name: str) -> None: ...
@overload
def as_source(value: Any, name: str) -> Source: ...
def as_source(value: Any, name: str) -> Source | None:
    """Make a source of a path, array, tensor, list of numbers or nibabel image. None stays None.

    Values are copied. With the `name` "mask", messages speak of "the mask array".
    """
    if value is None or isinstance(value, InMemory):
        return value
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    from cestlearn.io.arrays import hold_in_memory

    return hold_in_memory(value, name)


def split_source(source: str) -> tuple[Path, str | None]:
    """Split `file.mat:Struct.field`, `file.npz:name`, `method:Key` or `dicoms:15` at the colon."""
    head, _, part = source.rpartition(":")
    path, whole = user_path(head), user_path(source)
    if head and part.strip() and not whole.exists() and (path.exists() or find_format(path)):
        return path, part.strip()
    return whole, None


def require_source(source: str) -> tuple[Path, str | None]:
    """Split a source into its path and its part, and refuse a path that does not exist."""
    path, part = split_source(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path, part


def refuse_part(path: Path, part: str | None) -> None:
    """Refuse a part after the colon, for a file that has no parts."""
    if part is not None:
        raise InputError(f"{path}:{part}: {path.name} holds one array. Leave out ':{part}'.")


def source_format(source: Source) -> Format | None:
    """Return the format of a source's file, or None for a value in memory or an unknown file."""
    return None if isinstance(source, InMemory) else find_format(split_source(source)[0])


def is_thread_safe(source: Source) -> bool:
    """Tell whether a source may be read while other threads read theirs."""
    kind = source_format(source)
    return kind is None or kind.thread_safe


def short_name(source: Source) -> str:
    """Return a file's name without its folder, or the name of a value in memory."""
    return source.name if isinstance(source, InMemory) else split_source(source)[0].name


def stem_of(source: Source) -> str:
    """Return a file's name without the suffix of its format, or "scan" if there is no file."""
    file = source.file if isinstance(source, InMemory) else source
    path = split_source(file or "scan")[0].absolute()
    length = max(len(entry.suffix_of(path)) for entry in FORMATS.values())
    return path.name[: len(path.name) - length]


def sidecar_of(source: Source) -> Path | None:
    """Return `scan.json` if it lies beside `scan.nii.gz`. A part of a file has no sidecar."""
    if (file := source.file if isinstance(source, InMemory) else source) is None:
        return None
    path, part = split_source(file)
    sidecar = path.parent / f"{stem_of(file)}.json"
    return sidecar if part is None and path.is_file() and sidecar.is_file() else None


def files_of(source: object) -> Iterator[Path]:
    """Yield a file with its sidecar and its pair, or a folder's files without our results in it."""
    if not isinstance(source, str | Path):
        return
    path = split_source(str(source))[0]
    if path.is_dir():
        results = {manifest.parent for manifest in path.glob(f"*/**/{MANIFEST}")}
        yield from (file for file in path.rglob("*") if results.isdisjoint(file.parents))
        return
    yield from filter(None, [path, sidecar_of(str(source))])
    if (kind := find_format(path)) and kind.is_pair:
        siblings = path.parent.glob(f"{glob.escape(stem_of(str(source)))}.*")
        yield from filter(kind.suffix_of, siblings)


def has_header(source: Source) -> bool:
    """Tell whether images may bring their own offsets and B1."""
    if isinstance(source, InMemory) and source.image.header.offsets:
        return True
    kind = source_format(source)
    return bool(sidecar_of(source) or (kind and kind.from_scanner))


@contextmanager
def parsing(path: Path | str, kind: str) -> Iterator[None]:
    """Report any failure of a parser as a damaged file, whatever the type of its exception."""
    try:
        yield
    except (CestlearnError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: this cannot be read as {kind} ({cause}). Copy or export it again."
        ) from error
