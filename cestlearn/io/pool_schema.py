"""The layout of a pool file as pydantic models, with their errors in a user's words."""

import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError, model_validator

from cestlearn.core.errors import InputError, suggest
from cestlearn.physics.pools import (
    GAUSSIAN_SHARE,
    LORENTZIAN,
    PSEUDO_VOIGT,
    Parameter,
    Pool,
    PoolTable,
)

_STANDARD_NAMES = {"water", "amide", "noe", "mt", "amine", "guanidine"}
_SPELLINGS = {"centre": "center", "lower": "min", "upper": "max"}
_HEADING = ["model", "preset"]
"""The keys that every kind of pool file may have."""
_RANGES = {
    "exclude_ppm": "a list of pairs, such as [[-0.5, 0.5]]",
    "peak_windows_ppm": "a list of pairs, such as [[1, 5]]",
    "fit_range_ppm": "a pair, such as [0, 8]",
}


def spelled(key: object) -> str:
    """Return a key in the one spelling that the schemas use."""
    return _SPELLINGS.get(str(key).lower(), str(key).lower())


def pool_name(name: str) -> str:
    """Return a pool's name. The usual ones, such as `Water` and `NOE`, lose their case."""
    return name.lower() if name.lower() in _STANDARD_NAMES else name


def _as_number(value: Any) -> Any:
    """Accept typeset minus signs, but not a boolean, which pydantic would take for 0 or 1."""
    return re.sub("[−\u2013]", "-", str(value)) if isinstance(value, str | bool) else value


Number = Annotated[float, BeforeValidator(_as_number)]
_NUMBER = TypeAdapter(Number)


class Entry(BaseModel, extra="forbid"):
    """A group of keys in a pool file, whose case and British spellings do not matter."""

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, node: Any) -> Any:
        if not isinstance(node, Mapping):
            return node
        keys = list(map(spelled, node))
        if len(set(keys)) < len(keys):
            raise ValueError("has one key in two spellings. Keep one.")
        return dict(zip(keys, node.values(), strict=True))


class _Bounds(Entry):
    start: Number
    min: Number
    max: Number


def _as_parameter(node: Any) -> Parameter:
    node = node.limits if isinstance(node, Parameter) else node
    node = node.tolist() if hasattr(node, "tolist") else node
    if not isinstance(node, Mapping | list | tuple):
        return Parameter.fixed(_NUMBER.validate_python(node))
    # A file's values are text, and there the three must be named.
    if not isinstance(node, Mapping) and len(node) == 3 and not isinstance(node[0], str):
        node = dict(zip(_Bounds.model_fields, node, strict=True))
    return Parameter(*_Bounds.model_validate(node).model_dump().values())


Bounded = Annotated[Parameter, BeforeValidator(_as_parameter)]
"""A parameter: one number that fixes it, or its start, min and max."""
RangeList = Annotated[
    tuple[tuple[Number, Number], ...],
    BeforeValidator(lambda pairs: () if isinstance(pairs, str | None) and not pairs else pairs),
]
Schema = TypeVar("Schema", bound=Entry)


class _Pool(Entry):
    amplitude: Bounded
    width: Bounded
    center: Bounded
    relative_to_water: bool = False
    plateau_ppm: Number = 0.0
    shape: Annotated[str, BeforeValidator(lambda name: re.sub("[- ]", "_", spelled(name)))] = (
        LORENTZIAN
    )
    gaussian_share: Bounded = Pool.gaussian_share

    @model_validator(mode="after")
    def _check_share(self) -> "_Pool":
        if GAUSSIAN_SHARE in self.model_fields_set and self.shape != PSEUDO_VOIGT:
            raise ValueError(f"has a {GAUSSIAN_SHARE}, which needs 'shape: {PSEUDO_VOIGT}'.")
        return self


class _Table(Entry):
    baseline: Bounded
    pools: dict[str, _Pool]
    exclude_ppm: RangeList = ()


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


def read_yaml(text: str) -> Any:
    """Return the content of a pool file, with every value as text."""
    try:
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"this is not valid YAML: {cause}") from error


def parse_lines(document: Any, folder: Path | None) -> PoolTable:
    """Check the content of a pool file with `model: lines`, and return its table."""
    table = validated(_Table, document)
    pools = (Pool(pool_name(name), **dict(pool)) for name, pool in table.pools.items())
    return PoolTable(table.baseline, tuple(pools), table.exclude_ppm)


def validated(schema: type[Schema], document: Any) -> Schema:
    """Check the content of a pool file against its `schema`, and word any error for the user."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        # A mistyped key is also a missing one, and it is the typing that needs mending.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(problem, schema)) from None


def _explain(problem: Any, schema: type[Entry]) -> str:
    kind, place, value = problem["type"], problem["loc"], problem["input"]
    if place and (shape := _RANGES.get(place[0])) and kind != "float_parsing":
        return f"{place[0]} must be {shape}."
    if kind in ("extra_forbidden", "missing"):
        (name, keys), key = _entry_at(place[:-1], schema), str(place[-1])
        if len(place) == 1:
            keys = dict.fromkeys([*keys, *_HEADING])
        if kind == "missing":
            return f"{name} lacks '{key}'. Add it."
        if key.isdigit():
            return f"{name} has a stray '{key}'. Write decimals with a point."
        return f"{name} has no key '{key}'. {suggest(key, keys)}"
    name, keys = _entry_at(place, schema)
    if kind.startswith("float"):
        return f"{name} is {reprlib.repr(value)}. Give a number such as 0.5."
    if kind.startswith("bool"):
        return f"{name} must be true or false."
    if kind == "value_error":
        return f"{name} {problem['ctx']['error']}"
    if kind == "model_type":
        required = [key for key in keys if keys[key].is_required()] or keys
        return f"{name} must have the keys {', '.join(required)}."
    if place[:1] == ("pools",) and len(place) <= 2:
        return "'pools' must hold one indented entry per pool, starting with 'name:'."
    return f"{name} is {reprlib.repr(value)}. {problem['msg']}."


def _entry_at(place: tuple[Any, ...], schema: type[Entry]) -> tuple[str, Mapping[str, Any]]:
    """Return what messages call the entry at one of pydantic's locations, and its keys."""
    kind: Any = schema
    for key in place:
        if field := _keys_of(kind).get(key):
            kind = field.annotation
        else:  # The key is a pool's name, or a place in a list.
            kind = (get_args(kind) or [None])[-1]
    match place:
        case ():
            name = "a pool table"
        case ("pools", pool):
            name = f"the pool {pool}"
        case (*parameter, "start" | "min" | "max" as key) if parameter:
            name = f"the {key} of {_entry_at(tuple(parameter), schema)[0]}"
        case ("pools", pool, key):
            name = f"{pool}_{key}" if kind is Parameter else f"{key} of {pool}"
        case _:
            name = "_".join(key for key in place if isinstance(key, str))
    return name, _keys_of(kind)


def _keys_of(kind: Any) -> Mapping[str, Any]:
    options = (_Bounds if one is Parameter else one for one in (kind, *get_args(kind)))
    is_union = type(None) in get_args(kind)
    found = [getattr(one, "model_fields", {}) for one in options]
    return next(filter(None, found if is_union else found[:1]), {})
