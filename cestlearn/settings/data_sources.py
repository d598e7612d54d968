"""Where an experiment's subjects come from."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cestlearn.settings.fields import (
    MapName,
    OneOrMore,
    Settings,
    Several,
    Side,
    UserPath,
)
from cestlearn.settings.scans import (
    Reading,
)

MAX_SIMULATED_VOXELS = 50_000_000
PROTOCOL_DEFAULTS = {
    "human_7t": ((64, 80, 10), "five_pool_7t"),
    "human_3t": ((93, 110, 5), "four_pool_3t"),
    "deepcest_3t": ((64, 80, 10), "four_pool_3t"),
    "rat_7t": ((64, 64, 1), "five_pool_kale"),
}
"""The matrix of each simulated protocol, and the pools that suit it."""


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
