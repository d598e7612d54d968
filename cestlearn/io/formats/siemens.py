"""What Siemens keeps in its private headers."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.io.formats.dicom_tags import all_elements, private

_PROTOCOL_GROUPS = (0x0029, 0x0021)


def listed_offsets_hz(free_text: str) -> tuple[float, ...]:
    """Find the offsets in Hz that the CEST sequence WIP 816 lists as `l:|-480|0|480|d:`."""
    listed = re.search(r"l:[^|]*((?:\|\s*[-+]?\d+(?:\.\d*)?\s*)+)\|[^|]*?d:", free_text)
    return tuple(map(float, listed[1].split("|")[1:])) if listed else ()


def protocol_offsets_hz(dataset: Any) -> tuple[float, ...]:
    """Find the offsets in Hz in the scanner's protocol, which a DICOM dataset may embed."""
    return listed_offsets_hz(_setting(_protocol(dataset), r"sWi[pP]MemBlock\.tFree"))


def mosaic_layout(
    dataset: Any, normal: NDArray[np.float64]
) -> tuple[int, NDArray[np.float64], bool]:
    """Return a mosaic's number of slices or 0, their direction (3,), and whether it is stated.

    `normal` is the unit vector across the slices, with either sign.
    """
    with warnings.catch_warnings(action="ignore"):  # It calls its other readers experimental.
        from nibabel.nicom import csareader

    reader: Any = csareader
    n_slices = int(private(dataset, "SIEMENS MR HEADER", 0x0019_100A, "<u2") or 0)
    if csa := private(dataset, "SIEMENS CSA HEADER", 0x0029_1010):
        header = reader.read(csa)
        n_slices = int(reader.get_n_mosaic(header) or n_slices)
        if (stated := reader.get_slice_normal(header)) is not None:
            return n_slices, stated, True
    # Siemens counts towards the left, the back or the head, unless the protocol reverses that.
    protocol, axis = _protocol(dataset), int(np.abs(normal).argmax())
    numbering = _setting(protocol, rf"sSliceArray\.ucImageNumb{('Sag', 'Cor', 'Tra')[axis]}")
    sign = np.sign(normal[axis]) * (-1 if int(numbering or "0", 0) else 1)
    n_listed = int(_setting(protocol, r"sSliceArray\.lSize") or 0)  # A 3D scan lists one slab.
    return n_slices or (n_listed if n_listed > 1 else 0), sign * normal, n_listed > 0


def _protocol(dataset: Any) -> str:
    """Return the private elements that may hold the scanner's protocol, as text."""
    elements = (e for e in all_elements(dataset) if e.tag.group in _PROTOCOL_GROUPS)
    return "\n".join(e.value.decode("latin-1") for e in elements if isinstance(e.value, bytes))


def _setting(protocol: str, key: str) -> str:
    line = re.search(rf"{key}\s*=([^\n]*)", protocol)
    return line[1].strip() if line else ""
