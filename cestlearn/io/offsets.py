"""Offset lists from any source, in ppm."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.checks import MAX_MEDIAN_OFFSET_PPM, check_offsets_in_ppm
from cestlearn.core.errors import InputError, about
from cestlearn.core.header import Header
from cestlearn.core.protocol import match_offsets
from cestlearn.core.registry import implementation
from cestlearn.io.arrays import read_array
from cestlearn.io.offset_text import MAX_OFFSETS, parse_offsets
from cestlearn.io.pulseq import read_pulseq
from cestlearn.io.sidecars import read_sidecar
from cestlearn.io.sources import InMemory, Source, refuse_part, require_source, source_format
from cestlearn.io.workbooks import read_sheet

_LARGEST_FIELD_T = 22


def where_to_find(argument: str = "offsets") -> str:
    """Return the sentence that tells a user how to give offsets."""
    return (
        f"Give them with `{argument}` (or the table's {argument} column): a text list, a Pulseq "
        ".seq file, JSON, or for a Bruker scan with its own key SCAN/method:Key."
    )


def read_offsets(
    source: Source, unit: str | None = None, frequency_mhz: float | None = None
) -> Tensor:
    """Read each frame's offset in ppm, in the order given. Without `unit`, the file's own holds."""
    header = read_offset_source(source, unit)
    with about(source):
        return in_ppm(header, unit, frequency_mhz or header.frequency_mhz)


def read_offset_source(source: Source, unit: str | None) -> Header:
    """Read the offsets as a source lists them, with whatever else it says of the acquisition."""
    kind, remedy = source_format(source), where_to_find()
    if kind and kind.read_header:
        header = implementation(kind.read_header)(*require_source(str(source)))
    elif kind or isinstance(source, InMemory):
        image = read_array(source)
        has_own = image.header.offsets or (kind and kind.from_scanner)
        header = image.header if has_own else Header(_as_list(source, image.values.squeeze()))
    else:
        path, part = require_source(source)
        if path.suffix.lower() == ".seq":
            refuse_part(path, part)
            header = read_pulseq(path)
        elif path.suffix.lower() == ".json":
            refuse_part(path, part)
            header = read_sidecar(path)
            remedy = f"Its key must be offsets_ppm or offsets_hz. {remedy}"
        else:
            text = read_sheet(path, part)
            with about(source):
                header = Header(*parse_offsets(text, unit))
    if not header.offsets:
        raise InputError(f"{source}: it lists no offsets. {remedy}")
    return header


def _as_list(source: Source, values: NDArray[Any]) -> tuple[float, ...]:
    if values.ndim > 1 or values.size > MAX_OFFSETS:
        raise InputError(
            f"{source}: an array of shape {values.shape} is not an offset list. Give a vector "
            f"of up to {MAX_OFFSETS:,} values."
        )
    return tuple(values.astype(float).reshape(-1).tolist())


def in_ppm(
    header: Header, unit: str | None, frequency_mhz: float | None, known_ppm: Sequence[float] = ()
) -> Tensor:
    """Convert a header's offsets to ppm. `unit` is for a header that states none.

    An implausible range is refused, unless all offsets are among `known_ppm`.
    """
    if len(header.offsets) > MAX_OFFSETS:
        raise InputError(f"the list is past the limit of {MAX_OFFSETS:,} offsets.")
    offsets = torch.tensor(header.offsets, dtype=torch.float64)
    if (header.offset_unit or unit) == "hz":
        if frequency_mhz is None:
            raise InputError(
                "the offsets are in Hz. Give the scanner's frequency with `frequency_mhz`."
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
