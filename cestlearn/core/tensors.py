"""Turning users' arrays into tensors, and recognising tensors again."""

import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cestlearn.core.errors import InputError

Array = ArrayLike | Tensor


def as_float_tensor(values: Array) -> Tensor:
    """Return `values` as a tensor: float64 if they are that already, and otherwise float32."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        # torch takes neither reversed views, read-only memory nor the other byte order.
        values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    if values.is_complex():
        raise InputError("the values are complex. Pass their magnitude.")
    return values if values.dtype == torch.float64 else values.float()


def content_hash(tensors: Iterable[Tensor | None], description: object = None) -> str:
    """Return a SHA-256 hash of CPU tensors and of any JSON `description`."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for tensor in tensors:
        digest.update(repr(None if tensor is None else (tensor.dtype, tensor.shape)).encode())
        if tensor is not None:
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


def some_rows(rows: Tensor, limit: int) -> Tensor:
    """Return at most `limit` rows, one at random from each stretch, so every slice has some."""
    if len(rows) <= limit:
        return rows
    edges = np.arange(limit + 1) * len(rows) // limit
    return rows[torch.from_numpy(np.random.default_rng(0).integers(edges[:-1], edges[1:]))]


def some_columns(rows: Tensor, chosen: Tensor) -> Tensor:
    """Return `rows[:, chosen]` for indices or a mask, in a fifth of the time.

    If that is every column in order, the result is `rows` itself.
    """
    indices = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen
    if indices.tolist() == list(range(rows.shape[1])):
        return rows
    return rows.gather(1, indices.to(rows.device).expand(len(rows), -1))


def row_medians(rows: Tensor) -> Tensor:
    """Return the lower median of each finite row (..., n). NumPy's sort beats torch's median."""
    if not rows.is_cpu:
        return rows.median(dim=-1).values
    ordered = np.sort(rows.contiguous().numpy())
    return torch.from_numpy(ordered[..., (rows.shape[-1] - 1) // 2].copy())


def quantiles_of(values: Tensor, shares: Sequence[float]) -> list[float]:
    """Return quantiles of the finite values, or NaN if there are none."""
    finite = values.numpy()[np.isfinite(values.numpy())]
    if not len(finite):
        return [np.nan] * len(shares)
    places = np.multiply(shares, len(finite) - 1)
    low, high = np.floor(places).astype(int), np.ceil(places).astype(int)
    # NumPy vectorises a sort and a single partition, but not the partitions of np.quantile.
    if len(shares) == 1:
        finite.partition(high[0])
        below, above = finite[: low[0] + 1].max(), finite[high]
    else:
        finite.sort()
        below, above = finite[low], finite[high]
    return list((below + (above - below) * (places % 1)).tolist())
