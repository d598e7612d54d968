"""Which earlier results `overwrite` may remove: no input, no edited file, and none unreplaced."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cestlearn.core.errors import OutputError, listed
from cestlearn.io.publishing import MANIFEST

_CLOCK_TOLERANCE_S = 2
"""FAT, as on a USB stick, keeps a file's time to 2 s."""
Hashes = dict[tuple[Path, int, int, int], str]
"""Checksums by each file's path, size, time and inode, so that no unchanged file is read twice."""


@dataclass(frozen=True)
class Scope:
    """What a run reads and writes, which decides what it may replace."""

    inputs: Callable[[], Iterable[Path]] = tuple
    """Lists the files that the run reads. It is called only if there are earlier results."""
    result_of: Callable[[str], str] = lambda name: ""
    """Names the result that a file belongs to. By default, a whole folder is one result."""
    planned: Sequence[str] = ()
    """One file of each result that the run will write, if that is known before the work."""


def subject_of(name: str) -> str:
    """Name the subject that a file belongs to. Tables over all subjects belong to none."""
    if "/" in name:
        return name.partition("/")[0]
    return "a single scan" if name.endswith(".nii.gz") else ""


def briefly_listed(names: Sequence[str]) -> str:
    """Join names for a sentence, but of a long list only the first, and count the rest."""
    return listed(names if len(names) <= 5 else [*names[:4], f"{len(names) - 4} more"])


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file, by which a later run can tell that it was edited."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def removable_files(
    out: Path, manifest: dict[str, Any], names: Collection[str], scope: Scope, hashes: Hashes
) -> set[Path]:
    """Return the earlier results in `out`, or refuse if the new files `names` cannot replace them.

    With no `names`, the new files are not known yet.
    """
    earlier = {
        name: out / name
        for name in manifest["files"]
        if (out / name).is_file() and (out / name).resolve().is_relative_to(out.resolve())
    }
    inputs = {path.resolve() for path in scope.inputs()}
    for name, path in earlier.items():
        if path.resolve() in inputs:
            raise OutputError(
                f"{path} is an input of this run, and `overwrite=True` would remove it. Choose "
                "another folder."
            )
        if _is_edited(path, manifest.get("checksums", {}).get(name), out / MANIFEST, hashes):
            raise OutputError(
                f"{path} has changed since it was written, and `overwrite=True` would remove it. "
                "Move or delete it, or choose another folder."
            )
    others = sorted({*map(scope.result_of, earlier)} - {*map(scope.result_of, names), ""})
    if names and others:
        raise OutputError(
            f"{out} holds results for {briefly_listed(others)}, which this run does not "
            "replace. Move those results, include them in this run, or choose another folder."
        )
    return {*earlier.values(), out / MANIFEST}


def _is_edited(path: Path, recorded: str | None, manifest: Path, hashes: Hashes) -> bool:
    state = path.stat()
    if recorded is None:  # Folders from before 0.8 have no checksums. Their manifest came last.
        return state.st_mtime > manifest.stat().st_mtime + _CLOCK_TOLERANCE_S
    key = (path, state.st_size, state.st_mtime_ns, state.st_ino)
    if key not in hashes:
        hashes[key] = checksum(path)
    return hashes[key] != recorded
