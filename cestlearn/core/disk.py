"""Tensors that wait on disk, so that a cohort can be larger than memory.

Each use maps its part of the file afresh. The memory is free again as soon as that use ends.
"""

import math
import mmap
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.errors import OutputError
from cestlearn.core.scan import ParameterMaps


class DiskStore:
    """Tensors in a file without a name, which goes with the process even if that is killed."""

    def __init__(self, near: Path):
        """Open the file on the disk of `near`, since the temporary folder is often in memory."""
        self.folder = next(path for path in (near, *near.absolute().parents) if path.is_dir())
        self.file = tempfile.TemporaryFile(dir=self.folder, prefix=".")  # noqa: SIM115
        weakref.finalize(self, self.file.raw.close)

    def put(self, tensor: Tensor) -> "DiskTensor":
        """Write a CPU tensor, and return the handle that maps it."""
        end = self.file.tell()
        start = self.file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)  # Where a map can begin.
        return self.extend(DiskTensor(self, start, (0, *tensor.shape[1:]), tensor.dtype), tensor)

    def extend(self, last: "DiskTensor", rows: Tensor) -> "DiskTensor":
        """Add `rows` to what was put last. Unlike a map, a plain write reports a full disk."""
        try:
            self.file.write(rows.contiguous().flatten().numpy().data)
            self.file.flush()
        except OSError as error:
            raise OutputError(
                f"{self.folder}: the cohort's temporary files cannot be written to this disk "
                f"({error.strerror}). Free some space, or put the run folder on another disk."
            ) from error
        return DiskTensor(
            self, last.offset, (last.shape[0] + len(rows), *last.shape[1:]), last.dtype
        )


@dataclass(frozen=True)
class DiskTensor:
    """Where a tensor lies in a `DiskStore`."""

    store: DiskStore
    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    def load(self) -> Tensor:
        """Map the tensor into memory. Changes to it reach the file."""
        if not (n_bytes := math.prod(self.shape) * self.dtype.itemsize):
            return torch.empty(self.shape, dtype=self.dtype)
        mapped = mmap.mmap(self.store.file.fileno(), n_bytes, offset=self.offset)
        return torch.frombuffer(mapped, dtype=self.dtype).view(self.shape)


class DiskMaps(ParameterMaps):
    """Maps whose values wait on disk."""

    _stored: DiskTensor

    def __init__(self, maps: ParameterMaps, store: DiskStore):
        vars(self).update(names=maps.names, status=maps.status, _stored=store.put(maps.values))

    @property
    def values(self) -> Tensor:
        """The values (n_voxels, n_maps), which are mapped afresh for each use."""
        return self._stored.load()
