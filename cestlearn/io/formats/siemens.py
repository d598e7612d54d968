"""What Siemens keeps in its private headers."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.io.formats.dicom_tags import all_elements, private

_FREE_TEXT = re.compile(rb"sWi[pP]MemBlock\.tFree\s*=([^\n]*)")
_PROTOCOL_GROUPS = (0x0029, 0x0021)


def listed_offsets_hz(free_text: str) -> tuple[float, ...]:
    """Find the offsets in Hz that the CEST sequence WIP 816 lists as `l:|-480|0|480|d:`."""
    listed = re.search(r"l:[^|]*((?:\|\s*[-+]?\d+(?:\.\d*)?\s*)+)\|[^|]*?d:", free_text)
    return tuple(map(float, listed[1].split("|")[1:])) if listed else ()


def protocol_offsets_hz(dataset: Any) -> tuple[float, ...]:
    """Find the offsets in Hz in the scanner's protocol, which a DICOM dataset may embed."""
    for element in all_elements(dataset):
        in_protocol = element.tag.group in _PROTOCOL_GROUPS and isinstance(element.value, bytes)
        if in_protocol and (line := _FREE_TEXT.search(element.value)):
            return listed_offsets_hz(line[1].decode("latin-1"))
    return ()


def mosaic_layout(dataset: Any) -> tuple[int, NDArray[np.float64] | None]:
    """Return a mosaic's number of slices or 0, and the direction (3,) in which they follow."""
    with warnings.catch_warnings(action="ignore"):  # It calls its other readers experimental.
        from nibabel.nicom import csareader

    reader: Any = csareader
    if csa := private(dataset, "SIEMENS CSA HEADER", 0x0029_1010):
        header = reader.read(csa)
        if n_slices := reader.get_n_mosaic(header):
            return int(n_slices), reader.get_slice_normal(header)
    return int(private(dataset, "SIEMENS MR HEADER", 0x0019_100A, "<u2") or 0), None
