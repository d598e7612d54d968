"""The settings of one scan: how it is read, corrected and fitted."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
)

from cestlearn.settings.fields import (
    Branches,
    OneOrMore,
    PcaChoice,
    RepeatChoice,
    Settings,
    Several,
    UserPath,
)

MethodName = Literal["voxelwise", "kale", "kale_groupwise", "ideal", "robust"]


class Reading(Settings):
    """How files become Z-spectra."""

    offset_unit: Literal["ppm", "hz"] | None = None
    frequency_mhz: Annotated[float, Field(ge=1, le=2000)] | None = None
    normalisation: Literal["auto", "baseline", "none"] = "auto"
    m0_frames: OneOrMore[PositiveInt] = ()
    repeats: RepeatChoice = None
    motion_correction: bool = True
    wasabi_b1_ut: PositiveFloat | None = None
    wasabi_pulse_ms: PositiveFloat | None = None


class FitReading(Reading):
    """A model cannot do without a frame, but a fit can."""

    skip_frames: OneOrMore[PositiveInt] = ()


class FitSettings(Settings):
    """The conventional evaluation: corrections, then a Lorentzian fit."""

    pools: str = "five_pool_7t"
    method: MethodName = "voxelwise"
    b0_correction: bool = True
    pca: PcaChoice = None
    b1_correction: bool = True
    b1_ut: PositiveFloat | None = None
    resample_ppm: Annotated[float, Field(ge=0.02, le=0.5)] | None = None
    k: Branches = 3
    r_s: PositiveFloat | None = None
    r_n: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    backend: Literal["auto", "numba", "torch"] = "auto"
    device: Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")] = "cpu"


class Predicting(Settings):
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"


class Contrasts(Settings):
    """What `fit` derives besides the parameters."""

    contrast_ppm: Several[float] = ()
    ld_spectra: bool = False


class Output(Settings):
    out: UserPath
    overwrite: bool = False
