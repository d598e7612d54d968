"""What `fit` and `predict` share: go through the time points of a scan, or through a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cestlearn.core import progress
from cestlearn.core.cautions import cautions_about, collect_cautions
from cestlearn.io.output_folders import REPORT, Outcome
from cestlearn.io.scans import SubjectFiles
from cestlearn.pipeline.arguments import ScanRequest
from cestlearn.pipeline.levels import each_repeat
from cestlearn.pipeline.map_folders import check_folder_names, write_map_folder
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.pipeline.scans import LoadedScan, one_subject, subjects_of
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
        maps = tuple(self._maps(time_points))
        if time_points == [files]:
            return maps[0]
        return MapsOverTime(files.subject, maps, self._config([files]))

    def write(self, output: Output, save_spectra: bool = False) -> Outcome:
        """Make the maps of every subject, and write each before the next is read."""
        subjects = subjects_of(self.request)
        time_points = self._time_points(subjects)
        nested = isinstance(self.request.source, Path) or time_points != subjects
        if nested:
            check_folder_names([files.subject for files in time_points])
        maps, config = self._maps(time_points), self._config(subjects)
        table = write_map_folder(output, self.command, config, maps, nested, save_spectra)
        return Outcome("Medians over the mask", table, output.out / REPORT, self.notes)

    def _time_points(self, subjects: Sequence[SubjectFiles]) -> list[SubjectFiles]:
        if self.request.loaded:
            return [scan.request.source for scan in self.request.loaded]
        return [one for f in subjects for one in each_repeat(f, self.request.reading).values()]

    def _config(self, subjects: Sequence[SubjectFiles]) -> dict[str, Any]:
        return {"subjects": [files.to_dict() for files in subjects], **self.settings}

    def _maps(self, time_points: list[SubjectFiles]) -> Iterator[Maps]:
        loaded = dict(zip(time_points, self.request.loaded, strict=False))
        several = len(time_points) > 1
        for files in progress.each(time_points, "Making maps", "scan") if several else time_points:
            scan = self.load(files, loaded.get(files))
            with cautions_about(files.subject), collect_cautions() as found:
                maps = self.make_maps(scan)
            cautions = tuple(dict.fromkeys([*scan.cautions, *found]))
            yield replace(maps, cautions=cautions, config=self._config([files]))
