"""Philips' PAR/REC pairs."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import parrec

from cestlearn.core.errors import InputError, about
from cestlearn.core.header import Header
from cestlearn.core.scan import Placement
from cestlearn.io.formats.kinds import KINDS, choose_kind
from cestlearn.io.images import Image, check_size

_PHASE_INTERCEPTS = (-np.pi, -1000 * np.pi)
_CALCULATED_SEQUENCE = 4
_FIELD_MAP_TYPES = (3, 18)
"""The image types of a B0 map: a calculated phase in older releases, and its own in newer."""


def read(path: Path, kind: str | None) -> Image:
    """Read the images of one `kind` as (x, y, z, dynamics), from either file of the pair."""
    reader: Any = parrec
    files = reader.PARRECImage.filespec_to_file_map(path)
    # nibabel would leave the file open. Its warnings are about versions and repetition times.
    with Path(files["image"].filename).open("rb") as rec, warnings.catch_warnings(action="ignore"):
        files["image"].fileobj = rec
        image = reader.PARRECImage.from_file_map(files, scaling="dv", strict_sort=True, mmap=False)
        check_size(path, image.shape)
        displayed = np.asarray(image.dataobj)
    shape = (*image.shape[:3], -1)
    planes = image.header.image_defs[image.header.get_sorted_slice_indices()]
    planes = planes.reshape(shape[2:], order="F")
    kinds = np.array([_kind(plane) for plane in planes[0]])
    with about(path):
        kind = choose_kind(set(kinds), kind, f"{path}:")
    planes = planes[:, kinds == kind]
    if len(np.unique(planes["echo number"])) > 1:
        raise InputError(f"{path}: the scan has several echoes. Export one echo.")
    values = displayed.reshape(shape)[..., kinds == kind]
    if kind not in ("map", "phase"):  # Unlike the displayed values, these compare between scans.
        values = values / (planes["rescale slope"] * planes["scale slope"])
    in_hz = kind == "map" and np.isin(planes["image_type_mr"], _FIELD_MAP_TYPES).all()
    header = Header(value_unit="hz" if in_hz else None)
    return Image(values.astype(np.float32, order="F"), Placement(image.affine), header)


def _kind(plane: Any) -> str:
    """Name a plane's kind. Older releases store a field map as a phase that is not in radians."""
    number = plane["image_type_mr"]
    in_radians = np.isclose(plane["rescale intercept"], _PHASE_INTERCEPTS, rtol=0.01).any()
    is_calculated = plane["scanning sequence"] == _CALCULATED_SEQUENCE
    if number not in range(4) or (number == 3 and is_calculated and not in_radians):
        return "map"
    return KINDS[int(number)]
