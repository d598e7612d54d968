"""Output folders. Results appear only when they are complete, and replace others only if asked."""

import json
import platform
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from cestlearn import __version__
from cestlearn.core.cautions import CestWarning
from cestlearn.core.code import library_versions
from cestlearn.core.errors import CestlearnError, InputError, OutputError
from cestlearn.core.second_process import in_second_process
from cestlearn.io.privacy import PathFilter, without_files
from cestlearn.io.publishing import (
    LOCK,
    MANIFEST,
    REPORT,
    STAGING,
    discard,
    keep,
    publish,
    recover,
    set_beside,
)
from cestlearn.io.replacing import Hashes, Scope, checksum, removable_files
from cestlearn.io.text import read_text
from cestlearn.settings.scans import Output

FORMAT_VERSION = 1
METRICS = "metrics.csv"
SENSITIVITY = "sensitivity.csv"
LESIONS = "lesions.csv"
QUALITY = "quality.csv"
UNFINISHED = ".training"
"""Checkpoints and live logs, which outlast a failure and go once the results are in place."""
BASELINE_MODEL = "baseline.safetensors"
CONFIG = "config.yaml"
_WHOLE_FOLDER = Scope()
_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Outcome:
    """What a command ends by telling the user."""

    title: str
    table: list[list[str]]
    """The first row is the header."""
    path: Path | None
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table)
        paragraphs = ["\n".join([self.title, *rows]), "\n".join(self.notes)]
        if self.path is not None:
            kind = {".html": "Report", ".gz": "Images"}.get(self.path.suffix, "Table")
            paragraphs.append(f"{kind}: {self.path}")
        return "\n\n".join(filter(None, paragraphs))


@contextmanager
def results_folder(
    output: Output,
    command: str,
    config: dict[str, Any],
    cautions: Sequence[CestWarning] = (),
    scope: Scope = _WHOLE_FOLDER,
) -> Iterator[Path]:
    """Yield a hidden folder whose files move to `output.out` if the block succeeds.

    The manifest records what `cautions` holds when the block ends. The paths of the config's
    subjects are taken out of the reports and the manifest.
    """
    out, hashes = output.out, Hashes()
    check_usable(output, command, scope, hashes)
    without_paths = PathFilter(config)
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    # On Windows, files from `mkdtemp` would stay closed to everyone but their owner.
    staging = out / f"{STAGING}{secrets.token_hex(4)}"
    staging.mkdir()
    names, refusal = None, None
    try:
        with FileLock(staging / LOCK):
            yield staging
            names = _finish(staging, command, config, cautions, without_paths)
            try:
                earlier = _earlier_results(output, command, names, scope, hashes)
                _check_nothing_in_the_way(out, names, earlier)
                publish(staging, names, [path.relative_to(out).as_posix() for path in earlier])
            except CestlearnError as error:
                keep(staging)
                refusal = error
            except OSError as error:
                keep(staging)
                raise OutputError(f"{error} The new results are kept in {staging}.") from error
    except BaseException:
        if names is None:
            discard(staging)
            if created:
                with suppress(OSError):
                    out.rmdir()
        raise
    if refusal:
        raise OutputError(f"{refusal} The new results are kept in {set_beside(staging)}.")
    discard(staging)
    if command in ("train", "analysis"):
        shutil.rmtree(out / UNFINISHED, ignore_errors=True)


def is_unfinished(folder: Path) -> bool:
    """Return whether a run is at work in `folder`, or was stopped there."""
    return (folder / UNFINISHED).is_dir() or any(folder.glob(f"{STAGING}*"))


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read the `run.json` of a finished folder, after undoing any swap that was cut short."""
    recover(folder)
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder}: this is not a finished run folder, as it has no {MANIFEST}.")
    try:
        manifest = json.loads(read_text(path))
        newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: the file is damaged. Use another folder.") from error
    if newer:
        raise InputError(f"{path}: a newer cestlearn wrote this folder. Upgrade cestlearn.")
    return dict(manifest)


def check_usable(
    output: Output, command: str, scope: Scope = _WHOLE_FOLDER, hashes: Hashes | None = None
) -> None:
    """Refuse before the work starts whatever can be foreseen."""
    out = output.out
    if out.exists() and not out.is_dir():
        raise OutputError(f"{out} is a file. Choose a folder for the results.")
    recover(out)
    if not output.overwrite and out.exists() and any(out.glob("[!.]*")):
        raise OutputError(
            f"{out} already holds files. Choose another folder, or add `overwrite=True` to "
            "replace earlier results."
        )
    earlier = _earlier_results(
        output, command, scope.planned, scope, {} if hashes is None else hashes
    )
    _check_nothing_in_the_way(out, [CONFIG, REPORT], earlier)


def _earlier_results(
    output: Output, command: str, names: Sequence[str], scope: Scope, hashes: Hashes
) -> set[Path]:
    """Return the files that make way for the new files `names`."""
    if not (output.overwrite and (output.out / MANIFEST).exists()):
        return set()
    manifest = read_manifest(output.out)
    # Another command's results may be this one's input, as a run's model is for `predict`.
    if manifest["command"] != command:
        raise OutputError(
            f"{output.out} holds the results of '{manifest['command']}', which '{command}' does "
            "not replace. Choose another folder."
        )
    return removable_files(output.out, manifest, names, scope, hashes)


def _check_nothing_in_the_way(out: Path, names: Sequence[str], earlier: set[Path]) -> None:
    for path in (out / name for name in [*names, MANIFEST]):
        if path.is_dir() or (path.exists() and path not in earlier):
            raise OutputError(
                f"{path} is in the way, and is not a result that this run may replace. Move it, "
                "or choose another folder."
            )


def _finish(
    staging: Path,
    command: str,
    config: dict[str, Any],
    cautions: Sequence[CestWarning],
    without_paths: PathFilter,
) -> list[str]:
    """Add the config and the manifest, and return the files that the manifest lists."""
    resolved = yaml.safe_dump(without_files(config), sort_keys=False, allow_unicode=True)
    (staging / CONFIG).write_text(resolved, encoding="utf-8")
    for page in staging.rglob(REPORT):
        without_paths.clean_page(page)
    files = (path for path in staging.rglob("*") if path.is_file() and path != staging / LOCK)
    names = sorted(path.relative_to(staging).as_posix() for path in files)
    versions = {"cestlearn": __version__, "python": platform.python_version()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "versions": versions | in_second_process(library_versions)(),
        "files": names,
        "checksums": {name: checksum(staging / name) for name in names},
        "cautions": [{"text": without_paths(one.text), "subject": one.subject} for one in cautions],
    }
    (staging / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    return names


def read_config(folder: Path) -> dict[str, Any]:
    """Read the settings that a finished folder was made with."""
    try:
        return dict(yaml.load(read_text(folder / CONFIG), _SAFE_LOADER))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{folder / CONFIG}: the file is missing or damaged.") from error
