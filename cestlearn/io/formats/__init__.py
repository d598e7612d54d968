"""The table of the formats that hold images and arrays. It is imported without torch.

One object adds a format to every function and command:

    FORMATS.add(Format("HDF", suffixes=(".h5",), read=read_hdf))
"""

import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from cestlearn.core.registry import Registry

_FIRST_DICOM_ELEMENT = re.compile(rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|[\0-\x40]\0\0\0)")


@dataclass(frozen=True)
class Format:
    """A file format, with its reader. A function may also be named as "module:function"."""

    name: str
    _: KW_ONLY
    read: str | Callable[..., Any]
    """Gets the `Path`, and returns an array, a nibabel image or an `io.images.Image`."""
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[Path], bool] | None = None
    """Tells whether a file or folder has this format, where no suffix does."""
    takes_part: bool = False
    """If so, `read` also gets what follows a colon, as in `scan.mat:z`, or else None."""
    from_scanner: bool = False
    """If so, the header may list offsets and B1, and the order of the voxels is the reader's."""
    thread_safe: bool = False
    is_pair: bool = False
    """If so, header and voxels are two files that differ only in their suffix."""
    read_header: str | Callable[..., Any] | None = None
    """Gets the `Path` and the part of a file that is given as offsets, and returns a `Header`."""
    read_shape: str | Callable[..., Any] | None = None
    """Gets the `Path`, and returns the array's shape without reading its values."""

    def __post_init__(self) -> None:
        if isinstance(self.suffixes, str) or not (self.suffixes or self.recognises):
            raise TypeError(f"{self.name} needs a tuple of `suffixes`, or `recognises`.")

    def suffix_of(self, path: Path) -> str:
        """Return the one of `suffixes` that ends the name of `path`, or "" if none does."""
        return next((s for s in self.suffixes if path.name.lower().endswith(s.lower())), "")


def starts_as_dicom(start: bytes) -> bool:
    """Tell from a file's first 132 bytes whether it is DICOM, with or without the preamble."""
    return start[128:132] == b"DICM" or bool(_FIRST_DICOM_ELEMENT.match(start))


def _is_dicom(path: Path) -> bool:
    """Take any folder for DICOM, and a file if it starts as DICOM does."""
    if not path.is_file():
        return path.is_dir()
    with path.open("rb") as file:
        start = file.read(132)
    if any(entry.suffix_of(path) for entry in FORMATS.values()):
        return start[128:] == b"DICM"  # Bare voxels, as in an .img file, may start in any way.
    return starts_as_dicom(start)


def _is_bruker(path: Path) -> bool:
    names = ("2dseq", "method", "visu_pars")
    if path.is_dir():
        return any(any(path.glob(name)) for name in (*names, "*/method"))
    if path.suffix.lower() in (".zip", ".pvdatasets"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return any(Path(name).name == "2dseq" for name in archive.namelist())
    return path.name in names


FORMATS = Registry(
    "file format",
    Format(
        "NIfTI",
        read=f"{__name__}.nifti:read",
        read_shape=f"{__name__}.nifti:read_shape",
        suffixes=(".nii", ".nii.gz"),
        thread_safe=True,
    ),
    Format(
        "Analyze",
        read=f"{__name__}.nifti:read_pair",
        suffixes=(".hdr", ".img", ".img.gz"),
        is_pair=True,
    ),
    Format(
        "PAR/REC",
        read=f"{__name__}.parrec:read",
        suffixes=(".par", ".rec"),
        is_pair=True,
        takes_part=True,
        from_scanner=True,
    ),
    Format("MATLAB", read=f"{__name__}.matlab:read", suffixes=(".mat",), takes_part=True),
    Format("NumPy", read=f"{__name__}.numpy:read", suffixes=(".npy", ".npz"), takes_part=True),
    Format(
        "DICOM",
        read=f"{__name__}.dicom:read",
        suffixes=(".zip",),
        recognises=_is_dicom,
        takes_part=True,
        from_scanner=True,
    ),
    Format(
        "Bruker",
        read=f"{__name__}.bruker:read",
        read_header=f"{__name__}.bruker:read_header",
        recognises=_is_bruker,
        takes_part=True,
        from_scanner=True,
    ),
)


def find_format(path: Path) -> Format | None:
    """Return the format of a file or folder. Of several that fit, the last one added wins."""
    for entry in reversed(list(FORMATS.values())):
        if entry.suffix_of(path) or (entry.recognises and path.exists() and entry.recognises(path)):
            return entry
    return None


def list_formats() -> str:
    """List the formats with their suffixes, for messages and help."""
    return ", ".join(
        f"{name} ({', '.join(entry.suffixes)})" if entry.suffixes and not entry.recognises else name
        for name, entry in FORMATS.items()
    )
