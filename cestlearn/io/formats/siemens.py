"""What Siemens keeps in its private headers."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FREE_TEXT = re.compile(rb"sWi[pP]MemBlock\.tFree\s*=([^\n]*)")
_PROTOCOL_TAGS = ((0x0029, 0x1020), (0x0021, 0x1019))


def listed_offsets_hz(free_text: str) -> tuple[float, ...]:
    """Find the offsets in Hz that the CEST sequence WIP 816 lists as `l:|-480|0|480|d:`."""
    listed = re.search(r"l:[^|]*((?:\|\s*[-+]?\d+(?:\.\d*)?\s*)+)\|[^|]*?d:", free_text)
    return tuple(map(float, listed[1].split("|")[1:])) if listed else ()


def protocol_offsets_hz(dataset: Any) -> tuple[float, ...]:
    """Find the offsets in Hz in the scanner's protocol, which a DICOM dataset may embed."""
    for element in dataset.iterall():
        in_protocol = element.tag in _PROTOCOL_TAGS and isinstance(element.value, bytes)
        if in_protocol and (line := _FREE_TEXT.search(element.value)):
            return listed_offsets_hz(line[1].decode("latin-1"))
    return ()


def mosaic_layout(dataset: Any) -> tuple[int, NDArray[np.float64]] | None:
    """Return a mosaic's number of slices and the direction (3,) in which they follow, if known."""
    with warnings.catch_warnings(action="ignore"):  # It calls its other readers experimental.
        from nibabel.nicom import csareader

    reader: Any = csareader
    header = reader.get_csa_header(dataset)
    if header is None or not reader.get_n_mosaic(header):
        return None
    normal = reader.get_slice_normal(header)
    return None if normal is None else (int(reader.get_n_mosaic(header)), normal)
