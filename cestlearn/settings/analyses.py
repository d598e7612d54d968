"""The settings of each analysis."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cestlearn.settings.fields import (
    Branches,
    MapName,
    OneOrMore,
    Region,
    Settings,
    Several,
)
from cestlearn.settings.learners import (
    AnyModel,
    SelectionName,
)
from cestlearn.settings.scans import (
    MethodName,
)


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
