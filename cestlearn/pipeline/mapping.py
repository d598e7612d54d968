"""What `fit` and `predict` share: go through the time points of a scan, or through a table."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cestlearn.core import progress
from cestlearn.core.cautions import cautions_about, collect_cautions
from cestlearn.core.code import code_version
from cestlearn.core.errors import CestlearnError, InputError
from cestlearn.core.precision import full_precision
from cestlearn.core.second_process import in_second_process
from cestlearn.core.tensors import content_hash
from cestlearn.io.formats import FORMATS
from cestlearn.io.output_folders import MANIFEST, REPORT, Outcome
from cestlearn.io.privacy import PathFilter
from cestlearn.io.replacing import briefly_listed, checksum
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.series import check_before_reading
from cestlearn.io.sources import Source
from cestlearn.pipeline.arguments import ScanRequest
from cestlearn.pipeline.cohort import CohortLevels, check_no_twins
from cestlearn.pipeline.earlier_scans import EarlierScans
from cestlearn.pipeline.levels import each_repeat
from cestlearn.pipeline.map_folders import write_map_folder, write_scans
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.pipeline.pool_choice import PoolChoice
from cestlearn.pipeline.scan_task import ScanTask
from cestlearn.pipeline.scans import LoadedScan, one_subject, subjects_of
from cestlearn.pipeline.table_run import TableRun
from cestlearn.pipeline.termination import termination_as_interrupt
from cestlearn.pipeline.workers import Spreading
from cestlearn.settings.fit_methods import AUTO_POOLS, OWN_MODEL
from cestlearn.settings.scans import Output

_AS_SUITS = Spreading()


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
    pools: PoolChoice | None = None
    """The pools of a fit, which `make_maps` chooses on the first scans."""
    model_file: Path | None = None
    """The file of a prediction's model, if that alone decides what the model does."""

    @full_precision()
    def collect(self) -> Maps | MapsOverTime:
        """Make the maps of one subject, and return them."""
        files = one_subject(self.request)
        time_points = self._time_points([files])
        maps = tuple(map(self._maps, _with_progress(time_points)))
        if time_points == [files]:
            return maps[0]
        return MapsOverTime(files.subject, maps, self._config([files]))

    def write(
        self, output: Output, save_spectra: bool = False, spreading: Spreading = _AS_SUITS
    ) -> Outcome:
        """Check every subject, then make the maps of those that are not finished, and save all."""
        subjects = subjects_of(self.request)
        check_no_twins(subjects)
        # A model checks each scan's B1 by itself, and a shortened scan may lack a level.
        targets = self.settings.get("targets") if len(subjects) > 1 else None
        levels = CohortLevels(subjects, targets["b1_ut"]) if targets else None
        time_points, faults = self._checked(subjects, levels)
        nested = isinstance(self.request.source, Path) or time_points != subjects
        config = self._config(subjects)
        if not (nested or spreading.launch):
            with termination_as_interrupt():
                maps = map(self._maps, time_points)
                table = write_map_folder(output, self.command, config, maps, [], save_spectra)
            return Outcome("Medians over the mask", table, output.out / REPORT, self.notes)
        if not nested:
            raise InputError(
                "`launcher` shares out the scans of a table. Give `table`, or drop it."
            )
        stuck = [name for name in faults if (output.out / name).is_dir()]
        if stuck and (output.out / MANIFEST).exists():
            raise InputError(
                f"the earlier maps of {briefly_listed(stuck)} could not be replaced, so nothing "
                f"was done. {stuck[0]}: {faults[stuck[0]]}"
            )
        recipe = self._recipe()
        task = ScanTask(
            self._load,
            self._maps_of,
            self.pools,
            output.out,
            "table" in config,
            save_spectra,
            PathFilter(config),
            in_second_process(code_version)(),
            content_hash([], [self.settings, save_spectra, recipe or secrets.token_hex()]),
        )
        earlier = EarlierScans(task, runs_users_code=recipe is None)
        output = earlier.continued(output, self.command, time_points)
        run = TableRun(task, time_points, faults, levels, spreading, earlier)
        with termination_as_interrupt(), run.started() as scans:
            folders = [files.subject for files in time_points]
            table = write_scans(output, self.command, config, scans, folders)
        return Outcome("Medians over the mask", table, output.out / REPORT, self.notes)

    def _recipe(self) -> object:
        """Describe the pools or the model, or return None if the maps depend on a user's code."""
        code = [entry.read for entry in FORMATS.values()]
        code += [self.pools.settings.fit_method.fit] if self.pools else []
        if not all(str(name).startswith("cestlearn.") for name in code):
            return None
        if self.pools is None:
            return self.model_file and checksum(self.model_file)
        if self.pools.state is not None:
            return AUTO_POOLS
        return None if self.pools.table.kind == OWN_MODEL else self.pools.table.to_dict()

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

    def _maps(self, files: SubjectFiles) -> Maps:
        return self._maps_of(self._load(files), files)

    def _load(self, files: SubjectFiles) -> LoadedScan:
        loaded = (scan for scan in self.request.loaded if scan.request.source is files)
        return self.load(files, next(loaded, None))

    def _maps_of(self, scan: LoadedScan, files: SubjectFiles) -> Maps:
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
