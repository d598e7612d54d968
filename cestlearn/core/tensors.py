"""The boundary where users' arrays become tensors."""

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
