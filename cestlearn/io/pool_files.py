"""Signal models from a preset's name, a pool file, a mapping or a user's class, and back."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cestlearn.core.errors import InputError, about, suggest
from cestlearn.core.paths import user_path
from cestlearn.core.registry import implementation
from cestlearn.io.text import read_text
from cestlearn.physics.pools import LORENTZIAN, Parameter, Pools, PoolTable
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import LINES, MODEL_KINDS, OWN_MODEL


def load_pools(pools: Pools) -> SignalModel:
    """Return the signal model that `pools` names or describes.

    In a mapping, a parameter may also be a `Parameter` or a (start, min, max) triple. Only
    "FILE.py:Class" runs a file, and no pool file can.
    """
    if isinstance(pools, SignalModel) and pools.kind != OWN_MODEL:
        # Files and kernels know a built-in kind by its settings alone, and would ignore a change.
        if type(pools).formula is not implementation(MODEL_KINDS[pools.kind].model).formula:
            raise InputError(
                f"{type(pools).__name__} changes the formula of a built-in model. Derive it from "
                "SignalModel itself."
            )
        return pools
    if isinstance(pools, str | Path) and (preset := find_preset(str(pools))):
        return preset
    # Imported on use, so that a fit with a preset needs neither pydantic nor YAML.
    if isinstance(pools, SignalModel | type) or _names_code(pools):
        from cestlearn.io.own_models import load_own_model

        model = load_own_model(pools)
        return model if model.kind == OWN_MODEL else load_pools(model)
    from cestlearn.io.pool_documents import parse_pools
    from cestlearn.io.pool_schema import read_yaml

    if not isinstance(pools, str | Path):
        with about("`pools`"):
            return parse_pools(pools, None, preset_named)
    path = user_path(pools)
    if not path.suffix and not path.exists():
        names = [name for name, _ in _presets()]
        raise InputError(f"'{path}' is neither a preset nor a file. {suggest(str(path), names)}")
    text = read_text(path)
    with about(path):
        return parse_pools(read_yaml(text), path.parent, preset_named)


def find_preset(name: str) -> SignalModel | None:
    """Return the built-in model of this name, or None."""
    return next((model for known, model in _presets() if known == name), None)


def preset_named(name: str) -> dict[str, Any]:
    """Return the mapping of the preset that a pool file starts from."""
    if (preset := find_preset(name)) is None or not MODEL_KINDS[preset.kind].mapping:
        names = [name for name, model in _presets() if MODEL_KINDS[model.kind].mapping]
        raise InputError(f"there is no preset '{name}' to start from. {suggest(name, names)}")
    return pool_mapping(preset)


def stored_model(fields: dict[str, Any]) -> SignalModel:
    """Rebuild a model from its `to_dict`. A user's comes back without its formula."""
    return implementation(MODEL_KINDS.choose(fields.get("model", LINES)).model).from_dict(fields)


def store_models(config: dict[str, Any], tables: dict[str, dict[str, Any]]) -> None:
    """Put each scan's `to_dict` into a run's config: once if all agree, or else by scan."""
    for key in ("pool_table", "pool_tables"):
        config.pop(key, None)
    if first := next(iter(tables.values()), None):
        agree = all(table == first for table in tables.values())
        config |= {"pool_table": first} if agree else {"pool_tables": tables}


def model_of_scan(config: dict[str, Any], scan: str) -> SignalModel | None:
    """Return the model that a run has fitted to a scan, or None if it has fitted none."""
    fields = config.get("pool_tables", {}).get(scan, config.get("pool_table"))
    return None if fields is None else stored_model(fields)


def pool_mapping(pools: Pools) -> dict[str, Any]:
    """Return any pools as a new mapping in the layout of a pool file, to edit or to save as YAML.

    For example: `pools = pool_mapping("five_pool_7t"); del pools["pools"]["amine"]`.
    """
    model = load_pools(pools)
    if (mapping := MODEL_KINDS[model.kind].mapping) is None:
        raise InputError(f"no pool file can describe the model {model.title}.")
    return implementation(mapping)(model)


def plain_pools(pools: Pools) -> Any:
    """Return `pools` as settings hold them: as text or a plain mapping, or else as the model."""
    if isinstance(pools, str | Path):
        return str(pools)
    model = load_pools(pools)
    if MODEL_KINDS[model.kind].mapping:
        return pool_mapping(model)
    return dict(pools) if isinstance(pools, Mapping) else model


def own_model(pools: Pools) -> Pools | None:
    """Return `pools` if it is a user's own model or names one, and otherwise None."""
    is_own = (
        isinstance(pools, SignalModel | type) and getattr(pools, "kind", OWN_MODEL) == OWN_MODEL
    )
    return pools if is_own or _names_code(pools) else None


def lines_mapping(table: PoolTable) -> dict[str, Any]:
    """Return a pool table in the layout of a pool file."""
    return {
        "baseline": plain_parameter(table.baseline),
        "exclude_ppm": [[float(low), float(high)] for low, high in table.exclude_ppm],
        "pools": {
            pool.name: {key: plain_parameter(getattr(pool, key)) for key in pool.quantities}
            | {"relative_to_water": bool(pool.relative_to_water)}
            | {"plateau_ppm": float(pool.plateau_ppm)}
            | ({} if pool.shape == LORENTZIAN else {"shape": pool.shape})
            for pool in table.pools
        },
    }


def plain_parameter(parameter: Parameter) -> float | dict[str, float]:
    """Return a parameter as a pool file writes it."""
    start, lower, upper = parameter.limits
    return {"start": start, "min": lower, "max": upper} if parameter.is_free else start


def _presets() -> Iterator[tuple[str, SignalModel]]:
    for kind in MODEL_KINDS.values():
        yield from implementation(kind.presets or {}).items()


def _names_code(pools: object) -> bool:
    return isinstance(pools, str | Path) and (".py:" in str(pools) or str(pools).endswith(".py"))
