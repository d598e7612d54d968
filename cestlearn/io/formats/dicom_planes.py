"""The planes of one DICOM file: classic files hold one, mosaics and enhanced files many."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.io.formats.siemens import mosaic_layout

_PHILIPS_SCALE_SLOPE = (0x2005, 0x100E)
_PHILIPS_FRAME = (0x2005, 0x140F)
_UNITLESS = ("", "us", "normalized", "no units")
_FRAME_GROUPS = (
    "FrameContentSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "MRImageFrameTypeSequence",
    "MREchoSequence",
    _PHILIPS_FRAME,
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
    is_magnitude: bool
    echo_ms: float
    volume: tuple[float, ...]
    """The series' number, the temporal position and the acquisition's number."""
    seconds: float | None
    instance: tuple[float, ...]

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
    return _tiles(plane, dataset) if "MOSAIC" in dataset.get("ImageType", ()) else [plane]


def _groups(item: Any) -> list[Any]:
    elements = (item[key] for key in _FRAME_GROUPS if key in item)
    return [element.value[0] for element in elements if element.VR == "SQ" and element.value]


def _plane(file: str, index: int, places: list[Any]) -> Plane:
    """Describe one plane. `places` hold its attributes, from the frame's own to the file's."""

    def find(*keys: Any, default: Any = None) -> Any:
        found = (place[key] for key in keys for place in places if key in place)
        return next((element.value for element in found if not element.is_empty), default)

    keys = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    position, cosines, spacing = map(find, keys)
    if position is None or cosines is None or spacing is None:
        raise InputError("it lacks its position, orientation or pixel spacing. Export it again.")
    slope, intercept = float(find("RescaleSlope", default=1)), find("RescaleIntercept", default=0)
    philips = find(_PHILIPS_SCALE_SLOPE)
    if philips and str(find("RescaleType", default="")).lower() in _UNITLESS:
        # Philips' displayed values have another gain in each series. These are comparable.
        gain = float(np.frombuffer(philips, "<f4")[0] if isinstance(philips, bytes) else philips)
        slope, intercept = 1 / gain, intercept / (slope * gain)
    kinds = set(np.ravel(find("FrameType", "ImageType", default=[])))
    component = find("ComplexImageComponent", default="MAGNITUDE")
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
        is_magnitude=component == "MAGNITUDE" and not kinds & {"P", "PHASE", "R", "I"},
        echo_ms=round(float(find("EffectiveEchoTime", "EchoTime", default=0)), 2),
        volume=(int(series), int(temporal), int(acquisition)),
        seconds=_seconds(moment),
        instance=(int(find("InstanceNumber", default=0)), *map(int, indices), index),
    )


def _seconds(moment: Any) -> float | None:
    """Convert a DICOM time to seconds, or to None if an anonymiser has left other text in it."""
    from pydicom.valuerep import DT

    try:
        parsed: Any = DT(str(moment).replace(":", ""))
        return float((parsed.replace(tzinfo=None) - DT("20000101")).total_seconds())
    except (ValueError, TypeError, AttributeError):
        return None


def _tiles(mosaic: Plane, dataset: Any) -> list[Plane]:
    if (layout := mosaic_layout(dataset)) is None:
        raise InputError(
            "it is a mosaic without the Siemens header that orders its slices. Export it with "
            "private tags."
        )
    n_slices, normal = layout
    side = math.ceil(math.sqrt(n_slices))
    rows, columns = (length // side for length in mosaic.shape)
    # The header places the whole mosaic as if it were one large slice.
    margins = np.array([mosaic.shape[1] - columns, mosaic.shape[0] - rows]) / 2
    corner = mosaic.position + margins @ mosaic.axes
    return [
        replace(
            mosaic,
            window=(0, slice(r * rows, (r + 1) * rows), slice(c * columns, (c + 1) * columns)),
            shape=(rows, columns),
            position=corner + (r * side + c) * mosaic.thickness * normal,
        )
        for r, c in (divmod(index, side) for index in range(n_slices))
    ]
