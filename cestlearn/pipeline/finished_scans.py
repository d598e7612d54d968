"""The scans of a table that are finished, and what they were made from.

Each scan is written to a hidden folder in the output folder, where it outlasts even a kill, and
gets a record last. The record stays with the maps. It lets a later command take them as they are.
"""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from cestlearn.core.errors import OutputError
from cestlearn.io.output_folders import REPORT
from cestlearn.io.records import read_record, write_record
from cestlearn.io.replacing import checksum
from cestlearn.pipeline.map_folders import WrittenScan
from cestlearn.pipeline.pool_choice import PoolState

WORK, RECORD = ".unfinished", ".record"
_LOCK = ".lock"


class Origin(NamedTuple):
    """Hashes of all that decides a scan's maps, but for the pools that other scans choose."""

    code: str
    settings: str
    inputs: str


@dataclass(frozen=True, eq=False)
class ScanRecord:
    """What a table's run needs of a scan to do without reading it. It holds no path."""

    origin: Origin
    written: WrittenScan
    cautions: list[str]
    levels_ut: list[float | None]
    pools_before: PoolState | None
    pools_after: PoolState | None
    checksums: dict[str, str]
    """Those of the other files in its folder, by name."""


class Finished(NamedTuple):
    """A scan's folder with its record."""

    folder: Path
    record: ScanRecord

    def is_intact(self) -> bool:
        """Tell whether every file is as it was written."""
        with suppress(OSError):
            now = checksums_in(self.folder)
            return all(now.get(name) == value for name, value in self.record.checksums.items())
        return False

    def copy_to(self, target: Path, with_record: bool) -> None:
        """Give the files a second place, by links where the disk has them."""
        shutil.rmtree(target, ignore_errors=True)  # Ctrl-C may have cut an earlier copy short.
        target.mkdir()
        for name in [*self.record.checksums, *([RECORD] if with_record else [])]:
            with suppress(OSError):
                if name != REPORT:  # It may be edited there, to take out paths.
                    os.link(self.folder / name, target / name)
                    continue
            shutil.copy2(self.folder / name, target / name)


def checksums_in(folder: Path) -> dict[str, str]:
    """Return the checksum of each file in a scan's folder, by name."""
    return {path.name: checksum(path) for path in sorted(folder.iterdir()) if path.is_file()}


def finished_in(folder: Path) -> Finished | None:
    """Return the scan in `folder`, if it has a record that this code can read."""
    record = read_record(folder / RECORD)
    return Finished(folder, record) if isinstance(record, ScanRecord) else None


def places_of_scans(out: Path) -> list[Path]:
    """List the folders that may hold finished scans, with those that a refusal set beside `out`."""
    whole = out.resolve()
    return [out, out / WORK, *sorted(whole.parent.glob(f"{glob.escape(whole.name)}-new*"))]


@contextmanager
def new_scan_folder(out: Path, subject: str) -> Iterator[Path]:
    """Yield an empty folder, which becomes the subject's in the hidden folder if all goes well."""
    folder, target = out / WORK / f".scan-{secrets.token_hex(6)}", out / WORK / subject
    folder.mkdir(parents=True)
    try:
        yield folder
        shutil.rmtree(target, ignore_errors=True)
        folder.rename(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def seal(folder: Path, record: ScanRecord) -> None:
    """Write a scan's record, by which it counts as finished."""
    write_record(folder / RECORD, record)


@contextmanager
def sole_run(out: Path) -> Iterator[None]:
    """Keep other commands out of the hidden folder, and remove that afterwards if it is empty."""
    work = out / WORK
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise OutputError(
            f"another command is writing to {out}. Wait until it has ended."
        ) from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (work / _LOCK).unlink(missing_ok=True)
            work.rmdir()


def tidy(out: Path, everything: bool) -> None:
    """Clear the hidden folder of half-written scans and of those saved elsewhere, or of all."""
    work = out / WORK
    saved = [place for place in places_of_scans(out) if place != work]
    for folder in filter(Path.is_dir, list(work.iterdir())):
        own = _record_bytes(folder)
        is_saved = own and any(own == _record_bytes(place / folder.name) for place in saved)
        if everything or is_saved or folder.name.startswith(".scan-"):
            shutil.rmtree(folder, ignore_errors=True)


def _record_bytes(folder: Path) -> bytes | None:
    return (folder / RECORD).read_bytes() if (folder / RECORD).is_file() else None
