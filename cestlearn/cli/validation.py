"""Turn settings errors into one line each, in the words that the user typed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from cestlearn.core.errors import InputError, suggest

Validated = TypeVar("Validated", bound=BaseModel)


def validate(
    schema: type[Validated], values: Mapping[str, Any], spell: Callable[[str], str] = str
) -> Validated:
    """`spell` turns a dotted key into what the user calls it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise InputError(_describe(error.errors()[0], schema, values, spell)) from error


def _describe(
    problem: Any, schema: type[BaseModel], values: Mapping[str, Any], spell: Callable[[str], str]
) -> str:
    key = ".".join(_path_in(values, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return unknown_key(key, schema, values)
    if problem["type"].startswith("union_tag") and "model" in key:
        return (
            f"{key} is no known model. The YAML of your own network needs `defaults: [custom, "
            "_self_]` and `module: FILE.py:Class`, and neither `name` nor `_target_`."
        )
    if problem["type"] == "missing":
        return f"{spell(key)} is not set. Give it a value."
    reason = problem["msg"].removeprefix("Value error, ")
    value = "" if isinstance(problem["input"], dict) else f" is {problem['input']!r}"
    return f"{spell(key) or 'the settings'}{value}: {reason[0].lower()}{reason[1:]}."


def _path_in(values: Any, location: Sequence[str | int]) -> Iterator[str]:
    """Without the name of each union's chosen member, which pydantic adds."""
    tag = None
    for part in location:
        if part == tag:
            tag = None
        elif isinstance(part, str):
            yield part
            values = values.get(part) if isinstance(values, Mapping) else None
            tag = values.get("name") if isinstance(values, Mapping) else None


def unknown_key(key: str, schema: type[BaseModel], config: Mapping[str, Any]) -> str:
    """Say where `key` belongs, if it does anywhere, and otherwise offer the nearest one."""
    known, owners = [], []
    for name, owner in _keys(schema):
        if owner is None or config.get(name.partition(".")[0], {}).get("name") == owner:
            known.append(name)
        elif name == key:
            owners.append(owner)
    group, _, last = key.rpartition(".")
    if owners and key not in known:
        return (
            f"the key '{key}' needs {group}={' or '.join(owners)}. Choose that, or drop the key or "
            "the experiment that sets it."
        )
    if "model.options" in known and group in ("model", "model.options"):
        return (
            f"there is no config key '{key}'. If it is an argument of your class, put it under "
            f"`options:` in the YAML, or write +model.options.{last}=VALUE."
        )
    siblings = [name.partition(".")[2] for name in known if name.startswith(f"{group}.")]
    elsewhere = [name for name in known if name.endswith(f".{last}")]
    if elsewhere:
        remedy = f"Did you mean '{elsewhere[0]}'?"
    else:
        remedy = suggest(last, siblings) if siblings else suggest(key, known)
    return f"there is no config key '{key}'. {remedy}"


def _keys(schema: type[BaseModel]) -> Iterator[tuple[str, str | None]]:
    """Every dotted key, with the choice of its group that it depends on, if any."""
    for name, field in schema.model_fields.items():
        yield name, None
        options = get_args(field.annotation) or [field.annotation]
        for option in options:
            if isinstance(option, type) and issubclass(option, BaseModel):
                owner = option.model_fields["name"].default if len(options) > 1 else None
                yield from (
                    (f"{name}.{key}", owner) for key in option.model_fields if key != "name"
                )
