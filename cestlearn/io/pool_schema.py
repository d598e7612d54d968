"""The layout of a pool file as pydantic models, with their errors in a user's words."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import astuple
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError, model_validator

from cestlearn.core.errors import InputError, suggest
from cestlearn.physics.pools import Parameter, Pool, PoolTable
from cestlearn.physics.presets import PRESETS

_STANDARD_NAMES = {pool.name for table in PRESETS.values() for pool in table.pools}
_SPELLINGS = {"centre": "center", "lower": "min", "upper": "max"}


def _as_number(value: Any) -> Any:
    """Accept typeset minus signs, but not a boolean, which pydantic would take for 0 or 1."""
    return re.sub("[−\u2013]", "-", str(value)) if isinstance(value, str | bool) else value


_Number = Annotated[float, BeforeValidator(_as_number)]
_NUMBER = TypeAdapter(_Number)


class _Entry(BaseModel, extra="forbid"):
    @model_validator(mode="before")
    @classmethod
    def _respell(cls, node: Any) -> Any:
        if not isinstance(node, Mapping):
            return node
        keys = [_SPELLINGS.get(key, key) for key in map(str.lower, map(str, node))]
        if len(set(keys)) < len(keys):
            raise ValueError("has one key in two spellings. Keep one.")
        return dict(zip(keys, node.values(), strict=True))


class _Bounds(_Entry):
    start: _Number
    min: _Number
    max: _Number


def _as_parameter(node: Any) -> Parameter:
    node = astuple(node) if isinstance(node, Parameter) else node
    node = node.tolist() if hasattr(node, "tolist") else node
    if not isinstance(node, Mapping | list | tuple):
        return Parameter.fixed(_NUMBER.validate_python(node))
    # A file's values are text, and there the three must be named.
    if not isinstance(node, Mapping) and len(node) == 3 and not isinstance(node[0], str):
        node = dict(zip(_Bounds.model_fields, node, strict=True))
    return Parameter(*_Bounds.model_validate(node).model_dump().values())


_Parameter = Annotated[Parameter, BeforeValidator(_as_parameter)]


class _Pool(_Entry):
    amplitude: _Parameter
    width: _Parameter
    center: _Parameter
    relative_to_water: bool = False
    plateau_ppm: _Number = 0.0


class _Table(_Entry):
    baseline: _Parameter
    pools: dict[str, _Pool]
    exclude_ppm: Annotated[
        tuple[tuple[_Number, _Number], ...],
        BeforeValidator(lambda pairs: () if isinstance(pairs, str | None) and not pairs else pairs),
    ] = ()


class _TextLoader(yaml.BaseLoader):
    """Leaves values as text, so `1e-3` and a pool named `no` survive, and refuses repeated keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Build a dictionary from a node whose keys all differ."""
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value if len(mapping) < len(keys) else ():
            if keys.count(key.value) > 1:
                raise InputError(
                    f"'{key.value}' on line {key.start_mark.line + 1} appears twice. Keep one."
                )
        return mapping


def parse_yaml(text: str) -> PoolTable:
    """Check the text of a pool file, and return its table."""
    try:
        return parse_pools(yaml.load(text, _TextLoader))
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"this is not valid YAML: {cause}") from error


def parse_pools(document: Any) -> PoolTable:
    """Check the content of a pool file, and return its table. `Water` and `NOE` lose their case."""
    try:
        table = _Table.model_validate(document)
    except ValidationError as error:
        # A mistyped key is also a missing one, and it is the typing that needs mending.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(problem)) from None
    pools = (
        Pool(name.lower() if name.lower() in _STANDARD_NAMES else name, **dict(pool))
        for name, pool in table.pools.items()
    )
    return PoolTable(table.baseline, tuple(pools), table.exclude_ppm)


def _explain(problem: Any) -> str:
    kind, place, value = problem["type"], problem["loc"], problem["input"]
    if place[:1] == ("exclude_ppm",) and kind != "float_parsing":
        return "exclude_ppm must be a list of pairs, such as [[-0.5, 0.5]]."
    if kind in ("extra_forbidden", "missing"):
        (name, keys), key = _entry_at(place[:-1]), place[-1]
        if kind == "missing":
            return f"{name} lacks '{key}'. Add it."
        if key.isdigit():
            return f"{name} has a stray '{key}'. Write decimals with a point."
        return f"{name} has no key '{key}'. {suggest(key, keys)}"
    name, keys = _entry_at(place)
    if kind.startswith("float"):
        return f"{name} is {reprlib.repr(value)}. Give a number such as 0.5."
    if kind.startswith("bool"):
        return f"{name} must be true or false."
    if kind == "value_error":
        return f"{name} {problem['ctx']['error']}"
    if kind == "model_type":
        return f"{name} must have the keys {', '.join(k for k in keys if keys[k].is_required())}."
    return "'pools' must hold one indented entry per pool, starting with 'name:'."


def _entry_at(place: tuple[Any, ...]) -> tuple[str, Mapping[str, Any]]:
    """Return what messages call the entry at one of pydantic's locations, and its keys."""
    match place:
        case ():
            return "a pool table", _Table.model_fields
        case ("pools", pool):
            return f"the pool {pool}", _Pool.model_fields
        case ("pools", pool, "relative_to_water" | "plateau_ppm" as key):
            return f"{key} of {pool}", {}
        case ("pools", pool, quantity):
            return f"{pool}_{quantity}", _Bounds.model_fields
        case (*parameter, "start" | "min" | "max" as key):
            return f"the {key} of {_entry_at(tuple(parameter))[0]}", {}
    return place[0], _Bounds.model_fields
