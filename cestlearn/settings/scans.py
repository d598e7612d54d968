"""The settings of one scan: how it is read, corrected and fitted, and where results go."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cestlearn.core.errors import suggest
from cestlearn.settings.fields import (
    Branches,
    FitMethodName,
    OffsetUnit,
    OneOrMore,
    PcaChoice,
    RepeatChoice,
    Settings,
    Several,
    UserPath,
)
from cestlearn.settings.fit_methods import (
    AUTO_POOLS,
    BACKENDS,
    FIT_METHODS,
    VOXELWISE,
    Clustering,
    FitMethod,
)

CONTRAST_PPM = (3.5, -3.5)
"""Where the Lorentzian difference and MTRasym are mapped, unless the user names offsets."""
B1MapUnit = Annotated[
    Literal["relative", "percent", "ut"],
    BeforeValidator(lambda unit: str(unit).casefold().replace("μ", "u").replace("%", "percent")),
]


def _backend(name: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"there is no such back end. {suggest(name, BACKENDS)}")
    return name


def _pools(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if not (isinstance(value, str) or hasattr(value, "formula")):
        raise ValueError(
            "give a preset's name, a pool file, a mapping in its layout, or a signal model"
        )
    return value


PoolsChoice = Annotated[
    Any,
    AfterValidator(_pools),
    PlainSerializer(lambda value: value.to_dict() if hasattr(value, "formula") else value),
]


class Reading(Settings):
    """How files become Z-spectra."""

    offset_unit: OffsetUnit | None = None
    """None takes what the file says, or else ppm."""
    frequency_mhz: Annotated[float, Field(ge=1, le=2000)] | None = None
    """The scanner's frequency, which converts Hz."""
    override_header: bool = False
    """Whether the offsets, frequency and B1 that are given may contradict the images' header."""
    b0_map_unit: OffsetUnit | None = None
    """None takes what the map's sidecar says, or else ppm."""
    b1_map_unit: B1MapUnit | None = None
    """None takes what the map's sidecar says, or else relative if the map looks so."""
    normalisation: Literal["auto", "baseline", "none"] = "auto"
    """By M0, by the frames at ±100 ppm, or not at all."""
    m0_frames: OneOrMore[PositiveInt] = ()
    """M0 frames besides those at 150 ppm or more, counted from 1."""
    repeats: RepeatChoice = None
    frame_check: bool = True
    """Whether frames that are clearly bad are left out."""
    order_check: bool = True
    """Whether an offset list is refused if it looks out of step or mirrored."""
    motion_correction: bool = True
    mask_frame: PositiveInt | None = None
    """The frame that the mask, labels and field maps fit, counted from 1 through all repeats of
    the lowest B1 level. None finds it from the images."""
    wasabi_b1_ut: PositiveFloat | None = None
    wasabi_pulse_ms: PositiveFloat | None = None


class FitReading(Reading):
    """How files become Z-spectra for a fit, which unlike a model can do without some frames."""

    skip_frames: OneOrMore[PositiveInt] = ()


class B1Levels(Settings):
    """The nominal B1 of each of a scan's series."""

    b1_ut: OneOrMore[PositiveFloat]


class FitSettings(Settings):
    """The conventional evaluation: corrections, then the fit of a signal model."""

    pools: PoolsChoice = AUTO_POOLS
    """A preset's name, a pool file, a mapping in its layout, a signal model, or auto."""
    method: FitMethodName = VOXELWISE.name
    saturation_s: Annotated[float, Field(gt=0, le=60)] | None = None
    """The length of the saturation, for signal models that need it. None takes the header's."""
    t1_s: Annotated[float, Field(ge=0.05, le=10)] | None = None
    """One T1 of water for the whole scan, for signal models that need it and have no T1 map."""
    b0_correction: bool = True
    pca: PcaChoice = None
    b1_correction: bool = True
    b1_ut: PositiveFloat | None = None
    """The B1 to correct to. None takes the mean of the acquired levels."""
    resample_ppm: Annotated[float, Field(ge=0.02, le=0.5)] | None = None
    """The step of a regular grid of offsets."""
    k: Branches = Clustering.k
    r_s: PositiveFloat | None = Clustering.r_s
    r_n: PositiveFloat | None = Clustering.r_n
    seed: Annotated[int, Field(ge=0, lt=2**63)] = Clustering.seed
    backend: Annotated[str, AfterValidator(_backend)] = BACKENDS[0]
    device: Annotated[str, BeforeValidator(str), Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")] = "cpu"

    @property
    def fit_method(self) -> FitMethod:
        """The table's entry for `method`."""
        return FIT_METHODS[self.method]

    @property
    def pools_name(self) -> str:
        """What messages and model files call the pools, which is never a whole path."""
        if isinstance(self.pools, str):
            return Path(self.pools).name
        return str(getattr(self.pools, "title", "custom"))


class Predicting(Settings):
    """Where a model runs, and the user's class that it needs, if it is their own network."""

    device: Annotated[str, BeforeValidator(str), Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    module: Any = None


class Contrasts(Settings):
    """What a fit derives besides the parameters."""

    contrast_ppm: Several[float] = ()
    """Empty takes those of `CONTRAST_PPM` that the scan's offsets allow."""
    ld_spectra: bool = False


class Output(Settings):
    """The folder for the results, and whether earlier results in it may be replaced."""

    out: UserPath
    overwrite: bool = False


class Jobs(Settings):
    """How the commands spread a table's scans over processes, or over a cluster."""

    jobs: PositiveInt | None = None
    """None takes as many as gain time, or with a launcher one for each scan."""
    launcher: Several[str] = ()
    """The name of a Hydra launcher, and then its settings as KEY=VALUE."""


class Export(Output):
    """What `export` writes."""

    onnx: bool = False
    offset_unit: OffsetUnit = "ppm"
    # The lower limit catches a field strength in tesla.
    frequency_mhz: Annotated[float, Field(ge=22, le=2000)] | None = None

    @model_validator(mode="after")
    def _check_frequency(self) -> Self:
        if self.frequency_mhz and self.offset_unit != "hz":
            raise ValueError("`frequency_mhz` is for a list in Hz, so give `offset_unit='hz'` too")
        return self
