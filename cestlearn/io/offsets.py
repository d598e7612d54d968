"""Offset lists from any source, in ppm."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cestlearn.core.checks import MAX_MEDIAN_OFFSET_PPM, check_offsets_in_ppm
from cestlearn.core.errors import InputError, about
from cestlearn.core.header import Header
from cestlearn.core.protocol import match_offsets
from cestlearn.io.arrays import read_array
from cestlearn.io.formats.bruker import read_method
from cestlearn.io.offset_text import MAX_OFFSETS, parse_offsets
from cestlearn.io.pulseq import read_pulseq
from cestlearn.io.sidecars import read_sidecar
from cestlearn.io.sources import SCANNER_FORMATS, format_of, require_source, split_source
from cestlearn.io.text import read_text

_LARGEST_FIELD_T = 22


def where_to_find(option: str = "offsets") -> str:
    return (
        f"Give them with --{option.replace('_', '-')} (or the table's {option} column): a text "
        "list, a Pulseq .seq file, JSON, or for a Bruker scan with its own key SCAN/method:Key."
    )


def read_offsets(
    source: str, unit: str | None = None, frequency_mhz: float | None = None
) -> Tensor:
    """The offset of each frame in ppm, in file order. Without `unit`, the file's own holds."""
    header = read_offset_source(source, unit)
    with about(source):
        return in_ppm(header, unit, frequency_mhz or header.frequency_mhz)


def read_offset_source(source: str, unit: str | None) -> Header:
    path, key = require_source(source), split_source(source)[1]
    kind = format_of(path)
    if path.suffix.lower() == ".seq":
        header = read_pulseq(path)
    elif path.suffix.lower() == ".json":
        header = read_sidecar(path)
    elif path.name == "method":
        header = read_method(path, key)
    elif kind in SCANNER_FORMATS:
        header = read_array(source).header
    elif kind is not None:
        values = read_array(source).values.squeeze()
        if values.ndim > 1 or values.size > MAX_OFFSETS:
            raise InputError(
                f"{source}: an array of shape {values.shape} is not an offset list. Name a vector "
                f"of up to {MAX_OFFSETS:,} values."
            )
        header = Header(tuple(values.astype(float).reshape(-1).tolist()))
    else:
        text = read_text(path)
        with about(source):
            header = Header(*parse_offsets(text, unit))
    if not header.offsets:
        key_hint = " Its key must be offsets_ppm or offsets_hz." * (path.suffix.lower() == ".json")
        raise InputError(f"{source}: it lists no offsets.{key_hint} {where_to_find()}")
    return header


def in_ppm(
    header: Header, unit: str | None, frequency_mhz: float | None, known_ppm: Sequence[float] = ()
) -> Tensor:
    """`unit` is for a list that states none. One drawn from `known_ppm` may have any range."""
    if len(header.offsets) > MAX_OFFSETS:
        raise InputError(f"the list is past the limit of {MAX_OFFSETS:,} offsets.")
    offsets = torch.tensor(header.offsets, dtype=torch.float64)
    if (header.offset_unit or unit) == "hz":
        if frequency_mhz is None:
            raise InputError(
                "the offsets are in Hz. Give the scanner's frequency with --frequency-mhz "
                "(in experiments: data.frequency_mhz)."
            )
        offsets = offsets / frequency_mhz
        if frequency_mhz < _LARGEST_FIELD_T and offsets.abs().median() > MAX_MEDIAN_OFFSET_PPM:
            raise InputError(
                f"a frequency of {frequency_mhz:g} looks like tesla. Give it in MHz, such as 300 "
                "for 7 T."
            )
    if not (known_ppm and match_offsets(offsets, offsets.new_tensor(known_ppm))[1].all()):
        check_offsets_in_ppm(offsets)
    return offsets
