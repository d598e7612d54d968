"""Swap finished results into their folder, so that neither a fault nor a kill loses earlier ones.

The folder may hold the user's own files, so it cannot be replaced by one rename. Instead the
earlier files move aside first, and old and new never mix. The manifest leaves first and arrives
last. A swap that was cut short is undone by the next command that opens the folder.
"""

import json
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

MANIFEST = "run.json"
REPORT = "report.html"
STAGING, LOCK = ".partial-", ".lock"
_EARLIER, _KEPT = ".earlier", ".kept"


def publish(staging: Path, names: Sequence[str], earlier: Collection[str]) -> None:
    """Move `names` and the manifest up from `staging`, in place of the files `earlier`."""
    out = staging.parent
    (staging / _EARLIER).mkdir()
    try:
        for name in _in_order(earlier)[::-1]:
            _move(out, staging / _EARLIER, name)
        for name in _in_order([*names, MANIFEST]):
            _move(staging, out, name)
    except BaseException:
        _undo(staging)
        raise
    _remove_empty_folders(out, earlier)


def keep(staging: Path) -> None:
    """Spare new results from `recover`, unless it still has earlier ones to put back."""
    if not (staging / _EARLIER).exists():
        (staging / _KEPT).touch()  # Windows cannot delete the lock while it is held.


def set_beside(staging: Path) -> Path:
    """Move kept results whose lock is released to a new folder beside theirs, and return that.

    If no folder can be made there, they stay in `staging`.
    """
    out = staging.parent if staging.parent.name not in ("", "..") else staging.parent.resolve()
    folders = (out.parent / f"{out.name}-new{f'-{n}' if n > 1 else ''}" for n in count(1))
    folder = next(folder for folder in folders if not folder.exists())
    try:
        staging.rename(folder)
    except OSError:
        return staging
    for name in (LOCK, _KEPT):
        (folder / name).unlink(missing_ok=True)
    return folder


def recover(out: Path) -> None:
    """Clear what killed runs have left. A live run holds its lock, and kept results are marked."""
    for staging in out.glob(f"{STAGING}*"):
        # Windows deletes a lock on its release, even if earlier results are still aside.
        if not any((staging / name).exists() for name in (LOCK, _EARLIER)):
            continue
        with suppress(Timeout, PermissionError):
            with FileLock(staging / LOCK, timeout=0):
                if (staging / _KEPT).exists():
                    continue
                _undo(staging)
            discard(staging)


def discard(staging: Path) -> None:
    """Delete a staging folder whose lock is released. That goes last, so `recover` can go on."""
    for path in staging.glob("*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
    shutil.rmtree(staging, ignore_errors=True)


def _undo(staging: Path) -> None:
    """Put the earlier results back, unless the new manifest has arrived. It is safe to repeat."""
    out, aside = staging.parent, staging / _EARLIER
    if not (aside.is_dir() and (staging / MANIFEST).exists()):
        return
    names = json.loads((staging / MANIFEST).read_bytes())["files"]
    for name in _in_order(names)[::-1]:
        if not (staging / name).exists():
            _move(out, staging, name)
    files = [path.relative_to(aside).as_posix() for path in aside.rglob("*") if not path.is_dir()]
    for name in _in_order(files):
        _move(aside, out, name)
    shutil.rmtree(aside)
    _remove_empty_folders(out, names)


def _in_order(names: Collection[str]) -> list[str]:
    """Sort file names so that what makes a folder look finished comes last."""
    return sorted(names, key=lambda name: (name == MANIFEST, name == REPORT, name))


def _move(origin: Path, destination: Path, name: str) -> None:
    path = origin / name
    if not (path.exists() and path.resolve().is_relative_to(origin.resolve())):
        return
    (destination / name).parent.mkdir(parents=True, exist_ok=True)
    path.replace(destination / name)


def _remove_empty_folders(out: Path, names: Collection[str]) -> None:
    """Remove the empty folders of `names`. Do it last, as a full disk cannot make them again."""
    for folder in sorted({f for name in names for f in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # It stays if it still holds files.
            (out / folder).rmdir()
