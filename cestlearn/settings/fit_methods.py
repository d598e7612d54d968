"""The table of fit methods, and KALE's settings. It imports neither torch nor pydantic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from cestlearn.core.errors import InputError
from cestlearn.core.registry import Registry

MAX_K = 200


@dataclass(frozen=True)
class Clustering:
    """A cluster is split in `k` until it meets either of two rules.

    Eq. 1: its standard deviation, averaged over offsets, is under that of all values over `r_s`.
    Eq. 2: it has fewer voxels than one slice's matrix over `r_n` squared.
    """

    k: int = 3
    r_s: float | None = None
    r_n: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.k, Integral) and 2 <= self.k <= MAX_K):
            raise InputError(f"k is {self.k!r}. Give a whole number from 2 to {MAX_K}.")
        if not (isinstance(self.seed, Integral) and 0 <= self.seed < 2**63):
            raise InputError(f"the seed is {self.seed!r}. Give a whole number from 0 to 2^63 - 1.")
        for name, ratio in (("r_s", self.r_s), ("r_n", self.r_n)):
            if ratio is not None and not (isinstance(ratio, Real) and 0 < ratio < math.inf):
                raise InputError(f"{name} is {ratio!r}. Give a positive number, or leave it out.")


@dataclass(frozen=True)
class FitMethod:
    """One way to fit the spectra of a scan, with the traits that the rest of cestlearn asks for."""

    name: str
    fit: Callable[..., Any] | str = ""
    clusters: bool = False
    """Whether it takes KALE's settings, and gives a map of clusters."""
    shares_voxels: bool = False
    """Whether a voxel's result depends on other voxels."""
    denoises: bool = False
    """Whether it removes noise by itself, so that PCA and resampling must not come first."""
    flattens_lesions: bool = False
    """Whether it can erase a small lesion, which draws a caution."""


VOXELWISE = FitMethod("voxelwise")
FIT_METHODS = Registry(
    "fit method",
    VOXELWISE,
    FitMethod("kale", clusters=True, shares_voxels=True),
    FitMethod("kale_groupwise", clusters=True, shares_voxels=True, flattens_lesions=True),
    FitMethod("ideal", shares_voxels=True, flattens_lesions=True),
    FitMethod("robust", shares_voxels=True, denoises=True),
)

BACKENDS = ("auto", "numba", "torch")
