"""NIfTI files, and nibabel's images of any kind."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Placement
from cestlearn.io.images import Image, check_size
from cestlearn.io.read_ahead import open_gzip


def read(path: Path) -> Image:
    """Read a NIfTI-1 or NIfTI-2 file, through a faster gzip than nibabel's own."""
    image: Any = nibabel.load(path, mmap=False)
    if path.suffix.lower() != ".gz":
        return from_nibabel(image, path)
    with open_gzip(path) as stream:
        image = image.from_file_map(image.make_file_map({"image": stream}), mmap=False)
        found = from_nibabel(image, path)
        stream.read(1)  # Only at the end is the checksum compared.
    return found


def read_shape(path: Path) -> tuple[int, ...]:
    """Read the shape of a NIfTI file from its header."""
    image: Any = nibabel.load(path, mmap=False)
    return tuple(image.shape)


def read_pair(path: Path) -> Image:
    """Read a .hdr/.img pair. Analyze's has no position, unless SPM has put one in a .mat file."""
    image: Any = nibabel.load(path, mmap=False)
    found, spm = from_nibabel(image, path), image.file_map.get("mat")
    if isinstance(image, nibabel.Nifti1Pair) or (spm and Path(spm.filename).exists()):
        return found
    return replace(found, placement=Placement(image.affine, 0))


def from_nibabel(image: Any, source: object) -> Image:
    """Return the values and the placement that a nibabel image has as a NIfTI file."""
    check_size(source, image.shape)
    kind: Any = type(image) if isinstance(image, nibabel.Nifti1Pair) else nibabel.Nifti1Image
    header = kind.from_image(image).header  # This copy holds the affine as saving would round it.
    affine, code = header.get_best_affine(), int(header["sform_code"]) or int(header["qform_code"])
    if not abs(np.linalg.det(affine)) > 0:
        raise InputError(f"{source}: its affine gives voxels no volume. Set all voxel sizes.")
    placement = Placement(affine, code, header.get_xyzt_units()[0])
    # Edits to the array of `get_fdata()` reach only nibabel's cache.
    cached = getattr(image, "_fdata_cache", None)
    return Image(np.asanyarray(image.dataobj if cached is None else cached, order="F"), placement)


def file_of(image: Any) -> str | None:
    """Return the file that a nibabel image came from, if that still has its shape and affine."""
    if not isinstance(image, nibabel.Nifti1Pair) or not (name := image.get_filename()):
        return None
    try:
        saved: Any = nibabel.load(name)
    except (OSError, EOFError, nibabel.filebasedimages.ImageFileError):
        return None
    same_place = image.affine is None or np.allclose(saved.affine, image.affine, atol=1e-4)
    return str(Path(name).absolute()) if same_place and saved.shape == image.shape else None
