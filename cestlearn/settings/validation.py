"""Validate settings, and turn a mistake into one line in the words that the user typed."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from cestlearn.core.errors import InputError, suggest
from cestlearn.settings.fields import Settings

Validated = TypeVar("Validated", bound=Settings)


def validate(
    schema: type[Validated], values: Mapping[str, Any], spell: Callable[[str], str] = str
) -> Validated:
    """Return the settings of `values`. `spell` turns a dotted key into what the user calls it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        # Pydantic's path also names the members of unions and the places in lists.
        parts = (p for p in problem["loc"] if isinstance(p, str) and p not in ("str", "int"))
        key = ".".join(part for part in parts if "[" not in part)
        given = problem["input"]
        misnamed = "no model" in problem["msg"] and isinstance(given, dict) and "module" in given
        if key == "model._target_" or (key == "model" and misnamed):
            raise InputError(
                "the model's YAML names no known model. That of your own network needs `defaults: "
                "[custom, _self_]` and `module: FILE.py:Class`, and neither `name` nor `_target_`."
            ) from error
        if problem["type"] == "extra_forbidden":
            raise InputError(unknown_key(key, schema, values)) from error
        if problem["type"] == "missing":
            raise InputError(f"{spell(key)} is not set. Give it a value.") from error
        reason = problem["msg"].removeprefix("Value error, ")
        value = "" if isinstance(given, dict) else f" is {given!r}"
        ending = "" if reason.endswith((".", "?")) else "."
        what = spell(key) if key else "the settings"
        raise InputError(f"{what}{value}: {reason[0].lower()}{reason[1:]}{ending}") from error


def take_settings(schema: type[Validated], keywords: dict[str, Any], **renamed: str) -> Validated:
    """Remove the keywords that are fields of `schema`, and validate them. None means not given.

    `renamed` maps a field to the keyword that sets it, where the two differ.
    """
    given = {name: keywords.pop(renamed.get(name, name), None) for name in schema.model_fields}
    for name in given:  # The commands switch a correction off with an option that starts with no.
        if name.endswith("_correction") and keywords.pop(f"no_{name}", None):
            given[name] = False
    values = {name: value for name, value in given.items() if value is not None}
    return validate(schema, values, lambda key: f"`{renamed.get(key, key)}`")


def unknown_key(key: str, schema: type[Settings], config: Mapping[str, Any]) -> str:
    """Say where `key` belongs, if it does anywhere, and otherwise offer the nearest one."""
    known, owners = [], []
    for name, owner in dotted_keys(schema):
        if owner is None or _chosen(schema, config, name.partition(".")[0]) == owner:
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
            f"there is no config key '{key}'. If it is an argument of your class, put it into "
            f"model.options: under `options:` in a YAML file, or as +model.options.{last}=VALUE."
        )
    siblings = [name.partition(".")[2] for name in known if name.startswith(f"{group}.")]
    if elsewhere := [name for name in known if name.endswith(f".{last}")]:
        remedy = f"Did you mean '{elsewhere[0]}'?"
    else:
        remedy = suggest(last, siblings) if siblings else suggest(key, known)
    return f"there is no config key '{key}'. {remedy}"


def _chosen(schema: type[Settings], config: Mapping[str, Any], group: str) -> Any:
    given = config.get(group, {})
    default = schema.model_fields[group].get_default(call_default_factory=True)
    return given.get("name", default.name) if isinstance(given, Mapping) else given


def dotted_keys(schema: type[Settings]) -> Iterator[tuple[str, str | None]]:
    """Yield every key, each with the choice of its group that it depends on, or with None."""
    for name, field in schema.model_fields.items():
        yield name, None
        options: Mapping[Any, Any] = schema.tables.get(name, {None: field.annotation})
        for owner, option in options.items():
            for key in getattr(option, "model_fields", ()):
                yield f"{name}.{key}", owner
