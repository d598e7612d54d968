"""The planes of one DICOM file: classic files hold one, mosaics and enhanced files many."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.io.formats.dicom_tags import private
from cestlearn.io.formats.siemens import mosaic_layout

_PHILIPS_SCALE_SLOPE = ("Philips MR Imaging DD 001", 0x2005_100E, "<f4")
_PHILIPS_FRAME = ("Philips MR Imaging DD 005", 0x2005_140F)
_GE_KIND = ("GEMS_PARM_01", 0x0043_102F, "<i2")
_GE_KINDS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_UIH_SLICE_COUNT = ("Image Private Header", 0x0065_1050, "S2")
_UIH_SLICES = ("Image Private Header", 0x0065_1051)
_UNITLESS = ("", "1", "us", "normalized", "no units")
_MAP_UNITS = {unit: unit for unit in ("hz", "ppm", "%", "ms", "s", "ut")}
_MAP_UNITS |= {"hertz": "hz", "percent": "%", "[ppm]": "ppm"}
_FRAME_GROUPS = (
    "FrameContentSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "MRImageFrameTypeSequence",
    "MREchoSequence",
)


@dataclass(frozen=True, eq=False)
class Plane:
    """One slice of one frame, with its position in mm in the patient's coordinates."""

    file: str
    window: tuple[int, slice, slice]
    """Its place in the file's pixels, as (frames, rows, columns)."""
    shape: tuple[int, int]
    position: NDArray[np.float64]
    axes: NDArray[np.float64]
    """(2, 3): the steps in mm to the next column and to the next row."""
    thickness: float
    slope: float
    intercept: float
    kind: str
    """One of `kinds.KINDS`."""
    unit: str | None
    """The unit of a map, in lower case."""
    echo_ms: float
    volume: tuple[float, ...]
    """The series' number, the temporal position and the acquisition's number."""
    seconds: float | None
    instance: tuple[float, ...]
    direction_is_assumed: bool = False
    """Whether it is from a mosaic that does not say in which direction its slices follow."""

    @property
    def order(self) -> tuple[float, ...]:
        """The key that sorts a slice's planes in the order of their acquisition."""
        return (*self.volume, self.seconds or 0, *self.instance)


def planes_of(file: str, dataset: Any) -> list[Plane]:
    """Describe the planes of a DICOM dataset, without reading its pixels."""
    if frames := dataset.get("PerFrameFunctionalGroupsSequence"):
        shared = dataset.get("SharedFunctionalGroupsSequence") or []
        common = [*(group for item in shared for group in _groups(item)), dataset]
        return [_plane(file, n, [*_groups(frame), *common]) for n, frame in enumerate(frames)]
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise InputError("its frames have no positions. Export classic or enhanced MR images.")
    plane = _plane(file, 0, [dataset])
    if "VFRAME" in dataset.get("ImageType", ()):
        return _united_imaging_tiles(plane, dataset)
    return _siemens_tiles(plane, dataset) if "MOSAIC" in dataset.get("ImageType", ()) else [plane]


def _groups(item: Any) -> list[Any]:
    groups = [*(item.get(key) for key in _FRAME_GROUPS), private(item, *_PHILIPS_FRAME)]
    return [item, *(group[0] for group in groups if group and not isinstance(group, bytes))]


def _plane(file: str, index: int, places: list[Any]) -> Plane:
    """Describe one plane. `places` hold its attributes, from the frame's own to the file's."""

    def find(*keys: Any, default: Any = None) -> Any:
        found = (place[key] for key in keys for place in places if key in place)
        return next((element.value for element in found if not element.is_empty), default)

    keys = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    position, cosines, spacing = map(find, keys)
    if position is None or cosines is None or spacing is None:
        raise InputError("it lacks its position, orientation or pixel spacing. Export it again.")
    slope, intercept, unit = _scale(find, places)
    marks = {*np.ravel(find("FrameType", "ImageType", default=[])), find("ComplexImageComponent")}
    marks.add(_GE_KINDS.get(private(places[-1], *_GE_KIND)))
    map_unit = _MAP_UNITS.get(unit, "hz" if "B0" in marks else None)
    temporal = find("TemporalPositionIndex", "TemporalPositionIdentifier", default=0)
    series, acquisition = (find(key, default=0) for key in ("SeriesNumber", "AcquisitionNumber"))
    moment = find("FrameAcquisitionDateTime", "AcquisitionDateTime")
    if not moment and find("AcquisitionTime"):
        moment = f"{find('AcquisitionDate', default='20000101')}{find('AcquisitionTime')}"
    indices = np.ravel(find("DimensionIndexValues", default=[]))
    return Plane(
        file,
        (index, slice(None), slice(None)),
        (int(find("Rows")), int(find("Columns"))),
        np.array(position, dtype=float),
        np.array(cosines, dtype=float).reshape(2, 3) * np.array(spacing, dtype=float)[::-1, None],
        abs(float(find("SpacingBetweenSlices") or find("SliceThickness") or 1)),
        slope,
        float(intercept),
        kind="map" if map_unit else _component(marks),
        unit=map_unit,
        echo_ms=round(float(find("EffectiveEchoTime", "EchoTime", default=0)), 2),
        volume=(int(series), int(temporal), int(acquisition)),
        seconds=_seconds(moment),
        instance=(int(find("InstanceNumber", default=0)), *map(int, indices), index),
    )


def _scale(find: Callable[..., Any], places: list[Any]) -> tuple[float, float, str]:
    """Return the slope and intercept of the stored values, and the unit that they lead to."""
    slope, intercept = find("RescaleSlope"), find("RescaleIntercept", default=0)
    unit = str(find("RescaleType", default="")).lower()
    for mapping in find("RealWorldValueMappingSequence", default=[]):
        codes = mapping.get("MeasurementUnitsCodeSequence") or [{}]
        names = [str(codes[0].get(key) or "").lower() for key in ("CodeValue", "CodeMeaning")]
        own_unit = next((name for name in names if name not in _UNITLESS), "")
        if mapping.get("RealWorldValueSlope") and (own_unit or slope is None):
            slope, intercept = mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept
            unit = own_unit or unit
    slope, intercept = float(1 if slope is None else slope), float(intercept)
    gain = next(filter(None, (private(place, *_PHILIPS_SCALE_SLOPE) for place in places)), None)
    if gain and unit in _UNITLESS:
        # Philips' displayed values have another gain in each series. These are comparable.
        return 1 / float(gain), intercept / (slope * float(gain)), unit
    return slope, intercept, unit


def _component(marks: set[Any]) -> str:
    others = (name for name in ("PHASE", "REAL", "IMAGINARY") if marks & {name, name[0]})
    return next(others, "magnitude").lower()


def _seconds(moment: Any) -> float | None:
    """Convert a DICOM time to seconds, or to None if an anonymiser has left other text in it."""
    from pydicom.valuerep import DT

    try:
        parsed: Any = DT(str(moment).replace(":", ""))
        return float((parsed.replace(tzinfo=None) - DT("20000101")).total_seconds())
    except (ValueError, TypeError, AttributeError):
        return None


def _siemens_tiles(mosaic: Plane, dataset: Any) -> list[Plane]:
    n_slices, normal, is_stated = mosaic_layout(dataset, _normal(mosaic))
    side, mosaic = _tiles_per_row(n_slices), replace(mosaic, direction_is_assumed=not is_stated)
    # The header places the whole mosaic as if it were one large slice.
    margins = np.array([length - length // side for length in mosaic.shape[::-1]]) / 2
    corners = mosaic.position + margins @ mosaic.axes
    return _tiles(mosaic, side, corners + np.outer(range(n_slices), mosaic.thickness * normal))


def _united_imaging_tiles(grid: Plane, dataset: Any) -> list[Plane]:
    n_slices = int(float(private(dataset, *_UIH_SLICE_COUNT) or 0))
    n_rows = math.ceil(n_slices / _tiles_per_row(n_slices))
    corners = grid.position + np.outer(range(n_slices), grid.thickness * _normal(grid))
    if slices := private(dataset, *_UIH_SLICES):
        corners = np.array([item.ImagePositionPatient for item in slices], dtype=float)
    return _tiles(grid, n_rows, corners)


def _normal(plane: Plane) -> NDArray[np.float64]:
    normal = np.cross(*plane.axes)
    return np.asarray(normal / np.linalg.norm(normal))


def _tiles_per_row(n_slices: int) -> int:
    if not n_slices:
        raise InputError(
            "it is a mosaic without the private header that counts its slices. Export it with "
            "private tags."
        )
    return math.ceil(math.sqrt(n_slices))


def _tiles(mosaic: Plane, n_rows: int, corners: NDArray[np.float64]) -> list[Plane]:
    """Cut a mosaic of `n_rows` rows of tiles into slices that lie at `corners` (n_slices, 3)."""
    per_row = _tiles_per_row(len(corners))
    rows, columns = mosaic.shape[0] // n_rows, mosaic.shape[1] // per_row
    return [
        replace(
            mosaic,
            window=(0, slice(r * rows, (r + 1) * rows), slice(c * columns, (c + 1) * columns)),
            shape=(rows, columns),
            position=corner,
        )
        for (r, c), corner in zip(np.ndindex(n_rows, per_row), corners, strict=False)
    ]
