"""Fit methods and signal models, and the fit's defaults, without torch or pydantic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from cestlearn.core.errors import InputError
from cestlearn.core.registry import Registry

AUTO_POOLS, NO_POOLS = "auto", "none"
LINES, PLOF, OWN_MODEL = "lines", "plof", "own"
"""The kinds of a pool table, of PLOF, and of a user's own signal model."""
DEFAULT_POOLS = "five_pool_7t"
"""The pools of spectra whose field strength is unknown."""
BACKENDS = ("auto", "numba", "torch")
"""The first is the default."""
MAX_K = 200


@dataclass(frozen=True)
class Clustering:
    """KALE's settings. A cluster is split in `k` until it meets either rule of the KALE paper.

    Eq. 1: its standard deviation, averaged over offsets, is under that of all values over `r_s`.
    Eq. 2: it has fewer voxels than one slice's matrix over `r_n` squared.
    Without them, the limits are a standard deviation of 0.0025 and 25 voxels.
    """

    k: int = 3
    r_s: float | None = None
    r_n: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.k, Integral) and 2 <= self.k <= MAX_K):
            raise InputError(f"`k` is {self.k!r}. Give a whole number from 2 to {MAX_K}.")
        if not (isinstance(self.seed, Integral) and 0 <= self.seed < 2**63):
            raise InputError(f"the seed is {self.seed!r}. Give a whole number from 0 to 2^63 - 1.")
        for name, ratio in (("r_s", self.r_s), ("r_n", self.r_n)):
            if ratio is not None and not (isinstance(ratio, Real) and 0 < ratio < math.inf):
                raise InputError(f"`{name}` is {ratio!r}. Give a positive number, or leave it out.")


@dataclass(frozen=True)
class FitMethod:
    """One way to fit the spectra of a scan, with the traits that the rest of cestlearn asks for.

    Example:
        def fit_smoothed(task):
            weights = task.layout.blur(torch.ones_like(task.z), sigma=1)
            return task.fitter.free(task.layout.blur(task.z, sigma=1) / weights)

        FIT_METHODS.add(FitMethod("smoothed", fit=fit_smoothed, shares_voxels=True))
    """

    name: str
    fit: Callable[[Any], Any] | str
    """A function of one `cestlearn.fitting.task.FitTask`, or its name as "module:function".

    It returns parameters (n_voxels, n_parameters) in the order of the pool table, with NaN where
    it has failed, or the `Solution` of one of the fits of `task.fitter`. To give clusters too, it
    returns an `Estimate`.
    """
    clusters: bool = False
    """Whether it takes KALE's settings, and gives a map of clusters."""
    shares_voxels: bool = False
    """Whether a voxel's result depends on other voxels."""
    denoises: bool = False
    """Whether it removes noise by itself, so that PCA and resampling must not come first."""
    flattens_lesions: bool = False
    """Whether it can erase a small lesion, which draws a caution."""
    fits_difference: bool = False
    """Whether it can fit the water reference of a Lorentzian difference."""
    differentiable: bool = False
    """Whether each voxel ends at the minimum of its own cost, so that gradients can pass."""


_PACKAGE = "cestlearn.fitting.methods"
VOXELWISE = FitMethod(
    "voxelwise", f"{_PACKAGE}.voxelwise:fit_voxelwise", fits_difference=True, differentiable=True
)
FIT_METHODS = Registry(
    "fit method",
    VOXELWISE,
    FitMethod(
        "kale", f"{_PACKAGE}.kale:fit_kale", clusters=True, shares_voxels=True, fits_difference=True
    ),
    FitMethod(
        "kale_groupwise",
        f"{_PACKAGE}.kale:fit_groupwise",
        clusters=True,
        shares_voxels=True,
        flattens_lesions=True,
        fits_difference=True,
    ),
    FitMethod("ideal", f"{_PACKAGE}.ideal:fit_ideal", shares_voxels=True, flattens_lesions=True),
    FitMethod("robust", f"{_PACKAGE}.robust:fit_robust", shares_voxels=True, denoises=True),
)


@dataclass(frozen=True)
class KnownValue:
    """A fact about a scan that a signal model can need, and the range in which it is believed."""

    name: str
    meaning: str
    unit: str
    typical: float
    plausible: tuple[float, float]


KNOWN_VALUES = Registry(
    "known value",
    KnownValue("b1_ut", "the saturation's B1", "µT", 1.0, (0.005, 100)),
    KnownValue("t1_s", "the T1 of water", "s", 1.5, (0.05, 10)),
    KnownValue("saturation_s", "the saturation time", "s", 2.0, (0.001, 60)),
    KnownValue("frequency_mhz", "the scanner's frequency", "MHz", 300.0, (15, 2000)),
)


@dataclass(frozen=True)
class ModelKind:
    """One kind of signal model, as `model:` names it in a pool file. Code is "module:name"."""

    name: str
    model: str
    """The class, whose `from_dict` reads what `to_dict` has stored."""
    parse: str | None = None
    """A function of a pool file's mapping and its folder (or None), which returns the model."""
    mapping: str | None = None
    """The inverse of `parse`. With it, a pool file can start from one of the presets."""
    presets: str | None = None
    """A dictionary of models, by the names that `pools` takes."""
    fit_scan: str | None = None
    """A function (scan, levels, settings, model, contrasts) that returns `Maps`, for a model that
    does not fit one corrected spectrum in each voxel. `levels` are normalised and uncorrected."""


_PHYSICS, _IO = "cestlearn.physics", "cestlearn.io"
MODEL_KINDS = Registry(
    "signal model",
    ModelKind(
        LINES,
        f"{_PHYSICS}.pools:PoolTable",
        parse=f"{_IO}.pool_schema:parse_lines",
        mapping=f"{_IO}.pool_files:lines_mapping",
        presets=f"{_PHYSICS}.presets:PRESETS",
    ),
    ModelKind(
        PLOF,
        f"{_PHYSICS}.plof:Plof",
        parse=f"{_IO}.plof_files:parse_plof",
        mapping=f"{_IO}.plof_files:plof_mapping",
        presets=f"{_PHYSICS}.plof:PRESETS",
    ),
    ModelKind(
        NO_POOLS,
        f"{_PHYSICS}.described_model:NoPools",
        presets=f"{_PHYSICS}.described_model:PRESETS",
        fit_scan="cestlearn.pipeline.fit:contrasts_alone",
    ),
    ModelKind(
        "bloch_mcconnell",
        f"{_PHYSICS}.exchange_model:BlochMcConnell",
        parse=f"{_IO}.exchange_files:parse_exchange",
        mapping=f"{_IO}.exchange_files:exchange_mapping",
        fit_scan="cestlearn.pipeline.exchange_maps:fit_exchange",
    ),
    ModelKind(OWN_MODEL, f"{_PHYSICS}.described_model:DescribedModel"),
)
