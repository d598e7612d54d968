"""Users' pool tables in YAML."""

import re
from pathlib import Path
from typing import Any

import yaml

from cestlearn.core.errors import InputError, about, suggest
from cestlearn.core.paths import user_path
from cestlearn.io.text import read_text
from cestlearn.physics.pools import QUANTITIES, Parameter, Pool, PoolTable
from cestlearn.physics.presets import PRESETS

_STANDARD_NAMES = {pool.name for table in PRESETS.values() for pool in table.pools}
_SPELLINGS = {"centre": "center", "lower": "min", "upper": "max"}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_pools(name_or_path: str | Path) -> PoolTable:
    """A preset by its name, or the table in a YAML file."""
    if str(name_or_path) in PRESETS:
        return PRESETS[str(name_or_path)]
    path = user_path(name_or_path)
    if not path.suffix and not path.exists():
        raise InputError(f"'{path}' is neither a preset nor a file. {suggest(str(path), PRESETS)}")
    text = read_text(path)
    with about(path):
        try:
            return _table(yaml.load(text, _TextLoader))
        except (yaml.YAMLError, RecursionError) as error:
            cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
            raise InputError(f"this is not valid YAML: {cause}") from error


class _TextLoader(yaml.BaseLoader):
    """Leaves values as text, so `1e-3` and a pool named `no` survive, and refuses repeated keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value if len(mapping) < len(keys) else ():
            if keys.count(key.value) > 1:
                raise InputError(
                    f"'{key.value}' on line {key.start_mark.line + 1} appears twice. Keep one."
                )
        return mapping


def _fields(
    node: Any, name: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, Any]:
    if not isinstance(node, dict):
        raise InputError(f"{name} must have the keys {', '.join(required)}.")
    fields = {_SPELLINGS.get(key.lower(), key.lower()): value for key, value in node.items()}
    if len(fields) < len(node):
        raise InputError(f"{name} has one key in two spellings. Keep one.")
    for key in fields:
        if key.isdigit():
            raise InputError(f"{name} has a stray '{key}'. Write decimals with a point.")
        if key not in required + optional:
            raise InputError(f"{name} has no key '{key}'. {suggest(key, required + optional)}")
    for key in required:
        if key not in fields:
            raise InputError(f"{name} lacks '{key}'. Add it.")
    return fields


def _number(node: Any, name: str) -> float:
    try:
        return float(re.sub("[−\u2013]", "-", node))
    except (TypeError, ValueError):
        found = repr(node[:30]) if isinstance(node, str) else "not a single value"
        raise InputError(f"{name} is {found}. Give a number such as 0.5.") from None


def _parameter(node: Any, name: str) -> Parameter:
    if isinstance(node, str):
        return Parameter.fixed(_number(node, name))
    keys = ("start", "min", "max")
    fields = _fields(node, name, keys)
    return Parameter(*(_number(fields[key], f"the {key} of {name}") for key in keys))


def _pool(name: str, node: Any) -> Pool:
    name = name.lower() if name.lower() in _STANDARD_NAMES else name
    fields = _fields(node, f"the pool {name}", QUANTITIES, ("relative_to_water", "plateau_ppm"))
    relative = fields.get("relative_to_water", "false")
    if not isinstance(relative, str) or relative.lower() not in _FLAGS:
        raise InputError(f"relative_to_water of {name} must be true or false.")
    amplitude, width, center = (_parameter(fields[key], f"{name}_{key}") for key in QUANTITIES)
    plateau_ppm = _number(fields.get("plateau_ppm", "0"), f"plateau_ppm of {name}")
    return Pool(name, amplitude, width, center, _FLAGS[relative.lower()], plateau_ppm)


def _table(document: Any) -> PoolTable:
    fields = _fields(document, "a pool file", ("baseline", "pools"), ("exclude_ppm",))
    if not isinstance(fields["pools"], dict):
        raise InputError("'pools' must hold one indented entry per pool, starting with 'name:'.")
    ranges = fields.get("exclude_ppm") or []
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in ranges):
        raise InputError("exclude_ppm must be a list of pairs, such as [[-0.5, 0.5]].")
    return PoolTable(
        _parameter(fields["baseline"], "baseline"),
        tuple(_pool(name, node) for name, node in fields["pools"].items()),
        tuple((_number(low, "exclude_ppm"), _number(high, "exclude_ppm")) for low, high in ranges),
    )
