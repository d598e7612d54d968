"""The settings of a whole run of `train` or `evaluate`."""

import secrets
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from cestlearn.core.registry import implementation
from cestlearn.settings import training
from cestlearn.settings.analyses import ANALYSES, Analysis, NoAnalysis
from cestlearn.settings.data_sources import DATA_SOURCES, DataSource, SimulatedData
from cestlearn.settings.fields import OwnClass, Settings, Several, UserPath, chosen_from
from cestlearn.settings.learners import LEARNERS, AnyLearner, Learner, Linear, RowLasso
from cestlearn.settings.scans import FitSettings, Output


def new_run_folder() -> Path:
    """Name a folder under runs/. Its suffix keeps apart runs that start in the same second."""
    return Path(f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


class Splitting(Settings):
    """How voxels are held out: each training subject in turn, or only the test subjects."""

    name: Literal["leave_one_out", "none"] = "leave_one_out"
    spatial_folds: Annotated[int, Field(ge=2, le=100)] = 4
    """The blocks that are held out instead, where there is only one training subject."""


class Trainer(Settings):
    """Where and for how long Lightning trains."""

    accelerator: Literal["cpu", "cuda"] = "cpu"
    devices: Annotated[int, Field(ge=1, le=64)] = 1
    """Several devices share each batch by DDP."""
    strategy: Literal["auto", "ddp"] = "auto"
    max_epochs: Annotated[int, Field(ge=1, le=100_000)] = 12
    """The learning rate falls to zero over these epochs."""
    patience: PositiveInt = 6
    """The epochs without a lower validation error after which training stops."""
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)] = training.BATCH_SIZE
    learning_rate: Annotated[float, Field(gt=0, le=1)] = training.LEARNING_RATE
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    logger: Literal["csv", "tensorboard", "none"] = "csv"
    max_steps: PositiveInt = training.MAX_STEPS
    """The limit of rowLASSO's proximal steps."""

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size % self.devices:
            raise ValueError(
                "the devices share each batch, so batch_size must be a multiple of their number"
            )
        return self


class RunOutput(Output):
    """The folder for a run's results, by default a new one under runs/."""

    out: Annotated[UserPath, BeforeValidator(lambda out: out or new_run_folder())] = Field(
        None, validate_default=True
    )


class Experiment(RunOutput):
    """What `train` and `evaluate` share."""

    tables: ClassVar = {"data": DATA_SOURCES}

    data: Annotated[SerializeAsAny[DataSource], chosen_from(DATA_SOURCES, SimulatedData.name)] = (
        Field(default_factory=SimulatedData)
    )
    seed: NonNegativeInt = 0
    """The seed of the simulated cohort and of added noise."""
    cache: UserPath | None = Path(".cache/cestlearn")
    """The folder for fitted targets. None switches the cache off."""

    @property
    def command(self) -> str:
        """What the run folder's manifest calls the run."""
        raise NotImplementedError

    def start(self) -> Any:
        """Import the code of this run, run it, and return its `Outcome`."""
        raise NotImplementedError

    @property
    def files(self) -> list[str]:
        """The user's files that the run reads, besides those of its data."""
        raise NotImplementedError


def _class_name(given: Any) -> str | None:
    if isinstance(given, str | Path | None):
        return None if given is None else str(given)
    return (given if isinstance(given, type) else type(given)).__name__


class Targets(FitSettings):
    """The corrections and the fit that make a model's targets."""

    contrasts: Several[str] = ()
    """Contrasts to learn besides the fit's maps, named as `fit` names them: `ld_3.5ppm`."""


class Train(Experiment):
    """A run that trains models or analyses a study."""

    tables: ClassVar = {"data": DATA_SOURCES, "model": LEARNERS, "analysis": ANALYSES}

    targets: Targets = Field(default_factory=Targets)
    model: AnyLearner = Field(default_factory=RowLasso)
    split: Annotated[
        Splitting, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)
    ] = Field(default_factory=Splitting)
    trainer: Trainer = Field(default_factory=Trainer)
    analysis: Annotated[SerializeAsAny[Analysis], chosen_from(ANALYSES, NoAnalysis.name)] = Field(
        default_factory=NoAnalysis
    )

    @property
    def command(self) -> str:
        """What the run folder's manifest calls the run: train or analysis."""
        return "train" if self.analysis.name == NoAnalysis.name else "analysis"

    def start(self) -> Any:
        """Run the chosen analysis, and return its `Outcome`."""
        return implementation(self.analysis.code)(self, self.analysis)

    @property
    def files(self) -> list[str]:
        """The pool file, and the files of the user's own networks."""
        pools = [self.targets.pools] if isinstance(self.targets.pools, str) else []
        return [*pools, *(file for model in self.models.values() for file in model.files)]

    @property
    def models(self) -> dict[str, Learner]:
        """What the run trains, by label."""
        return self.analysis.learners(self.model)

    @property
    def baseline(self) -> Linear:
        """The linear model with every input, which has virtual lesions if `model` has them."""
        if self.model.is_network and self.model.pathology:
            return Linear()  # A network's weight is too high for it.
        return Linear(pathology=self.model.pathology)

    @property
    def networks(self) -> dict[str, Learner]:
        """The networks among the models that the run trains."""
        trained = self.models if self.analysis.trains_models else {}
        return {label: model for label, model in trained.items() if model.is_network}

    @model_validator(mode="after")
    def _check_nothing_is_ignored(self) -> Self:
        analysis, model = self.analysis, self.model
        if analysis.sets_method and self.targets.method != FitSettings().method:
            raise ValueError("an analysis ignores targets.method. To choose, set analysis.methods")
        if analysis.needs_scans and not self.data.has_scans:
            raise ValueError(
                f"analysis={analysis.name} fits spectra, so it needs scans, not {self.data.name}"
            )
        folders = [
            label.lower() for label, m in self.models.items() if not label == m.name == Linear.name
        ]
        if len({*folders, "fit", "truth", Linear.name}) < len(folders) + 3:
            raise ValueError("the models' labels must differ, also from fit, truth and linear")
        if analysis.sets_sizes and not model.has_path:
            raise ValueError(
                f"analysis={analysis.name} selects linear models' inputs, so drop "
                f"model={model.name}"
            )
        if analysis.sets_sizes and model.budgets:
            raise ValueError(
                f"analysis={analysis.name} chooses the numbers of inputs itself. Drop "
                f"model.{model.budgets[0]}"
            )
        return self


class Evaluate(Experiment):
    """A run that scores the models of another run on new subjects."""

    seed: NonNegativeInt = 1
    """It differs from that of training, so that the simulated subjects are new."""
    run: UserPath
    module: OwnClass = None
    """The user's class, or its "FILE.py:Class", if the run trained their own network."""
    pools: Annotated[Any, PlainSerializer(_class_name)] = None
    """The user's signal model, or its "FILE.py:Class", if it made the run's targets."""
    analysis: Annotated[NoAnalysis, chosen_from(ANALYSES, NoAnalysis.name)] = Field(
        default_factory=NoAnalysis
    )

    @property
    def command(self) -> str:
        """What the run folder's manifest calls the run."""
        return "evaluate"

    def start(self) -> Any:
        """Score the models, and return the `Outcome`."""
        return implementation("cestlearn.experiments.evaluate:run")(self)

    @property
    def files(self) -> list[str]:
        """The model files."""
        return [str(path) for path in ([*self.run.glob("*.safetensors")] or [self.run])]
