"""JSON sidecars: ours, those of dcm2niix, and lists that users write."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cestlearn.core.errors import InputError
from cestlearn.core.header import Header
from cestlearn.core.paths import user_path
from cestlearn.io.formats.siemens import listed_offsets_hz
from cestlearn.io.sources import Source, sidecar_of
from cestlearn.io.text import read_text

FORMAT_VERSION = 1
_VERSION_KEY = "cestlearn_sidecar"


def _flat(value: Any) -> Any:
    """Put a single number in a list, as MATLAB's jsonencode drops its brackets."""
    return [value] if isinstance(value, int | float) else value


_Numbers = Annotated[tuple[float, ...], BeforeValidator(_flat)]
_Seconds = Annotated[float, Field(ge=0, lt=3600)] | None
_Positive = Annotated[float, Field(gt=0, le=2000)] | None


class _Sidecar(BaseModel):
    """The keys of a sidecar, without case and punctuation. Others, such as names, are dropped."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", ""), allow_inf_nan=False
    )

    offsets_ppm: _Numbers = ()
    offsets_hz: _Numbers = ()
    offsets: _Numbers = ()
    offset_unit: Annotated[str, Field(pattern="(?i)^(ppm|hz)$")] | None = Field(
        None, validation_alias=AliasChoices("offsetunit", "offsetunits", "unit", "units")
    )
    m0_frames: Annotated[tuple[Annotated[int, Field(ge=1)], ...], BeforeValidator(_flat)] = ()
    frequency_mhz: _Positive = None
    design_frequency_mhz: _Positive = None
    suits_any_field: bool | None = None
    b1_ut: _Positive = None
    peak_b1_ut: _Positive = None
    pulse_s: _Seconds = None
    saturation_s: _Seconds = None
    recovery_s: _Seconds = None
    m0_recovery_s: _Seconds = None
    frame_s: _Seconds = None
    simulated: bool | None = None


def _content(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON ({error}). Correct it.") from error
    if not isinstance(content, dict):
        is_list = isinstance(content, list) and not any(isinstance(v, str | dict) for v in content)
        return {"offsets": content} if is_list else {}
    version = content.get(_VERSION_KEY, FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(f"{path}: a newer cestlearn wrote this sidecar. Upgrade cestlearn.")
    return {re.sub(r"[\W_]", "", key.lower()): value for key, value in content.items()}


def read_sidecar(path: Path) -> Header:
    """Read the offsets, the frequency, B1 and the timing from a JSON file."""
    content = _content(path)
    if frequency := content.get("imagingfrequency"):
        content.setdefault("frequencymhz", frequency)
    if "offsets" not in content:  # In BIDS, these are the images' units.
        content = {key: value for key, value in content.items() if key not in ("unit", "units")}
    try:
        given = _Sidecar.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        names = {name.replace("_", ""): name for name in _Sidecar.model_fields}
        key = names.get(str(problem["loc"][0]), problem["loc"][0])
        raise InputError(f"{path}: {key}: {problem['msg']}. Correct it.") from error
    lists = (
        (given.offsets_ppm, "ppm"),
        (given.offsets_hz, "hz"),
        (given.offsets, given.offset_unit and given.offset_unit.lower()),
        (listed_offsets_hz(str(content.get("wipmemblock", ""))), "hz"),
    )
    offsets, unit = next((pair for pair in lists if pair[0]), ((), None))
    rest = given.model_dump(exclude={"offsets_ppm", "offsets_hz", "offsets", "offset_unit"})
    return Header(offsets, unit, **rest)


def unit_in_sidecar(image: Source) -> str | None:
    """Return the `Units` that a map's sidecar states, in lower case and with u for µ."""
    unit = _content(sidecar).get("units") if (sidecar := sidecar_of(image)) else None
    return str(unit).strip().casefold().replace("μ", "u") if unit else None


def m0_named_by_sidecars(images: Source, offsets: Source | None) -> str | None:
    """Return the M0 file that a series' offsets in JSON name, or else its images' sidecar."""
    sidecars = [sidecar_of(images)]
    if isinstance(offsets, str) and offsets.lower().endswith(".json"):
        sidecars.insert(0, user_path(offsets))
    return next(filter(None, map(m0_file_of, filter(None, sidecars))), None)


def m0_file_of(sidecar: Path) -> str | None:
    """Return the path of the M0 file that a sidecar names, if it names one."""
    name = _content(sidecar).get("m0file")
    return str(sidecar.parent / str(name)) if name else None


def write_sidecar(path: Path, header: Header, m0_file: str | None) -> None:
    """Write a header, whose offsets must be in ppm, as a JSON sidecar."""
    unit = {"hz": "Hz", "ut": "uT"}.get(header.value_unit or "", header.value_unit)  # As in BIDS.
    fields = {"offsets_ppm": header.offsets} | asdict(header) | {"m0_file": m0_file, "Units": unit}
    left_out = ("offsets", "offset_unit", "levels", "value_unit")
    known = {k: v for k, v in fields.items() if k not in left_out and v not in (None, ())}
    path.write_text(json.dumps({_VERSION_KEY: FORMAT_VERSION} | known, indent=1), encoding="utf-8")
