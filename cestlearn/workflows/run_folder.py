"""Output folders. Results appear only when they are complete, and replace others only if asked."""

import json
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from cestlearn import __version__
from cestlearn.core.errors import InputError, OutputError
from cestlearn.io.text import read_text
from cestlearn.workflows.settings import Output

FORMAT_VERSION = 1
MANIFEST = "run.json"
REPORT = "report.html"
MODEL = "model.safetensors"
BASELINE_MODEL = "baseline.safetensors"
_LIBRARIES = ("torch", "lightning", "numba", "numpy", "scipy", "nibabel", "hydra-core")


@dataclass(frozen=True)
class Outcome:
    """What a command ends by telling the user."""

    title: str
    table: list[list[str]]
    """The first row is the header."""
    cautions: list[str]
    path: Path


@contextmanager
def results_folder(output: Output, command: str, config: dict[str, Any]) -> Iterator[Path]:
    """Yield a hidden folder whose files move to `output.out` if the block succeeds."""
    out = output.out
    _earlier_files(output, command)
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
    try:
        yield staging
        resolved = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        (staging / "config.yaml").write_text(resolved, encoding="utf-8")
        _publish(staging, output, command)
    finally:
        shutil.rmtree(staging)
        if created:
            with suppress(OSError):
                out.rmdir()


def read_manifest(folder: Path) -> dict[str, Any]:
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


def _earlier_files(output: Output, command: str) -> list[Path]:
    """The results that a new run replaces. Raises if it may not."""
    out = output.out
    if out.exists() and not out.is_dir():
        raise OutputError(f"{out} is a file. Choose a folder for the results.")
    if not out.exists() or all(entry.name.startswith(".") for entry in out.iterdir()):
        return []
    if not output.overwrite:
        switch = "overwrite=true" if command in ("train", "evaluate") else "--overwrite"
        raise OutputError(
            f"{out} already holds files. Choose another folder, or add {switch} to replace "
            "earlier results."
        )
    if not (out / MANIFEST).exists():
        return []
    manifest = read_manifest(out)
    # Another command's results may be this one's input, as a run's model is for `predict`.
    if manifest["command"] != command:
        raise OutputError(
            f"{out} holds the results of '{manifest['command']}', which '{command}' does not "
            "replace. Choose another folder."
        )
    listed = [out / name for name in manifest["files"]]
    return [path for path in listed if path.resolve().is_relative_to(out.resolve())]


def _publish(staging: Path, output: Output, command: str) -> None:
    out = output.out
    names = sorted(p.relative_to(staging).as_posix() for p in staging.rglob("*") if p.is_file())
    versions = {"cestlearn": __version__, "python": platform.python_version()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "versions": versions | {library: version(library) for library in _LIBRARIES},
        "files": names,
    }
    (staging / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")

    # Checked again, because another run may have finished here in the meantime.
    earlier = _earlier_files(output, command)
    for path in [out / MANIFEST, *earlier]:
        path.unlink(missing_ok=True)
    for folder in sorted({f for path in earlier for f in path.parents if out in f.parents})[::-1]:
        with suppress(OSError):  # It stays if the user has put files into it.
            folder.rmdir()
    for name in [*names, MANIFEST]:  # The manifest goes last: it marks the folder as finished.
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(out / name)
