"""The settings of models and of their training. Imported without torch."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cestlearn.settings.fields import InputPatterns, MapName, OneOrMore, Settings, Several

_BUDGETS = (
    "n_inputs", "input_ratio", "relative_lambda", "max_seconds", "max_error", "max_error_ratio"
)  # fmt: skip
SelectionName = Literal["rowlasso", "exchange", "lasso"]
Pathology = Annotated[float, Field(ge=0, le=100)]
Hidden = Annotated[
    OneOrMore[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=20)
]


class ModelSettings(Settings):
    name: str
    pathology: Pathology = 0.1
    """The weight of the virtual lesions, where the measured voxels weigh 1."""

    @property
    def label(self) -> str:
        """What tables and folders call the model."""
        return self.name


class Linear(ModelSettings):
    name: Literal["linear"] = "linear"


class InputChoice(ModelSettings):
    """What the models that can drop inputs share: a budget, targets and constraints."""

    n_inputs: PositiveInt | None = None
    input_ratio: Annotated[float, Field(ge=1)] | None = None
    max_seconds: PositiveFloat | None = None
    selection_targets: Several[str] = ()
    target_weights: dict[str, NonNegativeFloat] | None = None
    keep: InputPatterns = ()
    leave_out: InputPatterns = ()
    same_offsets: bool = False
    b1_ut: PositiveFloat | None = None

    @property
    def budgets(self) -> list[str]:
        return [name for name in _BUDGETS if getattr(self, name, None) is not None]

    @model_validator(mode="after")
    def _check_one_budget(self) -> Self:
        if len(self.budgets) > 1:
            raise ValueError(f"set either {self.budgets[0]} or {self.budgets[1]}, not both")
        return self


class Selection(InputChoice):
    name: SelectionName
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    max_error_ratio: Annotated[float, Field(ge=1)] | None = None


class RowLasso(Selection):
    name: Literal["rowlasso"] = "rowlasso"
    relative_lambda: Annotated[float, Field(gt=0, lt=1)] | None = None
    tolerance: Annotated[float, Field(gt=0, le=0.1)] = 1e-4


class Exchange(Selection):
    name: Literal["exchange"] = "exchange"
    pathology: Pathology = 0.2
    """It serves the shortest scans, whose noise would otherwise shrink their lesions."""


class Lasso(Selection):
    name: Literal["lasso"] = "lasso"


class Neural(InputChoice):
    """The defaults are in configs/model."""

    loss: Literal["likelihood", "squared_error", "reconstruction"]
    beta: Annotated[float, Field(ge=0, le=1)]
    whiten: bool
    noise: Annotated[float, Field(ge=0, le=0.1)]
    pathology: Pathology
    b0_shifts: Annotated[float, Field(ge=0, le=2)]
    b0_sd_ppm: Annotated[float, Field(gt=0, le=1)]
    selection: Literal["exchange", "rowlasso", "group_l1", "kept"]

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
        if self.loss == "reconstruction" and self.name == "residual":
            raise ValueError(
                "the residual model's projection needs fitted targets. For the reconstruction "
                "loss, use model=reconstruction"
            )
        return self


class Dense(Neural):
    hidden: Hidden


class DeepCest(Dense):
    name: Literal["deepcest"] = "deepcest"


class Mlp(Dense):
    name: Literal["mlp"] = "mlp"


class Residual(Dense):
    name: Literal["residual"] = "residual"


class Reconstruction(Dense):
    name: Literal["reconstruction"] = "reconstruction"


class Custom(Neural):
    name: Literal["custom"] = "custom"
    module: str
    options: dict[MapName, JsonValue] | None = None

    @property
    def class_name(self) -> str:
        return self.module.rpartition(":")[2]

    @property
    def label(self) -> str:
        return self.class_name

    @model_validator(mode="after")
    def _check_module(self) -> Self:
        if not re.fullmatch(r".+\.py:\w+", self.module):
            raise ValueError("write the module as FILE.py:Class")
        return self


AnyModel = Annotated[
    Linear | RowLasso | Exchange | Lasso | DeepCest | Mlp | Residual | Reconstruction | Custom,
    Field(discriminator="name"),
]


class Trainer(Settings):
    accelerator: Literal["cpu", "cuda"] = "cpu"
    devices: Annotated[int, Field(ge=1, le=64)] = 1
    strategy: Literal["auto", "ddp"] = "auto"
    max_epochs: Annotated[int, Field(ge=1, le=100_000)] = 12
    patience: PositiveInt = 6
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)] = 512
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.006
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    logger: Literal["csv", "tensorboard", "none"] = "csv"
    max_steps: PositiveInt = 200_000

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size % self.devices:
            raise ValueError("the devices share each batch, so batch_size must be their multiple")
        return self
