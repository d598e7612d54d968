"""The table of analyses: what a run does with its study, if not just train one model."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from cestlearn.core.errors import suggest
from cestlearn.core.registry import Registry
from cestlearn.settings import learners
from cestlearn.settings.fields import Branches, Choice, MapName, OneOrMore, Region, Several
from cestlearn.settings.fit_methods import FIT_METHODS
from cestlearn.settings.learners import LEARNERS, AnyLearner, Learner

AFTER_PCA = "pca"
"""Among the compared methods, the voxelwise fit of spectra that PCA has denoised."""
FOR_ALL_TARGETS = "rowlasso_all"
"""Among the compared selections, the rowLASSO that every target drives."""
_AddedNoise = Several[Annotated[float, Field(gt=0, le=0.1)]]
_Shares = Several[Annotated[float, Field(gt=0, le=1)]]


def _among(name: str, choices: list[str]) -> str:
    if name not in choices:
        raise ValueError(f"there is no such method. {suggest(name, choices)}")
    return name


def _fit_variant(name: str) -> str:
    return _among(name, [*FIT_METHODS, AFTER_PCA])


def _selection(name: str) -> str:
    return _among(name, [*(n for n, entry in LEARNERS.items() if entry.has_path), FOR_ALL_TARGETS])


class Analysis(Choice):
    """One kind of run, with its settings. `code` names the function that runs it."""

    code: ClassVar[str]
    trains_models: ClassVar[bool] = False
    """Whether it trains and saves the run's models."""
    needs_scans: ClassVar[bool] = False
    """Whether it fits spectra again, which matrices cannot supply."""
    sets_method: ClassVar[bool] = False
    """Whether it chooses the fit methods, so that targets.method would be ignored."""
    sets_sizes: ClassVar[bool] = False
    """Whether it selects linear models of several sizes, so that a budget would be ignored."""

    def learners(self, chosen: Learner) -> dict[str, Learner]:
        """Return what the run trains, by label, if the user has set the model `chosen`."""
        return {chosen.label: chosen}


ANALYSES: Registry[type[Analysis]] = Registry("analysis")


class LesionRegions(Analysis):
    """An analysis that reports the contrast between regions, by default of each labelled lesion."""

    lesion: OneOrMore[Region] = ()
    healthy: OneOrMore[Region] = ()

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if len(self.lesion) != len(self.healthy):
            raise ValueError("give one healthy region for each lesion")
        return self


@ANALYSES.add
class NoAnalysis(LesionRegions):
    """Train one model, and cross-validate it."""

    name = "none"
    code = "cestlearn.experiments.train:run"
    trains_models = True


def _compared() -> dict[str, Learner | None]:
    kinds = (learners.Linear, learners.RowLasso, learners.Exchange, learners.Mlp)
    models = {kind.name: kind() for kind in (*kinds, learners.DeepCest, learners.Residual)}
    return {**models, "deepcest_short": learners.DeepCest(input_ratio=6)}


@ANALYSES.add
class ModelComparison(LesionRegions):
    """Several models on the same folds."""

    name = "compare"
    code = "cestlearn.analyses.compare.run:run"
    trains_models = True

    models: dict[MapName, AnyLearner | None] = Field(default_factory=_compared, max_length=50)
    """By label. None drops one."""
    added_noise: _AddedNoise = (0.005, 0.01, 0.02)
    """Standard deviations in Z."""
    b0_shifts_ppm: _Shares = (0.1, 0.2, 0.4)
    frame_errors: _Shares = (0.02, 0.1, 0.3)
    """The shares of its signal that one frame loses."""

    def learners(self, chosen: Learner) -> dict[str, Learner]:
        """Return `models`, which a model that the user has set joins."""
        models = {label: model for label, model in self.models.items() if model}
        if chosen == learners.RowLasso(pathology=0):  # The user has only switched the lesions off.
            return {label: m.model_copy(update={"pathology": 0.0}) for label, m in models.items()}
        if chosen != learners.RowLasso() and chosen not in models.values():
            models[f"{chosen.label}_own" if chosen.label in models else chosen.label] = chosen
        return models


@ANALYSES.add
class PathAnalysis(LesionRegions):
    """Held-out error against the number of inputs. Targets and constraints come from `model`."""

    name = "path"
    code = "cestlearn.analyses.path.run:run"
    sets_sizes = True

    methods: Several[Annotated[str, AfterValidator(_selection)]] = Field(
        (learners.RowLasso.name, learners.Exchange.name), min_length=1
    )
    n_random: Annotated[int, Field(ge=0, le=1000)] = 100
    """The number of random subsets of each size."""
    sizes: Annotated[Several[PositiveInt], Field(max_length=6)] = ()
    """The sizes for maps and tables. Empty takes those of Glang et al.: 55, 39 and 3 of 110."""


@ANALYSES.add
class Undersampling(LesionRegions):
    """Lorentzian fits on every second or third offset, beside `model` with as few inputs."""

    name = "undersampling"
    code = "cestlearn.analyses.undersampling.run:run"
    needs_scans = True
    sets_sizes = True

    correct_first: bool = False
    """Whether the B0, PCA and B1 corrections still see every offset."""


@ANALYSES.add
class MethodComparison(Analysis):
    """Fit methods on the same voxels."""

    name = "methods"
    code = "cestlearn.analyses.methods.run:run"
    needs_scans = True
    sets_method = True

    methods: Several[Annotated[str, AfterValidator(_fit_variant)]] = Field(
        default_factory=lambda: (
            next(iter(FIT_METHODS)),
            AFTER_PCA,
            *sorted(list(FIT_METHODS)[1:]),
        ),
        min_length=1,
    )
    """By default all. The first is the baseline of the paired tests."""
    lesion: Region = "stroke"
    healthy: Region = "contralateral"
    added_noise: _AddedNoise = ()
    noise_kinds: Several[Literal["gaussian", "rician"]] = ("gaussian", "rician")

    @model_validator(mode="after")
    def _check_two_regions(self) -> Self:
        if self.lesion == self.healthy:
            raise ValueError("lesion and healthy are the same region")
        return self


@ANALYSES.add
class ClusteringSweep(Analysis):
    """KALE's clustering: each `k` by itself, then each `r_s` with every `r_n`."""

    name = "clustering"
    code = "cestlearn.analyses.clustering.run:run"
    needs_scans = True
    sets_method = True

    k: Annotated[Several[Branches], Field(min_length=1)] = (2, 3, 4, 5, 7, 10, 20, 35)
    r_s: Annotated[Several[PositiveFloat], Field(min_length=1)] = (10, 30, 50, 70, 90, 120)
    r_n: Annotated[Several[PositiveFloat], Field(min_length=1)] = (10, 20, 30, 40, 50, 60)
