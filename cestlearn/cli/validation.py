"""Turn settings errors into one line each, in the words that the user typed."""

from collections.abc import Callable, Iterator, Mapping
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
    parts = [part for part in problem["loc"] if isinstance(part, str)]
    section = values.get(parts[0]) if parts else None
    chosen = section.get("name") if isinstance(section, dict) else None
    if parts[1:2] == [chosen]:  # pydantic adds the name of the union's chosen member.
        del parts[1]
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        return unknown_key(key, schema, values)
    if problem["type"] == "missing":
        return f"{spell(key)} is not set. Give it a value."
    reason = problem["msg"].removeprefix("Value error, ")
    value = "" if isinstance(problem["input"], dict) else f" is {problem['input']!r}"
    return f"{spell(key) or 'the settings'}{value}: {reason[0].lower()}{reason[1:]}."


def unknown_key(key: str, schema: type[BaseModel], config: Mapping[str, Any]) -> str:
    """Say where `key` belongs, if it does anywhere, and otherwise offer the nearest one."""
    known = []
    for name, owner in _keys(schema):
        group = name.partition(".")[0]
        if owner is None or config.get(group, {}).get("name") == owner:
            known.append(name)
        elif name == key:
            return (
                f"the key '{key}' needs {group}={owner}. Choose that, or drop the key or the "
                "experiment that sets it."
            )
    group, _, last = key.rpartition(".")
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
