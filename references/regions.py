"""Noisy scans of known Lorentzian pools, against which region estimates are checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.ndimage

from references.scans import OFFSETS, TYPICAL

_FLUID = np.array([1, 0.98, 0.35, 0, 0, 1.2, 3.5, 0, 4, -3.3, 0, 35, -2, 0, 1.5, 2])


@dataclass(frozen=True)
class Case:
    """A slice of 30 × 20 voxels, whose region 1 is a block of `size` in its corner."""

    amide: float
    size: tuple[int, int] = (30, 20)
    b0_ppm: float = 0.0
    """The B0 shift runs from minus this to plus this across the slice."""
    fluid_share: float = 0.0
    """The share of the rows that hold fluid, with a narrow water line and no other pool."""
    smoothing: float = 0.0
    """The standard deviation in voxels of a Gaussian that has smoothed the noise."""

    noise: float = 0.015

    @property
    def truth(self) -> float:
        """The mean amide amplitude of the region, if that spans all rows or there is no fluid."""
        return self.amide * (1 - self.fluid_share)

    def scan(self, seed: int) -> dict[str, Any]:
        """Return the arguments of `load_scan`: raw images, with an M0 that is noisy too."""
        parameters = np.tile(TYPICAL, (30, 20, 1, 1))
        parameters[..., 4] = self.amide
        parameters[: round(30 * self.fluid_share)] = _FLUID
        shift = np.broadcast_to(np.linspace(-1, 1, 20)[:, None] * self.b0_ppm, (30, 20, 1))
        amplitude, width, center = (parameters[..., first::3, None] for first in (1, 2, 3))
        distance = OFFSETS - shift[..., None, None] - center
        z = parameters[..., :1] - (amplitude / (1 + (2 * distance / width) ** 2)).sum(axis=-2)
        noise = np.random.default_rng(seed).standard_normal((30, 20, 1, 1 + len(OFFSETS)))
        noise = scipy.ndimage.gaussian_filter(noise, self.smoothing, mode="wrap", axes=(0, 1))
        noise *= self.noise / noise.std()
        labels = np.zeros((30, 20, 1), dtype=int)
        labels[: self.size[0], : self.size[1]] = 1
        return {
            "images": 1000 * (z + noise[..., 1:]),
            "offsets": OFFSETS,
            "m0": 1000 * (1 + noise[..., 0]),
            "mask": np.ones((30, 20, 1)),
            "labels": labels,
            "motion_correction": False,
        }
