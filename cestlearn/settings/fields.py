"""The types of settings' fields, which take values as users type them. Imported without torch."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from cestlearn.core.input_patterns import InputPattern
from cestlearn.core.paths import user_path
from cestlearn.core.repeats import Repeats, parse_repeats


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _pca_choice(value: Any) -> Any:
    """YAML reads `off` as False, and a command line gives the rank as text."""
    text = str(value).lower()
    if text in ("off", "false", "none", "null"):
        return None
    if text != "median" and not (text.isdecimal() and int(text) > 0):
        raise ValueError("give a number of components, 'median' or 'off'")
    return text if text == "median" else int(text)


def _as_list(value: Any) -> Any:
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


def _without_repeats(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


UserPath = Annotated[Path, AfterValidator(user_path)]
Side = Annotated[int, Field(ge=8)]
Branches = Annotated[int, Field(ge=2, le=200)]
Region = Annotated[str, BeforeValidator(_region_name)]
Item = TypeVar("Item")
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]
Several = Annotated[OneOrMore[Item], Field(max_length=1000), AfterValidator(_without_repeats)]
InputPatterns = Several[Annotated[str, BeforeValidator(_input_pattern)]]
MapName = Annotated[str, AfterValidator(_map_name)]
RepeatChoice = Annotated[Repeats | None, BeforeValidator(parse_repeats)]
PcaChoice = Annotated[int | Literal["median"] | None, BeforeValidator(_pca_choice)]
