"""What `fit` and `predict` share: go through the time points of a scan, or through a table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cestlearn.core import progress
from cestlearn.core.cautions import CestWarning, cautions_about, collect_cautions, repeat_cautions
from cestlearn.core.errors import CestlearnError, InputError
from cestlearn.io.output_folders import REPORT, Outcome
from cestlearn.io.replacing import briefly_listed
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.series import check_before_reading
from cestlearn.io.sources import Source
from cestlearn.pipeline.arguments import ScanRequest
from cestlearn.pipeline.cohort import CohortLevels, check_no_twins
from cestlearn.pipeline.levels import each_repeat
from cestlearn.pipeline.map_folders import write_map_folder
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.pipeline.scans import LoadedScan, one_subject, subjects_of
from cestlearn.pipeline.termination import termination_as_interrupt
from cestlearn.settings.scans import Output


@dataclass(frozen=True)
class MappingJob:
    """The scans of a request, and the way from each of them to its maps."""

    command: str
    request: ScanRequest
    settings: dict[str, Any]
    """What `config.yaml` says besides the subjects."""
    load: Callable[[SubjectFiles, LoadedScan | None], LoadedScan]
    """It gets a time point's files, and their scan if the user has loaded it already."""
    make_maps: Callable[[LoadedScan], Maps]
    notes: Sequence[str] = ()

    def collect(self) -> Maps | MapsOverTime:
        """Make the maps of one subject, and return them."""
        files = one_subject(self.request)
        time_points = self._time_points([files])
        maps = tuple(map(self._maps, _with_progress(time_points)))
        if time_points == [files]:
            return maps[0]
        return MapsOverTime(files.subject, maps, self._config([files]))

    def write(self, output: Output, save_spectra: bool = False) -> Outcome:
        """Check every subject, then make their maps, and write each before the next is read."""
        subjects = subjects_of(self.request)
        check_no_twins(subjects)
        # A model checks each scan's B1 by itself, and a shortened scan may lack a level.
        targets = self.settings.get("targets") if len(subjects) > 1 else None
        levels = CohortLevels(subjects, targets["b1_ut"]) if targets else None
        time_points, faults = self._checked(subjects, levels)
        nested = isinstance(self.request.source, Path) or time_points != subjects
        folders = [files.subject for files in time_points] if nested else []
        stuck = [name for name in faults if (output.out / name).is_dir()]
        if output.overwrite and stuck:
            raise InputError(
                f"the earlier maps of {briefly_listed(stuck)} could not be replaced, so nothing "
                f"was done. {stuck[0]}: {faults[stuck[0]]}"
            )
        maps, config = self._maps_of_all(time_points, faults, levels), self._config(subjects)
        with termination_as_interrupt():
            table = write_map_folder(output, self.command, config, maps, folders, save_spectra)
        return Outcome("Medians over the mask", table, output.out / REPORT, self.notes)

    def _checked(
        self, subjects: list[SubjectFiles], levels: CohortLevels | None
    ) -> tuple[list[SubjectFiles], dict[str, str]]:
        """Return the time points, and by name the faults that show before any scan is fitted."""
        if len(subjects) == 1:
            return self._time_points(subjects), {}
        time_points, faults, unit = [], {}, self.request.reading.offset_unit
        for files in subjects:
            try:
                with collect_cautions(silent=True):  # Reading the scan raises them again.
                    for images, offsets in _listed_series(files):
                        check_before_reading(images, offsets, unit)
                if levels and all(stated := [series.b1_ut for series in files.series]):
                    levels.check(stated)
                time_points += self._time_points([files])
            except (CestlearnError, OSError) as error:
                time_points.append(files)
                faults[files.subject] = str(error)
                progress.say(f"  {files.subject} cannot be used: {error}")
        return time_points, faults

    def _time_points(self, subjects: Sequence[SubjectFiles]) -> list[SubjectFiles]:
        if self.request.loaded:
            return [scan.request.source for scan in self.request.loaded]
        return [one for f in subjects for one in each_repeat(f, self.request.reading).values()]

    def _config(self, subjects: Sequence[SubjectFiles]) -> dict[str, Any]:
        table = {"table": str(source)} if isinstance(source := self.request.source, Path) else {}
        return {**table, "subjects": [files.to_dict() for files in subjects], **self.settings}

    def _maps_of_all(
        self, time_points: list[SubjectFiles], faults: dict[str, str], levels: CohortLevels | None
    ) -> Iterator[Maps]:
        """Yield the maps of every scan that can be used, and only then refuse the others."""
        failures = [CestWarning(f"It failed: {fault}", name) for name, fault in faults.items()]
        repeat_cautions(failures)
        for files in _with_progress([one for one in time_points if one.subject not in faults]):
            try:
                yield self._maps(files, levels)
            except (CestlearnError, OSError) as error:
                if len(time_points) == 1:
                    raise
                failures.append(CestWarning(f"It failed: {error}", files.subject))
                repeat_cautions(failures[-1:])
                progress.say(f"  {files.subject}: failed")
        if failures:
            raise InputError(f"{len(failures)} of {len(time_points)} scans failed. {failures[0]}")

    def _maps(self, files: SubjectFiles, levels: CohortLevels | None = None) -> Maps:
        loaded = (scan for scan in self.request.loaded if scan.request.source is files)
        scan = self.load(files, next(loaded, None))
        if levels:
            levels.check([series.b1_ut for series in scan.series])
        with cautions_about(files.subject), collect_cautions() as found:
            maps = self.make_maps(scan)
        cautions = tuple(dict.fromkeys([*scan.cautions, *found]))
        return replace(maps, cautions=cautions, config=self._config([files]))


def _listed_series(files: SubjectFiles) -> list[tuple[Source, Source | None]]:
    """Return the images of each of a subject's series that has offsets, with their list."""
    fields = ((files.wassr, files.wassr_offsets), (files.wasabi, files.wasabi_offsets))
    pairs = [*((series.images, series.offsets) for series in files.series), *fields]
    return [(images, offsets) for images, offsets in pairs if images]


def _with_progress(scans: list[SubjectFiles]) -> Iterable[SubjectFiles]:
    return progress.each(scans, "Making maps", "scan") if len(scans) > 1 else scans
