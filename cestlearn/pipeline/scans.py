"""`load_scan`: a scan from files, arrays or nibabel images, as users hold it in Python."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cestlearn.core import progress
from cestlearn.core.cautions import CestWarning, cautions_about, collect_cautions
from cestlearn.core.errors import InputError
from cestlearn.core.precision import full_precision
from cestlearn.core.scan import Scan
from cestlearn.core.status import blank_failed
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.subjects import read_scans
from cestlearn.pipeline.arguments import ScanRequest, parse_scan
from cestlearn.pipeline.conventional import normalise_scan
from cestlearn.pipeline.levels import each_repeat
from cestlearn.pipeline.loading import read_scan
from cestlearn.pipeline.screening import screen_scan
from cestlearn.settings.scans import Reading


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LoadedScan(Scan):
    """One subject's images at one time point, which `fit_scan` and `predict_scan` take."""

    request: ScanRequest
    cautions: tuple[CestWarning, ...] = ()
    """What was doubtful about the files. The maps of this scan repeat it in their report."""

    @property
    def time_points(self) -> tuple[Self, ...]:
        """The scan of each time point. A single scan is its own only time point."""
        return (self,)

    @property
    def mask(self) -> NDArray[np.bool_]:
        """The voxels that get maps, (x, y, z)."""
        return self.grid.mask.numpy().copy()

    @full_precision()
    def z_spectra(self, level: int = 0) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Return the normalised, uncorrected spectra (x, y, z, n_offsets) and their offsets in ppm.

        `level` counts the B1 levels from 0, in ascending order. Unusable voxels are NaN, and
        bad frames are left out.
        """
        if not isinstance(level, int | np.integer) or not 0 <= level < len(self.series):
            raise InputError(
                f"`level` is {level!r}. Give the index of a B1 level, from 0 to "
                f"{len(self.series) - 1}."
            )
        reading = self.request.reading
        spectra = normalise_scan(screen_scan(self, reading), reading)[level]
        volume = self.grid.to_volume(blank_failed(spectra.z, spectra.status))
        return volume.numpy(), spectra.offsets_ppm.numpy()

    def __repr__(self) -> str:
        return f"<Scan {self.subject!r}: {_described(self)}>"


@dataclass(frozen=True, eq=False)
class ScanOverTime:
    """A scan whose repeats stay apart as time points, each with its own mask and motion.

    `time_points[0].mask` is the first one's mask.
    """

    subject: str
    time_points: tuple[LoadedScan, ...]
    request: ScanRequest = field(repr=False)

    def __repr__(self) -> str:
        first = _described(self.time_points[0])
        return f"<Scan {self.subject!r} at {len(self.time_points)} time points: {first}>"


def load_scan(images: Any, offsets: Any = None, **options: Any) -> LoadedScan | ScanOverTime:
    """Read a scan with its mask and its field maps, and correct its motion.

    Each image is a path, an array or a nibabel image.

    Args:
        images: The frames (x, y, z, n_frames), or a list with those of each B1 level.
        offsets: A file or a list of numbers, unless the images' header or sidecar has them.
        options: The options of `cestlearn fit` that concern reading, with underscores.
            Images: `m0`, `mask`, `labels`, `b0_map`, `b1_map`, `b1_readout_map`, `t1_map`, and
            `wassr` or `wasabi` with `wassr_offsets` or `wasabi_offsets`.
            Settings: `b1_ut`, `offset_unit`, `frequency_mhz`, `normalisation`, `m0_frames`,
            `skip_frames`, `frame_check`, `order_check`, `motion_correction`, `mask_frame`,
            `override_header`, `b0_map_unit`, `b1_map_unit`, `wasabi_b1_ut` and `wasabi_pulse_ms`.
            `repeats="each"` keeps repeats as time points, and `subject` names the scan.
    """
    request = parse_scan(images, options | {"offsets": offsets})
    return _load_subject(one_subject(request), request.reading)


def load_scans(table: str | Path, **options: Any) -> Iterator[LoadedScan | ScanOverTime]:
    """Load the subjects of a subjects table one by one. `options` are as for `load_scan`."""
    request = parse_scan(None, options | {"table": table})
    return (_load_subject(files, request.reading) for files in subjects_of(request))


def subjects_of(request: ScanRequest) -> list[SubjectFiles]:
    """Return the files of each subject that `request` names."""
    source = request.source
    return read_scans(source) if isinstance(source, Path) else [source]


def one_subject(request: ScanRequest) -> SubjectFiles:
    """Return the files of a request that must not be a table."""
    if isinstance(request.source, Path):
        raise InputError(
            "this function takes one scan, and not a table. Load a table's scans with `load_scans`."
        )
    return request.source


def load_time_point(files: SubjectFiles, reading: Reading, **how: Any) -> LoadedScan:
    """Read one time point, and keep its cautions. `how` goes to `read_scan`."""
    with cautions_about(files.subject), collect_cautions() as cautions:
        scan = read_scan(files, reading, **how)
    return LoadedScan(**vars(scan), request=ScanRequest(files, reading), cautions=tuple(cautions))


def _load_subject(files: SubjectFiles, reading: Reading) -> LoadedScan | ScanOverTime:
    stamps, repeats = files.stamps(), each_repeat(files, reading)

    def load(one: SubjectFiles) -> LoadedScan:
        return replace(load_time_point(one, reading), request=ScanRequest(one, reading, (), stamps))

    if None in repeats:
        return load(files)
    scans = tuple(map(load, progress.each(repeats.values(), "Loading", "time point")))
    return ScanOverTime(files.subject, scans, ScanRequest(files, reading, (), stamps))


def _described(scan: Scan) -> str:
    levels = [
        f"{len(series.offsets_ppm)} frames from {series.offsets_ppm.min():.4g} to "
        f"{series.offsets_ppm.max():.4g} ppm" + (f" at {series.b1_ut:g} µT" if series.b1_ut else "")
        for series in scan.series
    ]
    return "; ".join([str(scan.grid), *levels])
