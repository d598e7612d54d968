"""The layout of a pool file with `model: bloch_mcconnell`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.paths import user_path
from cestlearn.io.pool_files import plain_parameter
from cestlearn.io.pool_schema import Bounded, Entry, Number, RangeList, pool_name, validated
from cestlearn.physics.exchange_model import AFTER_READOUT, SEMISOLID_SHAPES, BlochMcConnell
from cestlearn.physics.saturation import Saturation, StatedSaturation
from cestlearn.physics.signal_model import WATER, Parameter

_SOLUTE = {
    "fraction": Parameter(1e-3, 1e-6, 0.1),
    "exchange_rate": Parameter(300, 3, 3e4),
    "t2_s": Parameter(0.01, 1e-4, 0.3),
}
_SEMISOLID = {
    "fraction": Parameter(0.08, 1e-4, 0.5),
    "exchange_rate": Parameter(30, 3, 300),
    "t2_s": Parameter(1.2e-5, 3e-6, 2e-4),
    "center": Parameter(-1, -5, 2),
}
_WATER = {"t2_s": Parameter(0.06, 0.005, 4), "center": Parameter(0, -0.4, 0.4)}
_TIMING = ("delay_s", "recovery_s", "m0_recovery_s", "m0_ppm")
_Seconds = Annotated[Number, Field(ge=0, le=100)]


def _word(value: Any) -> Any:
    return re.sub("[- ]", "_", value.lower()) if isinstance(value, str) else value


class _Pool(Entry):
    center: Bounded | None = None
    fraction: Bounded | None = None
    exchange_rate: Bounded | None = None
    t2_s: Bounded | None = None
    t1_s: Bounded | None = None
    shape: Annotated[str | None, BeforeValidator(_word)] = None
    semisolid: bool | None = None


class _Pulses(Entry):
    sequence: Annotated[str | None, BeforeValidator(str)] = None
    b1_is: Annotated[Literal["peak", "mean", "rms"] | None, BeforeValidator(_word)] = None
    n_pulses: Annotated[int, Field(ge=1, le=100_000)] = 1
    pulse_s: Annotated[Number, Field(ge=1e-4, le=60)] | None = None
    gap_s: _Seconds = 0.0
    shape: Annotated[Literal["block", "spin_lock"], BeforeValidator(_word)] = "block"
    envelope: list[Annotated[Number, Field(allow_inf_nan=False)]] = Field(
        default=[1.0], min_length=1
    )
    delay_s: _Seconds | None = None
    recovery_s: _Seconds | None = None
    m0_recovery_s: _Seconds | None = None
    m0_ppm: Annotated[
        Annotated[Number, Field(allow_inf_nan=False)] | None,
        BeforeValidator(lambda value: None if _word(value) in ("none", "null") else value),
    ] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = self.model_fields_set
        if self.sequence and self.pulse_s:
            raise ValueError("has both a sequence and pulse_s. Keep one.")
        if not self.pulse_s and given & {"n_pulses", "gap_s", "shape", "envelope"}:
            raise ValueError("lacks pulse_s, the length of one pulse in seconds. Add it.")
        if self.n_pulses > 1 and "gap_s" not in given:
            raise ValueError("lacks gap_s, the time between two pulses in seconds. Add it.")
        if {"shape", "envelope"} <= given or max(self.envelope) <= 0:
            raise ValueError("needs either a shape, or an envelope with positive amplitudes.")
        return self


class _Table(Entry):
    pools: dict[str, _Pool]
    saturation: _Pulses = _Pulses()
    z_floor: Bounded = Parameter(0.01, -0.05, 0.3)
    z_after_readout: Bounded = Parameter(0.5, 0, 1)
    exclude_ppm: RangeList = ()


def parse_exchange(document: Any, folder: Path | None) -> BlochMcConnell:
    """Check the content of a pool file in `folder`, and return its model."""
    table = validated(_Table, document)
    pools = {pool_name(name): pool for name, pool in table.pools.items()}
    water = pools.pop(WATER, _Pool())
    if extra := sorted(water.model_fields_set - _WATER.keys()):
        raise InputError(
            f"water has no key '{extra[0]}', only t2_s and center. Give its T1 with `t1_s` or "
            "`t1_map`."
        )
    if not pools:
        raise InputError("'pools' has no pool that exchanges with water. Add one.")
    shapes = {name: _shape(name, pool) for name, pool in pools.items()}
    if len(semisolids := [name for name, shape in shapes.items() if shape]) > 1:
        raise InputError(f"{semisolids[0]} and {semisolids[1]} are both semisolids. Keep one.")
    parameters = _parameters(WATER, water, _WATER)
    for name, pool in pools.items():
        if pool.center is None and not shapes[name]:
            raise InputError(f"the pool {name} lacks 'center', its offset in ppm. Add it.")
        parameters |= _parameters(name, pool, _SEMISOLID if shapes[name] else _SOLUTE)
    parameters |= {"z_floor": table.z_floor, AFTER_READOUT: table.z_after_readout}
    model = BlochMcConnell(parameters, shapes, table.exclude_ppm, _stated(table.saturation, folder))
    model.check()
    return model


def exchange_mapping(model: BlochMcConnell) -> dict[str, Any]:
    """Return a model in the layout of a pool file."""
    plain = {name: plain_parameter(parameter) for name, parameter in model.parameters.items()}
    pools: dict[str, dict[str, Any]] = {
        pool: {
            key: plain[f"{pool}_{key}"] for key in _Pool.model_fields if f"{pool}_{key}" in plain
        }
        for pool in (WATER, *model.shapes)
    }
    for pool, shape in model.shapes.items():
        pools[pool] |= {"semisolid": bool(shape)} | ({"shape": shape} if shape else {})
    stated = model.stated
    pulses: dict[str, Any] = dict(stated.timing) | ({"b1_is": stated.b1_is} if stated.b1_is else {})
    if stated.sequence:
        pulses["sequence"] = str(stated.sequence)
    if train := stated.train:
        pulses |= {"n_pulses": train.n_pulses, "pulse_s": train.pulse_s, "gap_s": train.gap_s}
        pulses |= {"shape": "spin_lock"} if train.spin_lock else {"envelope": list(train.envelope)}
    return {
        "model": model.kind,
        "pools": pools,
        "saturation": pulses,
        "exclude_ppm": [list(pair) for pair in model.exclude_ppm],
    } | {name: plain[name] for name in ("z_floor", AFTER_READOUT)}


def _shape(name: str, pool: _Pool) -> str | None:
    """Return a semisolid's line shape, or None for a pool with three components."""
    if pool.shape not in (None, *SEMISOLID_SHAPES):
        remedy = suggest(str(pool.shape), SEMISOLID_SHAPES)
        raise InputError(f"the pool {name} has the unknown shape '{pool.shape}'. {remedy}")
    is_broad = pool.shape not in (None, "lorentzian")
    if pool.semisolid is False and is_broad:
        raise InputError(f"only a semisolid can have the shape {pool.shape}, and {name} is none.")
    semisolid = (is_broad or name == "mt") if pool.semisolid is None else pool.semisolid
    return (pool.shape or "super_lorentzian") if semisolid else None


def _parameters(name: str, pool: _Pool, defaults: dict[str, Parameter]) -> dict[str, Parameter]:
    given = {key: value for key, value in pool if isinstance(value, Parameter)}
    if pool.semisolid is False and name == "mt":
        defaults = _SEMISOLID
    return {f"{name}_{key}": value for key, value in (defaults | given).items()}


def _stated(pulses: _Pulses, folder: Path | None) -> StatedSaturation:
    timing = tuple((key, getattr(pulses, key)) for key in _TIMING if key in pulses.model_fields_set)
    stated = StatedSaturation(b1_is=pulses.b1_is, timing=timing)
    if pulses.sequence:
        return replace(
            stated, sequence=((folder or Path()) / user_path(pulses.sequence)).absolute()
        )
    if pulses.pulse_s is None:
        return stated
    peak = max(pulses.envelope)
    envelope = tuple(value / peak for value in pulses.envelope)
    envelope = envelope if len(set(envelope)) > 1 else (1.0,)
    locked = pulses.shape == "spin_lock"
    slip_s = None if pulses.gap_s else 0.0
    train = Saturation(pulses.pulse_s, pulses.n_pulses, pulses.gap_s, envelope, locked, slip_s)
    return replace(stated, train=train.joined())
