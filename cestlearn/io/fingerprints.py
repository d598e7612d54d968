"""Tell whether a subject's files still hold what they held. No path shows in the result."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cestlearn.core.tensors import content_hash
from cestlearn.io.formats import find_format
from cestlearn.io.label_names import names_file
from cestlearn.io.replacing import checksum
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.sidecars import m0_named_by_sidecars
from cestlearn.io.sources import files_of, split_source
from cestlearn.io.subjects import FILES


def fingerprint(files: SubjectFiles, out: Path, by_content: bool = True) -> str:
    """Hash a subject's row and every file that is read for it, but for any results in `out`.

    A file counts by its content, so it may be moved or copied. A scanner's folder may hold
    gigabytes that are never read, so its files count by their names, sizes and times, as all
    files do unless `by_content`.
    """

    def described(source: Any) -> object:
        if not source:
            return None
        path, part = split_source(str(source))
        if folder := _folder_read(path, part):
            ours = out.resolve()
            found = [one for one in files_of(folder.resolve()) if not one.is_relative_to(ours)]
            within = str(path.resolve().relative_to(folder.resolve())) if part is None else part
            return [within, sorted(_stamp(one) for one in found if one.is_file())]
        found = sorted(filter(Path.is_file, {*files_of(str(source))}))
        return [part, [(one.suffix, checksum(one) if by_content else _stamp(one)) for one in found]]

    def row(entry: dict[str, Any]) -> dict[str, Any]:
        return {key: described(value) if key in FILES else value for key, value in entry.items()}

    plain = files.to_dict()
    own = row(plain) | {"series": list(map(row, plain["series"]))}
    return content_hash([], [own, files.time_point, list(map(described, _implied(files)))])


def _implied(files: SubjectFiles) -> Iterator[object]:
    """Yield the files that are read although the table does not name them."""
    yield files.labels and names_file(files.labels)
    fields = ((files.wassr, files.wassr_offsets), (files.wasabi, files.wasabi_offsets))
    for images, offsets in (*((one.images, one.offsets) for one in files.series), *fields):
        yield images and m0_named_by_sidecars(images, offsets)


def _folder_read(path: Path, part: str | None) -> Path | None:
    """Return the folder whose files a source stands for. Bruker's parameters lie further up."""
    kind = find_format(path)
    if not (kind and kind.name == "Bruker") or path.suffix.lower() in (".zip", ".pvdatasets"):
        return path if path.is_dir() else None
    if part and (path / part).is_dir():
        path /= part
    folder = (path if path.is_dir() else path.parent).resolve()
    return folder.parents[1] if folder.parent.name == "pdata" else folder


def _stamp(path: Path) -> tuple[str, int, int, int]:
    state = path.stat()
    return path.name, state.st_size, state.st_mtime_ns, state.st_ctime_ns
