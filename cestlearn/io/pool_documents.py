"""What every pool file may say first: its kind of `model`, and a `preset` to start from."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.registry import implementation
from cestlearn.io.pool_schema import Number, spelled
from cestlearn.physics.pools import SUPER_LORENTZIAN
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import LINES, MODEL_KINDS

_DROPPED = (None, "null", "Null", "NULL", "~")
_SEMISOLID_WIDTH_PPM = {"start": 120, "min": 20, "max": 600}
"""A super-Lorentzian's T2 of 10 µs is 258 ppm at 3 T and 64 ppm at 11.7 T."""
_BOUNDS = ("start", "min", "max")


def parse_pools(
    document: Any, folder: Path | None, preset_named: Callable[[str], dict[str, Any]]
) -> SignalModel:
    """Return the model of a pool file's content. `preset_named` gives a preset's mapping."""
    name = LINES
    if isinstance(document, Mapping):
        heading = {spelled(k): v for k, v in document.items() if spelled(k) in ("model", "preset")}
        document = {key: value for key, value in document.items() if spelled(key) not in heading}
        if "preset" in heading:
            preset = preset_named(str(heading["preset"]))
            name, document = preset.pop("model", LINES), _changed(preset, document)
            if spelled(heading.get("model", name)) != name:
                raise InputError(
                    f"the preset {heading['preset']} has 'model: {name}'. Drop 'model'."
                )
        name = spelled(heading.get("model", name))
    kinds = [kind.name for kind in MODEL_KINDS.values() if kind.parse]
    if ".py" in name:
        raise InputError("a pool file runs no code. Give FILE.py:Class itself as `pools`.")
    if name not in kinds:
        raise InputError(f"there is no model '{name}'. {suggest(name, kinds)}")
    return implementation(MODEL_KINDS[name].parse)(document, folder)


def _changed(preset: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply a file's keys to a preset. Its pools are added, changed or, if null, dropped."""
    changes = _respelled(changes)
    if not isinstance(wanted := changes.get("pools"), Mapping):
        return _merged(preset, changes)
    pools = dict(preset["pools"])
    for given, change in wanted.items():
        name = next((known for known in pools if known.lower() == str(given).lower()), str(given))
        if isinstance(change, str | None) and change in _DROPPED:
            if name not in pools:
                raise InputError(f"the preset has no pool {name} to drop. {suggest(name, pools)}")
            del pools[name]
        elif name in pools:
            shape = _respelled(change).get("shape") if isinstance(change, Mapping) else None
            if spelled(shape).replace("-", "_").replace(" ", "_") == SUPER_LORENTZIAN:
                pools[name] = pools[name] | {"width": _SEMISOLID_WIDTH_PPM}
            pools[name] = _merged(pools[name], change)
        elif isinstance(change, Mapping) and not {"width", "center"} <= _respelled(change).keys():
            raise InputError(
                f"the preset has no pool {name}, and a new pool needs all of its parameters. "
                f"{suggest(name, pools)}"
            )
        else:
            pools[name] = change
    return _merged(preset, changes | {"pools": {}}) | {"pools": pools}


def _merged(old: Any, change: Any) -> Any:
    if not isinstance(change, Mapping):
        return change
    change = _respelled(change)
    if isinstance(old, float):  # A fixed parameter, which the change sets free or moves.
        old = dict.fromkeys(_BOUNDS, old)
    if not isinstance(old, Mapping):
        return change
    merged = dict(old) | {key: _merged(old.get(key), value) for key, value in change.items()}
    if tuple(merged) == _BOUNDS and "start" not in change:
        with suppress(ValidationError):  # The schema words that error.
            start, low, high = TypeAdapter(list[Number]).validate_python(list(merged.values()))
            merged["start"] = min(max(start, low), high)
    return merged


def _respelled(node: Mapping[Any, Any]) -> dict[str, Any]:
    respelled = {spelled(key): value for key, value in node.items()}
    if len(respelled) < len(node):
        raise InputError(f"one of {', '.join(map(str, node))} is given twice. Keep one.")
    return respelled
