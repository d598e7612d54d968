"""The table of learners: each kind of model with its settings, and the way to train it."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from cestlearn.core.registry import Registry, implementation
from cestlearn.settings import training
from cestlearn.settings.fields import (
    Choice,
    InputPatterns,
    MapName,
    OneOrMore,
    OwnClass,
    Several,
    chosen_from,
)

_BUDGETS = (
    "n_inputs", "input_ratio", "relative_lambda", "max_seconds", "max_error", "max_error_ratio"
)  # fmt: skip
_CODE = "cestlearn.experiments.learners"
Pathology = Annotated[float, Field(ge=0, le=100)]
Loss = Literal["likelihood", "squared_error", "reconstruction"]
Noise = Annotated[float, Field(ge=0, le=0.1)]
Hidden = Annotated[
    OneOrMore[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=20)
]


class Learner(Choice):
    """A way to learn maps from inputs. A new one needs a `name` and a `train` method."""

    code: ClassVar[str]
    """The function that trains a built-in learner, which is imported on first use."""
    is_network: ClassVar[bool] = False
    """Whether it trains for long, with checkpoints, so that a launcher runs its folds."""
    writes_logs: ClassVar[bool] = False
    has_path: ClassVar[bool] = False
    """Whether `selection_path` has a method of this name."""

    pathology: Pathology = 0.1
    """The weight of the virtual lesions, where the measured voxels weigh 1."""

    def train(self, task: Any) -> Any:
        """Learn from the voxels of a `TrainingTask`, and return the `Model`."""
        return implementation(self.code)(self, task)

    def check(self, card: Any) -> None:
        """Refuse settings that do not suit the study's `ModelCard`, before training starts."""

    @property
    def label(self) -> str:
        """What tables and folders call the model."""
        return self.name

    @property
    def budgets(self) -> list[str]:
        """The names of the settings that limit the number of inputs, of which one may be set."""
        return [name for name in _BUDGETS if getattr(self, name, None) is not None]

    @property
    def needs_spectra(self) -> bool:
        """Whether it learns from the corrected spectra, so that the study must keep its scans."""
        return False

    @property
    def files(self) -> list[str]:
        """The user's files that training reads."""
        return []


LEARNERS: Registry[type[Learner]] = Registry("model")


class InputChoice(Learner):
    """What the learners that can drop inputs share: a budget, targets and constraints."""

    n_inputs: PositiveInt | None = None
    input_ratio: Annotated[float, Field(ge=1)] | None = None
    """All inputs over those that are retained."""
    max_seconds: PositiveFloat | None = None
    """The longest scan time."""
    selection_targets: Several[str] = ()
    """The targets that drive the selection. Empty takes the solutes' amplitudes and b0_shift."""
    target_weights: dict[str, NonNegativeFloat] | None = None
    keep: InputPatterns = ()
    leave_out: InputPatterns = ()
    same_offsets: bool = False
    """Whether every B1 level must retain the same offsets."""
    b1_ut: PositiveFloat | None = None
    """The only B1 level to use."""

    def check(self, card: Any) -> None:
        """Refuse unknown targets, and a budget of time without the time of a frame."""
        implementation(f"{_CODE}.linear:check_choice")(self, card)

    @model_validator(mode="after")
    def _check_one_budget(self) -> Self:
        if len(self.budgets) > 1:
            raise ValueError(f"set either {self.budgets[0]} or {self.budgets[1]}, not both")
        return self


class Selection(InputChoice):
    """A linear model on selected inputs."""

    code = f"{_CODE}.linear:train_selection"
    has_path = True

    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A budget: the shortest protocol within this standardised error in the inner folds."""
    max_error_ratio: Annotated[float, Field(ge=1)] | None = None
    """The same, as a multiple of the error with all inputs."""


@LEARNERS.add
class RowLasso(Selection):
    """Selection by proximal group-L1 steps, as in Glang et al."""

    name = "rowlasso"
    code = f"{_CODE}.linear:train_rowlasso"
    writes_logs = True

    relative_lambda: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A budget: a share of the penalty that removes every input."""
    tolerance: Annotated[float, Field(gt=0, le=0.1)] = training.TOLERANCE


@LEARNERS.add
class Exchange(Selection):
    """Selection that swaps inputs for as long as the error falls."""

    name = "exchange"

    pathology: Pathology = 0.2
    """It serves the shortest scans, whose noise would otherwise shrink their lesions."""


@LEARNERS.add
class Lasso(Selection):
    """Selection of separate inputs for each target. The scan needs all of them."""

    name = "lasso"

    selection_targets: Several[str] = ("all",)


@LEARNERS.add
class Linear(Learner):
    """Least squares on every input."""

    name = "linear"
    code = f"{_CODE}.linear:train_least_squares"


class Neural(InputChoice):
    """What all networks share. With no budget, one takes every input that the constraints allow."""

    code = f"{_CODE}.networks:train_network"
    is_network = True
    writes_logs = True
    linear_path: ClassVar[bool] = False
    """Whether the network only corrects a fixed linear projection."""

    loss: Loss = "likelihood"
    beta: Annotated[float, Field(ge=0, le=1)] = training.BETA
    whiten: bool = True
    noise: Noise = training.NOISE
    pathology: Pathology = training.NETWORK_PATHOLOGY
    b0_shifts: Annotated[float, Field(ge=0, le=2)] = 0.0
    """The number of copies that are shifted in B0, as a share of the other training voxels."""
    b0_sd_ppm: Annotated[float, Field(gt=0, le=1)] = 0.2
    selection: Literal["exchange", "rowlasso", "group_l1", "kept"] = "exchange"

    def check(self, card: Any) -> None:
        """Also refuse a loss or an augmentation that the study cannot supply."""
        super().check(card)
        implementation(f"{_CODE}.networks:check_network")(self, card)

    @property
    def needs_spectra(self) -> bool:
        """Whether the loss compares with the corrected spectra."""
        return self.loss == "reconstruction"

    @property
    def body(self) -> dict[str, Any]:
        """The fields of the network's `Blueprint` that describe its layers."""
        raise NotImplementedError

    @property
    def own_class(self) -> Any:
        """The user's `nn.Module` class, or its "FILE.py:Class". A built-in network has none."""
        return None

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if self.selection == "kept" and (self.budgets or not self.keep):
            raise ValueError(
                "selection=kept takes the inputs of keep. List them, and set no budget"
            )
        if self.selection == "group_l1" and not (self.n_inputs or self.input_ratio):
            raise ValueError("selection=group_l1 needs n_inputs or input_ratio")
        if self.selection == "rowlasso" and not self.budgets:
            raise ValueError("selection=rowlasso needs a budget, such as n_inputs")
        if self.needs_spectra and self.linear_path:
            raise ValueError(
                "the residual model's projection needs fitted targets. For the reconstruction "
                "loss, use model=reconstruction"
            )
        return self


@LEARNERS.add
class DeepCest(Neural):
    """A dense network with a mean and a standard deviation for each target."""

    name = "deepcest"

    hidden: Hidden = training.HIDDEN

    @property
    def body(self) -> dict[str, Any]:
        """The widths of the hidden layers."""
        return {"hidden": self.hidden}


@LEARNERS.add
class Residual(DeepCest):
    """The linear projection, plus a network that corrects it."""

    name = "residual"
    linear_path = True


@LEARNERS.add
class Mlp(DeepCest):
    """The plain baseline: a dense network on the squared error, without added noise."""

    name = "mlp"

    loss: Loss = "squared_error"
    noise: Noise = 0.0


@LEARNERS.add
class Reconstruction(DeepCest):
    """A dense network that learns from the corrected spectra, and not from fitted targets."""

    name = "reconstruction"

    loss: Loss = "reconstruction"


@LEARNERS.add
class Custom(Neural):
    """The user's own `nn.Module`, which is built as Class(n_inputs, n_outputs, **options)."""

    name = "custom"

    module: OwnClass
    options: dict[MapName, JsonValue] | None = None
    whiten: bool = False
    """Off, so that each input stays one offset."""

    @property
    def label(self) -> str:
        """The name of the class."""
        named = isinstance(self.module, str)
        return str(self.module.rpartition(":")[2] if named else self.module.__name__)

    @property
    def body(self) -> dict[str, Any]:
        """The class's name and its options."""
        return {"class_name": self.label, "options": self.options or {}}

    @property
    def own_class(self) -> Any:
        """The class, or its "FILE.py:Class"."""
        return self.module

    @property
    def files(self) -> list[str]:
        """The file that holds the class, if the class was named by its file."""
        return [self.module.rpartition(":")[0]] if isinstance(self.module, str) else []

    @model_validator(mode="after")
    def _check_module(self) -> Self:
        if not (isinstance(self.module, type) or re.fullmatch(r".+\.py:\w+", str(self.module))):
            raise ValueError("write the module as FILE.py:Class")
        return self


AnyLearner = Annotated[SerializeAsAny[Learner], chosen_from(LEARNERS, RowLasso.name)]
