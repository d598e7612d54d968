"""Validated settings. This module must import quickly, so it does not import torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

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


def _pca_choice(value: Any) -> Any:
    """YAML reads `off` as False, and a command line gives the rank as text."""
    text = str(value).lower()
    if text in ("off", "false", "none", "null"):
        return None
    if text != "median" and not (text.isdecimal() and int(text) > 0):
        raise ValueError("give a number of components, 'median' or 'off'")
    return text if text == "median" else int(text)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, int | str) else value


UserPath = Annotated[Path, AfterValidator(user_path)]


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
    n_healthy: NonNegativeInt = 6
    n_tumour: NonNegativeInt = 1
    shape: tuple[Annotated[int, Field(ge=8)], Annotated[int, Field(ge=8)], PositiveInt] = (
        64,
        80,
        10,
    )
    noise: Annotated[float, Field(ge=0, le=0.1)] = 0.005
    normalisation: Literal["auto", "baseline"] = "auto"

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        x, y, z = self.shape
        if not 0 < (self.n_healthy + self.n_tumour) * x * y * z <= MAX_SIMULATED_VOXELS:
            raise ValueError(
                f"simulate at least one subject, and at most {MAX_SIMULATED_VOXELS:,} voxels in all"
            )
        return self


class Targets(Settings):
    """The conventional evaluation: corrections, then a Lorentzian fit."""

    pools: str = "five_pool_7t"
    method: Literal["voxelwise"] = "voxelwise"
    b0_correction: bool = True
    pca: Annotated[int | Literal["median"] | None, BeforeValidator(_pca_choice)] = None
    b1_correction: bool = True
    b1_ut: PositiveFloat | None = None
    backend: Literal["auto", "numba", "torch"] = "auto"
    device: Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")] = "cpu"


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


class Evaluate(Experiment):
    run: UserPath
