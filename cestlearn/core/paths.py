"""Paths as users type them, and whether their files have changed."""

import os.path
from collections.abc import Iterable
from pathlib import Path

Stamps = frozenset[tuple[Path, int, int]]


def user_path(path: str | Path) -> Path:
    """Expand `~`. `Path.expanduser` would raise on a file name such as `~scan.nii`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def stamps_of(paths: Iterable[Path]) -> Stamps:
    """Note the place, size and time of each file that exists, to tell later if it has changed."""
    found = ((path.resolve(), path.stat()) for path in paths if path.is_file())
    return frozenset((path, status.st_size, status.st_mtime_ns) for path, status in found)
