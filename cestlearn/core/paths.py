"""Paths as users type them."""

import os.path
from pathlib import Path


def user_path(path: str | Path) -> Path:
    """Expand `~`. `Path.expanduser` would raise on a file name such as `~scan.nii`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
