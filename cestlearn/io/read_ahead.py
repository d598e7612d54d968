"""Unpack a scan's gzipped images on another core while a command imports torch."""

import io
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from isal import igzip

from cestlearn.core.paths import Stamps, stamps_of

_MOST_BYTES = 2**29
"""A larger image waits for its reader, which checks the header before it unpacks anything."""

_ahead: dict[tuple[int, Stamps], Future[bytes]] = {}
"""By the process, as a fork has no threads, and by the state of the file."""


@contextmanager
def reading_ahead(paths: Iterable[Path]) -> Iterator[None]:
    """Start to unpack those of the files that are gzipped, for one `open_gzip` of each."""
    with ThreadPoolExecutor(1) as threads:
        for path in paths:
            if path.suffix.lower() == ".gz" and path.is_file():
                _ahead[_key(path)] = threads.submit(_unpack, path)
        try:
            yield
        finally:
            _ahead.clear()
            threads.shutdown(cancel_futures=True)


def open_gzip(path: Path) -> IO[bytes]:
    """Open a gzipped file, which may be unpacked already."""
    found = _ahead.pop(_key(path), None)
    if found and not found.exception() and len(found.result()) < _MOST_BYTES:
        return io.BytesIO(found.result())
    return igzip.open(path)


def _key(path: Path) -> tuple[int, Stamps]:
    return os.getpid(), stamps_of([path])


def _unpack(path: Path) -> bytes:
    with igzip.open(path) as stream:
        return bytes(stream.read(_MOST_BYTES))
