"""Noise for magnitude images."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor


def add_noise(
    signal: Tensor, sd: float, kind: Literal["gaussian", "rician"], generator: np.random.Generator
) -> Tensor:
    """Add noise of `sd`. Rician noise is the magnitude after noise in a real and imaginary part."""
    draws = generator.standard_normal((2, *signal.shape), dtype=np.float32)
    real, imaginary = sd * torch.from_numpy(draws)
    return signal + real if kind == "gaussian" else torch.hypot(signal + real, imaginary)
