"""A DICOM series as one array, ordered by its headers. File names count for nothing."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError, about, require_extra
from cestlearn.core.header import Header
from cestlearn.io.formats import starts_as_dicom
from cestlearn.io.formats.dicom_planes import Plane, planes_of
from cestlearn.io.formats.dicom_tags import all_elements
from cestlearn.io.formats.kinds import KINDS, choose_kind
from cestlearn.io.formats.siemens import protocol_offsets_hz
from cestlearn.io.images import MAX_VALUES, Image, check_size, from_patient_space
from cestlearn.io.sources import parsing

MAX_FILES = 200_000
_SAME_PLACE_MM = 0.02
_MR_IMAGES = ("1.2.840.10008.5.1.4.1.1.4", "1.2.840.10008.5.1.4.1.1.4.1")
_PART = re.compile(rf"(\d{{1,9}}(?:-\d{{1,9}})?)?\.?({'|'.join(KINDS)})?")

_Files = Mapping[str, Path | zipfile.Path]


@dataclass(frozen=True)
class _ImageFile:
    """A file that holds images. Its planes may be faulty, which matters only if it is chosen."""

    series: tuple[int, str]
    instance: str
    planes: list[Plane] | InputError


def read(path: Path, part: str | None) -> Image:
    """Read a folder, a zip file or one file. `part` chooses series, a kind of image, or both."""
    if not (choice := _PART.fullmatch(part or "")):
        raise InputError(
            f"{path}: '{part}' is not a series number. Write it as :15, :5-40 or :15.map."
        )
    numbers, kind = choice.groups()
    require_extra("dicom", "reading DICOM", "pydicom")
    # pydicom's warnings quote values that break the standard, and those may be a patient's name.
    with _files_in(path) as files, warnings.catch_warnings(action="ignore"):
        entries = [entry for name in files if (entry := _entry(name, files[name]))]
        with about(path):
            prefix = f"{path}:{numbers}." if numbers else f"{path}:"
            planes = _of_one_kind(_chosen(entries, path, numbers), kind, prefix)
            slices, affine = _arrange(planes)
        rows, columns = planes[0].shape
        check_size(path, (columns, rows, len(slices), len(slices[0])))
        first = slices[0][0].file
        with parsing(first, "DICOM"):
            header = _header(_dataset(files[first], pixels=False), slices[0])
        values = _pixels(files, slices)
    placement = from_patient_space(affine)
    if planes[0].direction_is_assumed:
        placement = replace(placement, slices_may_be_reversed=True)
        caution(
            f"{path.name} has lost both CSA headers, so its slices are placed in Siemens' default "
            "order. No value depends on that. If the protocol reversed the order, the slices lie "
            "the wrong way round over other scans."
        )
    return Image(values, placement, header)


@contextmanager
def _files_in(path: Path) -> Iterator[_Files]:
    with ExitStack() as stack:
        found: list[Any] = [path]
        if path.is_dir():
            found = list(islice(filter(Path.is_file, path.rglob("*")), MAX_FILES + 1))
        elif path.suffix.lower() == ".zip":
            with parsing(path, "a zip file"):
                archive = stack.enter_context(zipfile.ZipFile(path))
            members = [member for member in archive.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > 4 * MAX_VALUES:
                raise InputError(
                    f"{path}: it unpacks to more than {4 * MAX_VALUES // 10**9} GB. Unpack the "
                    "series that you need."
                )
            found = [zipfile.Path(archive, member.filename) for member in members]
        if len(found) > MAX_FILES:
            raise InputError(f"{path} has over {MAX_FILES:,} files. Name the series' own folder.")
        yield {str(file): file for file in found}


def _dataset(file: Path | zipfile.Path, pixels: bool) -> Any:
    import pydicom

    with file.open("rb") as stream:
        dataset = pydicom.dcmread(stream, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        uid, is_implicit = pydicom.uid, dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _entry(name: str, file: Path | zipfile.Path) -> _ImageFile | None:
    with parsing(name, "DICOM"):
        with file.open("rb") as stream:
            if not starts_as_dicom(stream.read(132)):
                return None
        dataset = _dataset(file, pixels=False)
        if "Rows" not in dataset:
            stated = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
            if stated in _MR_IMAGES:
                raise InputError(f"{name}: the file is cut short. Copy or export it again.")
            return None
        series = int(dataset.get("SeriesNumber") or 0), str(dataset.get("SeriesInstanceUID"))
        instance = str(dataset.get("SOPInstanceUID"))
    try:
        with parsing(name, "DICOM"), about(name):
            return _ImageFile(series, instance, planes_of(name, dataset))
    except InputError as error:
        return _ImageFile(series, instance, error)


def _chosen(entries: Sequence[_ImageFile], path: Path, numbers: str | None) -> list[Plane]:
    by_series: dict[tuple[int, str], list[_ImageFile]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.series):
        by_series[entry.series].append(entry)
    if not by_series:
        raise InputError("it holds no DICOM images, and is not a Bruker scan. Check the path.")
    bounds = [int(number) for number in numbers.split("-")] if numbers else []
    wanted = [key for key in by_series if not bounds or bounds[0] <= key[0] <= bounds[-1]]
    if len({number for number, _ in wanted}) < len(wanted):
        raise InputError("two of its series share a number. Give each session its own folder.")
    if not wanted or (len(wanted) > 1 and not numbers):
        listed = ", ".join(f"{n} ({_described(files)})" for (n, _), files in by_series.items())
        largest = max(by_series, key=lambda key: len(by_series[key]))[0]
        raise InputError(
            f"it holds the series {listed}. Choose one, as in {path}:{largest}, or a range such "
            "as :5-40 if each offset has its own series."
        )
    planes: dict[tuple[object, ...], Plane] = {}
    for entry in (entry for key in wanted for entry in by_series[key]):
        if isinstance(entry.planes, InputError):
            raise entry.planes
        # A file that was copied twice counts once.
        planes |= {(entry.instance, p.kind, p.order, *p.position): p for p in entry.planes}
    return list(planes.values())


def _described(entries: Sequence[_ImageFile]) -> str:
    planes = [p for entry in entries if isinstance(entry.planes, list) for p in entry.planes]
    n_slices = len({tuple(plane.position.round(1)) for plane in planes})
    return f"{n_slices} slices × {len(planes) // n_slices} frames" if planes else "unreadable"


def _of_one_kind(planes: list[Plane], kind: str | None, prefix: str) -> list[Plane]:
    kind = choose_kind({plane.kind for plane in planes}, kind, prefix)
    planes = [plane for plane in planes if plane.kind == kind]
    if len(echoes := sorted({plane.echo_ms for plane in planes})) > 1:
        listed = ", ".join(f"{echo:g}" for echo in echoes[:6])
        raise InputError(f"the series has several echo times ({listed} ms). Export one echo.")
    return planes


def _arrange(planes: list[Plane]) -> tuple[list[list[Plane]], NDArray[np.float64]]:
    """Return each slice's frames in time order, and the affine of (column, row upwards, slice)."""
    first = planes[0]
    if any(p.shape != first.shape or np.abs(p.axes - first.axes).max() > 1e-3 for p in planes):
        raise InputError("its images differ in size or orientation. Export the CEST images alone.")
    normal = np.cross(*first.axes)
    if not np.linalg.norm(normal) > 0:
        raise InputError("its orientation or pixel spacing is zero. Export it again.")
    normal /= np.linalg.norm(normal)
    if any(plane.seconds is None for plane in planes):
        planes = [replace(plane, seconds=None) for plane in planes]
    planes = sorted(planes, key=lambda plane: plane.position @ normal)
    slices = [[planes[0]]]
    for plane in planes[1:]:
        if np.abs(plane.position - slices[-1][0].position).max() > _SAME_PLACE_MM:
            slices.append([])
        slices[-1].append(plane)
    slices = [sorted(frames, key=lambda plane: plane.order) for frames in slices]
    _check_frames(slices)

    corners = np.array([frames[0].position for frames in slices])
    step = np.diff(corners, axis=0).mean(axis=0) if len(slices) > 1 else first.thickness * normal
    uneven = np.abs(np.diff(corners, axis=0) - step).max(initial=0) > 0.05 * np.linalg.norm(step)
    if uneven or step @ normal < 0.5 * np.linalg.norm(step):
        raise InputError("its slices are not evenly stacked. Check that no slice is missing.")
    affine = np.eye(4)
    last_row = corners[0] + (first.shape[0] - 1) * first.axes[1]
    affine[:3] = np.column_stack([first.axes[0], -first.axes[1], step, last_row])
    return slices, affine


def _check_frames(slices: list[list[Plane]]) -> None:
    counts = sorted(map(len, slices))
    if counts[0] < counts[-1]:
        raise InputError(
            f"its {len(slices)} slice positions have from {counts[0]} to {counts[-1]} frames. "
            "Check that no file is missing, and that the slices did not move."
        )
    # A scanner numbers the volumes, every single image, or nothing.
    n_numbers = len({plane.volume for frames in slices for plane in frames})
    numbered = all(len({plane.volume for plane in frames}) == counts[0] > 1 for frames in slices)
    if numbered and counts[0] < n_numbers < 2 * counts[0]:
        raise InputError("its slices are from different frames. Check that no file is missing.")
    for frames in slices:
        for earlier, later in pairwise(frames):
            disagree = earlier.volume == later.volume and earlier.instance[0] > later.instance[0]
            if earlier.order == later.order or disagree:
                raise InputError(
                    "the times and numbers of two images tie or disagree, so their order is "
                    "unknown. Export the series with its acquisition and instance numbers."
                )


def _header(dataset: Any, frames: list[Plane]) -> Header:
    keys = ("ImagingFrequency", "TransmitterFrequency")
    stated = (e.value for e in all_elements(dataset) if e.keyword in keys)
    frequency_mhz = float(np.ravel(next(stated, 0))[0])
    times = [plane.seconds for plane in frames if plane.seconds is not None]
    frame_s = round(float(np.median(np.diff(times))), 4) if len(times) > 2 else 0
    return Header(
        protocol_offsets_hz(dataset),
        "hz",
        frequency_mhz=frequency_mhz if 1 <= frequency_mhz <= 2000 else None,
        frame_s=frame_s if 0 < frame_s < 3600 else None,
        value_unit=frames[0].unit,
    )


def _pixels(files: _Files, slices: list[list[Plane]]) -> NDArray[np.float32]:
    by_file: dict[str, list[tuple[int, int, Plane]]] = defaultdict(list)
    for z, frames in enumerate(slices):
        for frame, plane in enumerate(frames):
            by_file[plane.file].append((z, frame, plane))
    rows, columns = slices[0][0].shape
    values = np.empty((columns, rows, len(slices), len(slices[0])), np.float32, order="F")
    for name, planes in by_file.items():
        with parsing(name, "DICOM"):
            pixels = _decode(name, _dataset(files[name], pixels=True))
            for z, frame, plane in planes:
                values[..., z, frame] = pixels[plane.window][::-1].T * plane.slope + plane.intercept
    return values


def _decode(name: str, dataset: Any) -> NDArray[Any]:
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise InputError(f"{name}: this is a colour picture. Export the original images.")
    check_size(Path(name), (dataset.get("NumberOfFrames") or 1, dataset.Rows, dataset.Columns))
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    except RuntimeError as error:  # No installed decoder could read them.
        raise InputError(
            f"{name}: its compressed pixels ({syntax.name}) cannot be decoded. {_remedy(syntax)}"
        ) from error


def _remedy(syntax: str) -> str:
    from pydicom import uid

    for syntaxes, packages in (
        (uid.JPEGTransferSyntaxes, "pylibjpeg pylibjpeg-libjpeg"),
        (uid.JPEGLSTransferSyntaxes, "pyjpegls"),
        (uid.JPEG2000TransferSyntaxes, "pylibjpeg pylibjpeg-openjpeg"),
    ):
        if syntax in syntaxes:
            return f"Export them uncompressed, or run: pip install {packages}"
    return "Export them uncompressed."
