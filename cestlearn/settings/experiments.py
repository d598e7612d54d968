"""The settings of a whole run of `train`, `evaluate` or `export`."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    model_validator,
)

from cestlearn.settings.analyses import (
    ClusteringSweep,
    MethodComparison,
    ModelComparison,
    NoAnalysis,
    PathAnalysis,
    Undersampling,
)
from cestlearn.settings.data_sources import Data, MatrixData
from cestlearn.settings.fields import (
    Settings,
    UserPath,
)
from cestlearn.settings.learners import (
    AnyModel,
    Linear,
    Neural,
    RowLasso,
    Selection,
    Trainer,
)
from cestlearn.settings.scans import (
    FitSettings,
    Output,
)


class Splitting(Settings):
    name: Literal["leave_one_out", "none"] = "leave_one_out"
    spatial_folds: Annotated[int, Field(ge=2, le=100)] = 4


class Experiment(Output):
    data: Annotated[Data, Field(discriminator="name")]
    seed: NonNegativeInt = 0
    cache: UserPath | None = None

    @property
    def command(self) -> str:
        """What the run folder's manifest will say."""
        return "evaluate"


class Train(Experiment):
    targets: FitSettings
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
