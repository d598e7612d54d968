"""Validated settings. This module must import quickly, so it does not import torch."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cestlearn.core.paths import user_path

MAX_SIMULATED_VOXELS = 50_000_000
PROTOCOL_DEFAULTS = {
    "human_7t": ((64, 80, 10), "five_pool_7t"),
    "human_3t": ((93, 110, 5), "four_pool_3t"),
    "rat_7t": ((64, 64, 1), "five_pool_kale"),
}
"""The matrix of each simulated protocol, and the pools that suit it."""


def _pca_choice(value: Any) -> Any:
    """YAML reads `off` as False, and a command line gives the rank as text."""
    text = str(value).lower()
    if text in ("off", "false", "none", "null"):
        return None
    if text != "median" and not (text.isdecimal() and int(text) > 0):
        raise ValueError("give a number of components, 'median' or 'off'")
    return text if text == "median" else int(text)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, int | float | str) else value


def _region_name(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError("give one label")
    return f"label_{value}" if str(value).isdecimal() else value


def _without_repeats(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


UserPath = Annotated[Path, AfterValidator(user_path)]
Side = Annotated[int, Field(ge=8)]
MethodName = Literal["voxelwise", "kale", "kale_groupwise", "ideal", "robust"]
Branches = Annotated[int, Field(ge=2, le=200)]
Region = Annotated[str, BeforeValidator(_region_name)]
Item = TypeVar("Item")
Several = Annotated[
    tuple[Item, ...],
    BeforeValidator(_as_list),
    Field(max_length=100),
    AfterValidator(_without_repeats),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Reading(Settings):
    """How files become Z-spectra."""

    offset_unit: Literal["ppm", "hz"] | None = None
    frequency_mhz: Annotated[float, Field(ge=1, le=2000)] | None = None
    normalisation: Literal["auto", "baseline", "none"] = "auto"
    m0_frames: Annotated[tuple[PositiveInt, ...], BeforeValidator(_as_list)] = ()


class StudyData(Reading):
    name: Literal["study"] = "study"
    table: UserPath


class SimulatedData(Settings):
    name: Literal["simulated"] = "simulated"
    protocol: Literal["human_7t", "human_3t", "rat_7t"] = "human_7t"
    n_healthy: NonNegativeInt = 6
    n_tumour: NonNegativeInt = 1
    n_stroke: NonNegativeInt = 0
    stroke_share: Annotated[float, Field(gt=0, le=0.4)] = 0.01
    shape: tuple[Side, Side, PositiveInt] | None = None
    noise: Annotated[float, Field(ge=0, le=0.1)] = 0.005
    normalisation: Literal["auto", "baseline"] = "auto"

    @property
    def matrix(self) -> tuple[int, int, int]:
        return self.shape or PROTOCOL_DEFAULTS[self.protocol][0]

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        n_subjects = self.n_healthy + self.n_tumour + self.n_stroke
        if not 0 < n_subjects * math.prod(self.matrix) <= MAX_SIMULATED_VOXELS:
            raise ValueError(
                f"simulate at least one subject, and at most {MAX_SIMULATED_VOXELS:,} voxels in all"
            )
        return self


class Targets(Settings):
    """The conventional evaluation: corrections, then a Lorentzian fit."""

    pools: str = "five_pool_7t"
    method: MethodName = "voxelwise"
    b0_correction: bool = True
    pca: Annotated[int | Literal["median"] | None, BeforeValidator(_pca_choice)] = None
    b1_correction: bool = True
    b1_ut: PositiveFloat | None = None
    resample_ppm: Annotated[float, Field(ge=0.02, le=0.5)] | None = None
    k: Branches = 3
    r_s: PositiveFloat | None = None
    r_n: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    backend: Literal["auto", "numba", "torch"] = "auto"
    device: Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")] = "cpu"


class Contrasts(Settings):
    """What `fit` derives besides the parameters."""

    contrast_ppm: Several[float] = ()
    ld_spectra: bool = False


class NoAnalysis(Settings):
    name: Literal["none"] = "none"


class MethodComparison(Settings):
    name: Literal["methods"] = "methods"
    methods: Annotated[Several[Literal[MethodName, "pca"]], Field(min_length=1)]
    lesion: Region
    healthy: Region
    added_noise: Several[Annotated[float, Field(gt=0, le=0.1)]]
    noise_kinds: Several[Literal["gaussian", "rician"]]

    @model_validator(mode="after")
    def _check_two_regions(self) -> Self:
        if self.lesion == self.healthy:
            raise ValueError("lesion and healthy are the same region")
        return self


class ClusteringSweep(Settings):
    name: Literal["clustering"] = "clustering"
    k: Annotated[Several[Branches], Field(min_length=1)]
    r_s: Annotated[Several[PositiveFloat], Field(min_length=1)]
    r_n: Annotated[Several[PositiveFloat], Field(min_length=1)]


class Linear(Settings):
    name: Literal["linear"] = "linear"


class RowLasso(Settings):
    name: Literal["rowlasso"] = "rowlasso"
    n_inputs: PositiveInt | None = None
    relative_lambda: Annotated[float, Field(gt=0, lt=1)] | None = None
    selection_targets: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    tolerance: Annotated[float, Field(gt=0, le=0.1)] = 1e-4

    @model_validator(mode="after")
    def _check_one_size(self) -> Self:
        if self.n_inputs is not None and self.relative_lambda is not None:
            raise ValueError("set either n_inputs or relative_lambda, not both")
        return self


class Splitting(Settings):
    name: Literal["leave_one_out", "none"] = "leave_one_out"
    spatial_folds: Annotated[int, Field(ge=2, le=100)] = 4


class Trainer(Settings):
    accelerator: Literal["cpu", "cuda"] = "cpu"
    max_steps: PositiveInt = 200_000


class Output(Settings):
    out: UserPath
    overwrite: bool = False


class Experiment(Output):
    data: Annotated[SimulatedData | StudyData, Field(discriminator="name")]
    seed: NonNegativeInt = 0
    cache: UserPath | None = None


class Train(Experiment):
    targets: Targets
    model: Annotated[Linear | RowLasso, Field(discriminator="name")]
    split: Splitting = Splitting()
    trainer: Trainer = Trainer()
    analysis: Annotated[
        NoAnalysis | MethodComparison | ClusteringSweep, Field(discriminator="name")
    ] = NoAnalysis()

    @model_validator(mode="after")
    def _check_method_is_used(self) -> Self:
        if self.analysis.name != "none" and self.targets.method != "voxelwise":
            raise ValueError("an analysis ignores targets.method. To choose, set analysis.methods")
        return self


class Evaluate(Experiment):
    run: UserPath
