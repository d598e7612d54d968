"""Validated settings. This module must import quickly, so it does not import torch."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cestlearn.workflows.fields import (
    Branches,
    MapName,
    OneOrMore,
    PcaChoice,
    Region,
    RepeatChoice,
    Settings,
    Several,
    Side,
    UserPath,
)
from cestlearn.workflows.model_settings import (
    AnyModel,
    Linear,
    Neural,
    RowLasso,
    Selection,
    SelectionName,
    Trainer,
)

MAX_SIMULATED_VOXELS = 50_000_000
PROTOCOL_DEFAULTS = {
    "human_7t": ((64, 80, 10), "five_pool_7t"),
    "human_3t": ((93, 110, 5), "four_pool_3t"),
    "deepcest_3t": ((64, 80, 10), "four_pool_3t"),
    "rat_7t": ((64, 64, 1), "five_pool_kale"),
}
"""The matrix of each simulated protocol, and the pools that suit it."""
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


class Timing(Settings):
    """What one frame adds to the scan, with its recovery, saturation and readout."""

    frame_s: PositiveFloat | None = None
    m0_frame_s: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_frame_time(self) -> Self:
        if self.m0_frame_s and not self.frame_s:
            raise ValueError("m0_frame_s needs frame_s, the time of the other frames")
        return self


class StudyData(Reading, Timing):
    name: Literal["study"] = "study"
    table: UserPath


class MatrixData(Timing):
    """Inputs and targets that were made elsewhere."""

    name: Literal["matrices"] = "matrices"
    file: str | None = None
    x: str | None = None
    y: str | None = None
    subjects: str | None = None
    test_x: str | None = None
    test_y: str | None = None
    target_names: OneOrMore[MapName] = ()
    offsets: str | None = None
    b1_ut: Several[PositiveFloat] = ()
    b1_maps: Several[Literal["b1_map", "b1_readout_map"]] = ()
    normalisation: Literal["auto", "baseline"] | None = None

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        own = (self.x, self.y, self.test_x, self.test_y, self.offsets, self.b1_ut, self.b1_maps)
        if self.file and (any(own) or self.target_names):
            raise ValueError(
                "data.file has a fixed layout. For another one, give data.x and data.y"
            )
        if not (self.file or (self.x and self.y)):
            raise ValueError(
                "give data.x and data.y, or data.file in the linear CEST demo's layout"
            )
        if bool(self.test_x) != bool(self.test_y):
            raise ValueError("give both data.test_x and data.test_y, or neither")
        described = self.b1_ut or self.b1_maps or self.normalisation or self.frame_s
        if described and not (self.offsets or self.file):
            raise ValueError("B1, normalisation and timing need data.offsets")
        return self


class SimulatedData(Timing):
    name: Literal["simulated"] = "simulated"
    protocol: Literal["human_7t", "human_3t", "deepcest_3t", "rat_7t"] = "human_7t"
    n_healthy: NonNegativeInt = 6
    n_tumour: NonNegativeInt = 1
    n_stroke: NonNegativeInt = 0
    n_pool_lesions: NonNegativeInt = 0
    stroke_share: Annotated[float, Field(gt=0, le=0.4)] = 0.01
    shape: tuple[Side, Side, PositiveInt] | None = None
    noise: Annotated[float, Field(ge=0, le=0.1)] = 0.005
    normalisation: Literal["auto", "baseline"] = "auto"

    @property
    def matrix(self) -> tuple[int, int, int]:
        return self.shape or PROTOCOL_DEFAULTS[self.protocol][0]

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        n_subjects = self.n_healthy + self.n_tumour + self.n_stroke + self.n_pool_lesions
        if not 0 < n_subjects * math.prod(self.matrix) <= MAX_SIMULATED_VOXELS:
            raise ValueError(
                f"simulate at least one subject, and at most {MAX_SIMULATED_VOXELS:,} voxels in all"
            )
        return self


Data = SimulatedData | StudyData | MatrixData


class Targets(Settings):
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


class LesionRegions(Settings):
    """The regions whose contrast a run reports."""

    lesion: OneOrMore[Region] = ()
    healthy: OneOrMore[Region] = ()

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if len(self.lesion) != len(self.healthy):
            raise ValueError("give one healthy region for each lesion")
        return self


class NoAnalysis(LesionRegions):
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


class PathAnalysis(LesionRegions):
    name: Literal["path"] = "path"
    methods: Annotated[Several[Literal[SelectionName, "rowlasso_all"]], Field(min_length=1)]
    n_random: Annotated[int, Field(ge=0, le=1000)]
    sizes: Annotated[Several[PositiveInt], Field(max_length=6)]


class Undersampling(LesionRegions):
    name: Literal["undersampling"] = "undersampling"
    correct_first: bool


class ModelComparison(LesionRegions):
    name: Literal["compare"] = "compare"
    models: Annotated[dict[MapName, AnyModel | None], Field(max_length=50)]
    added_noise: Several[Annotated[float, Field(gt=0, le=0.1)]]
    b0_shifts_ppm: Several[Annotated[float, Field(gt=0, le=1)]]
    frame_errors: Several[Annotated[float, Field(gt=0, le=1)]]


class Splitting(Settings):
    name: Literal["leave_one_out", "none"] = "leave_one_out"
    spatial_folds: Annotated[int, Field(ge=2, le=100)] = 4


class Output(Settings):
    out: UserPath
    overwrite: bool = False


class Experiment(Output):
    data: Annotated[Data, Field(discriminator="name")]
    seed: NonNegativeInt = 0
    cache: UserPath | None = None

    @property
    def command(self) -> str:
        """What the run folder's manifest will say."""
        return "evaluate"


class Train(Experiment):
    targets: Targets
    model: AnyModel
    split: Splitting = Splitting()
    trainer: Trainer = Trainer()
    analysis: Annotated[
        NoAnalysis
        | MethodComparison
        | ClusteringSweep
        | PathAnalysis
        | Undersampling
        | ModelComparison,
        Field(discriminator="name"),
    ] = NoAnalysis()

    @property
    def command(self) -> str:
        return "train" if self.analysis.name == "none" else "analysis"

    @property
    def models(self) -> dict[str, AnyModel]:
        """What the run trains, by label. A `model` that the user has set joins a comparison."""
        if not isinstance(self.analysis, ModelComparison):
            return {self.model.label: self.model}
        models = {label: model for label, model in self.analysis.models.items() if model}
        if self.model == RowLasso(pathology=0):  # The user has only switched the lesions off.
            return {label: m.model_copy(update={"pathology": 0.0}) for label, m in models.items()}
        if self.model != RowLasso() and self.model not in models.values():
            label = self.model.label
            models[f"{label}_own" if label in models else label] = self.model
        return models

    @property
    def baseline(self) -> Linear:
        """The linear model with every input, which has virtual lesions if `model` has them."""
        if isinstance(self.model, Neural) and self.model.pathology:
            return Linear()  # A network's weight is too high for it.
        return Linear(pathology=self.model.pathology)

    @property
    def trains_networks(self) -> bool:
        trains = self.analysis.name in ("none", "compare")
        return trains and any(isinstance(model, Neural) for model in self.models.values())

    @model_validator(mode="after")
    def _check_nothing_is_ignored(self) -> Self:
        analysis = self.analysis.name
        if analysis in ("methods", "clustering") and self.targets.method != "voxelwise":
            raise ValueError("an analysis ignores targets.method. To choose, set analysis.methods")
        if isinstance(self.data, MatrixData) and analysis not in ("none", "path", "compare"):
            raise ValueError(f"analysis={analysis} fits spectra, so it needs scans, not matrices")
        folders = [label.lower() for label in self.models if label != "linear"]
        if len({*folders, "fit", "truth", "linear"}) < len(folders) + 3 or (
            "linear" in self.models and self.models["linear"].name != "linear"
        ):
            raise ValueError("the models' labels must differ, also from fit, truth and linear")
        if analysis in ("path", "undersampling"):
            if not isinstance(self.model, Selection):
                raise ValueError(
                    f"analysis={analysis} selects linear models' inputs, so drop "
                    f"model={self.model.name}"
                )
            if self.model.budgets:
                raise ValueError(
                    f"analysis={analysis} sets the sizes. Drop model.{self.model.budgets[0]}"
                )
        return self


class Evaluate(Experiment):
    run: UserPath
    module: str | None = None
    analysis: NoAnalysis = NoAnalysis()


class Export(Output):
    onnx: bool = False
    offset_unit: Literal["ppm", "hz"] = "ppm"
    # The lower limit catches a field strength in tesla.
    frequency_mhz: Annotated[float, Field(ge=22, le=2000)] | None = None

    @model_validator(mode="after")
    def _check_frequency(self) -> Self:
        if (self.offset_unit == "hz") != (self.frequency_mhz is not None):
            raise ValueError("for Hz, give both --offset-unit hz and the scanner's --frequency-mhz")
        return self
