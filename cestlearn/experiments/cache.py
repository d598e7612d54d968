"""Fitted targets, stored under a hash of the data, the settings and the code that made them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import safetensors
import safetensors.torch
from filelock import FileLock

import cestlearn
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.tensors import content_hash


@dataclass(frozen=True, eq=False)
class FittedTargets:
    maps: ParameterMaps
    """With the residual."""
    steps: list[str]
    cautions: list[str]


@cache
def _code_hash() -> str:
    """A fix to the fitter must not leave old targets in use, even without a new version number."""
    files = sorted(Path(cestlearn.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def cached(
    folder: Path | None, key: str, compute: Callable[[], FittedTargets]
) -> tuple[FittedTargets, bool]:
    """The entry for `key`, and whether it was there already. No folder means no caching."""
    if folder is None:
        return compute(), False
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{content_hash([], [key, _code_hash()])[:32]}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        if (targets := _read(path)) is not None:
            return targets, True
        targets = compute()
        _write(path, targets)
    return targets, False


def _write(path: Path, targets: FittedTargets) -> None:
    maps = targets.maps
    tensors = {"values": maps.values.contiguous(), "status": maps.status}
    text = [maps.names, targets.steps, targets.cautions]
    metadata = {"text": json.dumps(text), "checksum": content_hash(tensors.values(), text)}
    partial = path.with_suffix(".partial")
    try:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read(path: Path) -> FittedTargets | None:
    """None if the entry is missing or damaged."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            values, status = file.get_tensor("values").clone(), file.get_tensor("status").clone()
            text, checksum = json.loads(file.metadata()["text"]), file.metadata()["checksum"]
    except (FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return None
    if content_hash([values, status], text) != checksum:
        return None
    names, steps, cautions = text
    return FittedTargets(ParameterMaps(tuple(names), values, status), steps, cautions)
