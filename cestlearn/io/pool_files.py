"""Pool tables from a preset's name, a YAML file or a mapping, and back to a mapping."""

from pathlib import Path
from typing import Any

from cestlearn.core.errors import InputError, about, suggest
from cestlearn.core.paths import user_path
from cestlearn.io.text import read_text
from cestlearn.physics.pools import QUANTITIES, Parameter, Pools, PoolTable
from cestlearn.physics.presets import PRESETS


def load_pools(pools: Pools) -> PoolTable:
    """Return the table of a preset's name, a YAML file, or a mapping in the layout of such a file.

    In a mapping, a parameter may also be a `Parameter` or a (start, min, max) triple.
    """
    if isinstance(pools, PoolTable):
        return pools
    if isinstance(pools, str | Path) and str(pools) in PRESETS:
        return PRESETS[str(pools)]
    # Imported on use, so that a fit with a preset needs neither pydantic nor YAML.
    from cestlearn.io.pool_schema import parse_pools, parse_yaml

    if not isinstance(pools, str | Path):
        with about("`pools`"):
            return parse_pools(pools)
    path = user_path(pools)
    if not path.suffix and not path.exists():
        raise InputError(f"'{path}' is neither a preset nor a file. {suggest(str(path), PRESETS)}")
    text = read_text(path)
    with about(path):
        return parse_yaml(text)


def pool_mapping(pools: Pools) -> dict[str, Any]:
    """Return any pools as a new mapping in the layout of a pool file, to edit or to save as YAML.

    For example: `pools = pool_mapping("five_pool_7t"); del pools["pools"]["amine"]`.
    """
    table = load_pools(pools)
    return {
        "baseline": _plain(table.baseline),
        "exclude_ppm": [[float(low), float(high)] for low, high in table.exclude_ppm],
        "pools": {
            pool.name: {quantity: _plain(getattr(pool, quantity)) for quantity in QUANTITIES}
            | {"relative_to_water": bool(pool.relative_to_water)}
            | {"plateau_ppm": float(pool.plateau_ppm)}
            for pool in table.pools
        },
    }


def _plain(parameter: Parameter) -> float | dict[str, float]:
    start, lower, upper = map(float, (parameter.start, parameter.lower, parameter.upper))
    return {"start": start, "min": lower, "max": upper} if parameter.is_free else start
