"""Noise for magnitude images."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor


def add_noise(
    signal: Tensor, sd: float, kind: Literal["gaussian", "rician"], generator: np.random.Generator
) -> Tensor:
    """Rician noise is the magnitude after noise of `sd` in the real and the imaginary part."""
    real, imaginary = sd * torch.from_numpy(
        generator.standard_normal((2, *signal.shape), dtype=np.float32)
    )
    return signal + real if kind == "gaussian" else torch.hypot(signal + real, imaginary)
