"""Turning users' arrays into tensors, and recognising tensors again."""

import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cestlearn.core.errors import InputError


def as_float_tensor(values: ArrayLike | Tensor) -> Tensor:
    """`values` as float64 if they are that already, and otherwise as float32."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        # torch takes neither reversed views, read-only memory nor the other byte order.
        values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    if values.is_complex():
        raise InputError("the values are complex. Pass their magnitude.")
    return values if values.dtype == torch.float64 else values.float()


def content_hash(tensors: Iterable[Tensor | None], description: object = None) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for tensor in tensors:
        digest.update(repr(None if tensor is None else (tensor.dtype, tensor.shape)).encode())
        if tensor is not None:
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


def some_rows(rows: Tensor, limit: int) -> Tensor:
    """One at random from each of `limit` stretches. A fixed stride can hit one slice only."""
    if len(rows) <= limit:
        return rows
    edges = np.arange(limit + 1) * len(rows) // limit
    return rows[torch.from_numpy(np.random.default_rng(0).integers(edges[:-1], edges[1:]))]


def quantiles_of(values: Tensor, shares: Sequence[float]) -> list[float]:
    """Of the finite values. NumPy's sort is many times faster than torch's."""
    ordered = np.sort(values.numpy())
    ordered = ordered[np.isfinite(ordered)]
    if not len(ordered):
        return [float("nan")] * len(shares)
    places = np.multiply(shares, len(ordered) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return list((below + (above - below) * (places % 1)).tolist())


Array = ArrayLike | Tensor
