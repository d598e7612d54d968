"""The table of data sources, which say where an experiment's subjects come from."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from cestlearn.core.registry import Registry
from cestlearn.settings.fields import Choice, File, MapName, OneOrMore, Several, UserPath
from cestlearn.settings.scans import Reading

MAX_SIMULATED_VOXELS = 50_000_000
PROTOCOL_DEFAULTS = {
    "human_7t": ((64, 80, 10), "five_pool_7t"),
    "human_3t": ((93, 110, 5), "four_pool_3t"),
    "deepcest_3t": ((64, 80, 10), "four_pool_3t"),
    "rat_7t": ((64, 64, 1), "five_pool_kale"),
}
"""The matrix of each simulated protocol, and the pools that suit it."""
_Side = Annotated[int, Field(ge=8)]


class DataSource(Choice):
    """A source of subjects, with its settings. `dataset` is the `Dataset` class that reads it."""

    dataset: ClassVar[Any]
    has_scans: ClassVar[bool] = True
    """Whether the subjects are scans whose targets are fitted here."""
    simulated: ClassVar[bool] = False
    file_fields: ClassVar[tuple[str, ...]] = ()
    """The settings that name files."""

    frame_s: PositiveFloat | None = None
    """What one frame adds to the scan time. None takes it from a header or from the simulator."""
    m0_frame_s: PositiveFloat | None = None
    """The same for an M0 frame, if that takes longer."""

    @model_validator(mode="after")
    def _check_frame_time(self) -> Self:
        if self.m0_frame_s and not self.frame_s:
            raise ValueError("m0_frame_s needs frame_s, the time of the other frames")
        return self


DATA_SOURCES: Registry[type[DataSource]] = Registry("data source")


@DATA_SOURCES.add
class SimulatedData(DataSource):
    """A cohort from the Bloch-McConnell simulator. Patients are never trained on."""

    name = "simulated"
    dataset = "cestlearn.experiments.datasets.simulated:SimulatedDataset"
    simulated = True

    protocol: Literal["human_7t", "human_3t", "deepcest_3t", "rat_7t"] = "human_7t"
    n_healthy: NonNegativeInt = 6
    n_tumour: NonNegativeInt = 1
    n_stroke: NonNegativeInt = 0
    n_pool_lesions: NonNegativeInt = 0
    """Patients with four lesions: amide down, amide up, NOE down and MT down."""
    stroke_share: Annotated[float, Field(gt=0, le=0.4)] = 0.01
    """The stroke's share of the mask."""
    shape: tuple[_Side, _Side, PositiveInt] | None = None
    noise: Annotated[float, Field(ge=0, le=0.1)] = 0.005
    """Rician noise, as a share of M0."""
    mt_shape: Literal["lorentzian", "super_lorentzian"] = "lorentzian"
    """The line shape of MT."""
    normalisation: Literal["auto", "baseline"] = "auto"

    @property
    def matrix(self) -> tuple[int, int, int]:
        """The images' shape: `shape`, or else the protocol's."""
        return self.shape or PROTOCOL_DEFAULTS[self.protocol][0]

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        n_subjects = self.n_healthy + self.n_tumour + self.n_stroke + self.n_pool_lesions
        if not 0 < n_subjects * math.prod(self.matrix) <= MAX_SIMULATED_VOXELS:
            raise ValueError(
                f"simulate at least one subject, and at most {MAX_SIMULATED_VOXELS:,} voxels in all"
            )
        return self


@DATA_SOURCES.add
class StudyData(DataSource, Reading):
    """The scans that a subjects table lists."""

    name = "study"
    dataset = "cestlearn.experiments.datasets.study:StudyDataset"
    file_fields = ("table",)

    table: UserPath


@DATA_SOURCES.add
class MatrixData(DataSource):
    """Inputs and targets that were made elsewhere."""

    name = "matrices"
    dataset = "cestlearn.experiments.datasets.matrices:MatrixDataset"
    has_scans = False
    file_fields = ("file", "x", "y", "subjects", "test_x", "test_y", "offsets")

    file: File = None
    """A file in the layout of linearCEST_demodata.mat, in place of `x` and `y`."""
    x: File = None
    y: File = None
    subjects: File = None
    """A subject's number for each row."""
    test_x: File = None
    test_y: File = None
    target_names: OneOrMore[MapName] = ()
    offsets: File = None
    """The scan's offsets. `x` has the B1 maps, then each level's frames without those of M0."""
    b1_ut: Several[PositiveFloat] = ()
    b1_maps: Several[Literal["b1_map", "b1_readout_map"]] = ()
    normalisation: Literal["auto", "baseline"] | None = None
    """How the columns were normalised. With it, the model can predict from scans."""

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


class Simulation(SimulatedData):
    """What `simulate` writes."""

    seed: NonNegativeInt = 0
    pools: str | dict[str, Any] | None = None
    """The pools of the truth maps. None takes those that suit the protocol."""
