"""The base classes of settings, and field types that take values as users type them."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_serializer,
)

from cestlearn.core.input_patterns import InputPattern
from cestlearn.core.paths import user_path
from cestlearn.core.registry import Registry
from cestlearn.core.repeats import Repeats, parse_repeats
from cestlearn.settings.fit_methods import FIT_METHODS, MAX_K


class Settings(BaseModel):
    """Validated values that cannot change. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    tables: ClassVar[dict[str, Registry[Any]]] = {}
    """For each field that holds a `Choice`, the table that it is chosen from."""


class Choice(Settings):
    """An entry of a table, such as a learner. Its fields are its settings, with their defaults."""

    name: ClassVar[str]

    @model_serializer(mode="wrap")
    def _with_name(self, serialise: Any) -> Any:
        return {"name": self.name} | serialise(self)


def chosen_from(table: Registry[Any], default: str) -> BeforeValidator:
    """Make the validator that turns a name, or a mapping with a `name`, into a table's entry."""

    def choose(value: Any) -> Any:
        if not isinstance(value, str | dict):
            return value
        given = {"name": value} if isinstance(value, str) else dict(value)
        return table.choose(str(given.pop("name", default))).model_validate(given)

    return BeforeValidator(choose)


def _pca_choice(value: Any) -> Any:
    text = str(value).lower()  # YAML reads `off` as False, and a command line gives text.
    if text in ("off", "false", "none", "null"):
        return None
    if text != "median" and not (text.isdecimal() and int(text) > 0):
        raise ValueError("give a number of components, 'median' or 'off'")
    return text if text == "median" else int(text)


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, int | float | str) else value


def _region_name(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError("give one label")
    return f"label_{value}" if str(value).isdecimal() else value


def _input_pattern(value: Any) -> str:
    InputPattern.parse(str(value))
    return str(value)


def _map_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,60}", name):
        raise ValueError("start a name with a letter, and use letters, digits and underscores")
    return name


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Item = TypeVar("Item")
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]
Several = Annotated[
    OneOrMore[Item], Field(max_length=1000), AfterValidator(lambda v: tuple(dict.fromkeys(v)))
]
"""A list without its repeats."""
UserPath = Annotated[Path, AfterValidator(user_path)]
File = Annotated[Any, PlainSerializer(lambda source: source and str(source))]
"""A path that may end in a variable's name, as `data.mat:X` does, or an array in memory."""
Branches = Annotated[int, Field(ge=2, le=MAX_K)]
FitMethodName = Annotated[str, AfterValidator(lambda name: FIT_METHODS.choose(name).name)]
OffsetUnit = Annotated[Literal["ppm", "hz"], BeforeValidator(_lower_case)]
Region = Annotated[str, BeforeValidator(_region_name)]
InputPatterns = Several[Annotated[str, BeforeValidator(_input_pattern)]]
MapName = Annotated[str, AfterValidator(_map_name)]
RepeatChoice = Annotated[Repeats | None, BeforeValidator(parse_repeats)]
PcaChoice = Annotated[int | Literal["median"] | None, BeforeValidator(_pca_choice)]
OwnClass = Annotated[Any, PlainSerializer(lambda module: getattr(module, "__name__", module))]
"""The user's `nn.Module` class, or its "FILE.py:Class". A config file holds only its name."""
