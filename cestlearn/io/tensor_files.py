"""Tensors with JSON metadata, in one safetensors file with a checksum. Nothing is unpickled."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cestlearn.core.errors import InputError

_METADATA = "cestlearn"
_CHECKSUM = "sha256"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Any) -> None:
    """Write named tensors and any JSON value. The file appears whole or not at all."""
    # Copies, because safetensors refuses tied weights.
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps(metadata)
    own[_CHECKSUM] = _checksum(text, own)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        # `save_file` would make the file readable by its owner alone.
        partial.write_bytes(safetensors.torch.save(own, {_METADATA: text}))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_tensors(
    path: Path, needs_checksum: Callable[[Any], bool] = lambda metadata: True
) -> tuple[dict[str, Tensor], Any]:
    """Read the tensors and the metadata of a file. A damaged one raises a `ValueError`.

    `needs_checksum` tells from the metadata whether the file is damaged if it has no checksum.
    """
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            text = file.metadata()[_METADATA]
        tensors = safetensors.torch.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a tensor file of cestlearn.") from error
    metadata, stored = json.loads(text), tensors.pop(_CHECKSUM, None)
    if needs_checksum(metadata) and stored is None:
        raise InputError(f"{path}: the file has lost its checksum. Use it as cestlearn wrote it.")
    if stored is not None and not stored.equal(_checksum(text, tensors)):
        raise InputError(f"{path}: the file is damaged, as its checksum shows. Copy it again.")
    return tensors, metadata


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> Tensor:
    """Hash the content, since a flipped bit in a weight would still give a plausible map."""
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
