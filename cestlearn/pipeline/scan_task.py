"""One scan of a table, from its files to its finished folder, in whichever process."""

import io
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from dataclasses import dataclass, field, replace
from pathlib import Path

from cestlearn.core.cautions import CestWarning, cautions_about, collect_cautions
from cestlearn.core.code import code_version
from cestlearn.core.errors import CestlearnError
from cestlearn.io.fingerprints import fingerprint
from cestlearn.io.output_folders import REPORT
from cestlearn.io.privacy import PathFilter
from cestlearn.io.scans import SubjectFiles
from cestlearn.pipeline.finished_scans import (
    Origin,
    ScanRecord,
    checksums_in,
    new_scan_folder,
    seal,
)
from cestlearn.pipeline.map_folders import write_scan
from cestlearn.pipeline.maps import Maps
from cestlearn.pipeline.pool_choice import PoolChoice, PoolState
from cestlearn.pipeline.scans import LoadedScan


@dataclass
class Attempt:
    """How one scan went. Its results are on disk."""

    error: CestlearnError | OSError | None = None
    levels_ut: list[float | None] = field(default_factory=list)
    """The B1 of its series, if it could be read."""
    pools: PoolState | None = None
    cautions: list[CestWarning] = field(default_factory=list)
    said: str = ""
    """The lines of progress that another process has held back."""


@dataclass(frozen=True)
class ScanTask:
    """All that a process needs to finish any scan of a table."""

    load: Callable[[SubjectFiles], LoadedScan]
    make_maps: Callable[[LoadedScan, SubjectFiles], Maps]
    pools: PoolChoice | None
    out: Path
    is_table: bool
    """One scan's time points keep no records, so their folder is the one that Python saves."""
    save_spectra: bool
    without_paths: PathFilter
    code: str
    settings: str
    """A hash. With a user's own code it is random, since nobody can tell if that has changed."""

    @property
    def pool_state(self) -> PoolState | None:
        """What the scans so far have decided about the pools."""
        return self.pools.state if self.pools else None

    def attempt(
        self, files: SubjectFiles, check_levels: Callable[[list[float | None]], object] = len
    ) -> Attempt:
        """Finish a scan, or return why it cannot be used. A full disk stops the table instead."""
        result, before = Attempt(), self.pool_state
        with (
            cautions_about(files.subject),
            collect_cautions(silent=True) as result.cautions,
            ThreadPoolExecutor(1) as background,
        ):
            try:
                stamps = self._fingerprint(files, by_content=False)
                inputs = background.submit(self._fingerprint, files)
                scan = self.load(files)
                result.levels_ut = [series.b1_ut for series in scan.series]
                check_levels(result.levels_ut)
                maps = self.make_maps(scan, files)
            except (CestlearnError, OSError) as error:
                return replace(result, error=error, pools=self.pool_state)
            del scan
            with new_scan_folder(self.out, files.subject) as folder:
                written = write_scan(folder, maps, self.save_spectra, in_study=True)
                if (folder / REPORT).exists():
                    self.without_paths.clean_page(folder / REPORT)
                origin = Origin(self.code, self.settings, inputs.result())
                if stamps != self._fingerprint(files, by_content=False):
                    origin = origin._replace(inputs="changed while they were read")
                texts = [self.without_paths(one.text) for one in result.cautions]
                record = ScanRecord(
                    origin,
                    written,
                    texts,
                    result.levels_ut,
                    before,
                    self.pool_state,
                    checksums_in(folder),
                )
                seal(folder, record)
        return replace(result, pools=self.pool_state)

    def attempt_quietly(self, files: SubjectFiles) -> Attempt:
        """Attempt a scan in another process, and leave the printing to the command."""
        with redirect_stderr(io.StringIO()) as said:
            result = self.attempt(files)
        return replace(result, said=said.getvalue().rstrip())

    def attempt_as_job(self, scans: Sequence[SubjectFiles]) -> list[Attempt]:
        """Attempt scans on another computer, which may have started long after the command."""
        if code_version() != self.code:
            raise CestlearnError(
                "a job has found other code or libraries than the command that launched it. "
                "Repeat the command, and leave the installation alone until it has ended."
            )
        return list(map(self.attempt_quietly, scans))

    def has_inputs(self, files: SubjectFiles, origin: Origin) -> bool:
        """Tell whether a scan's row and files are those of `origin`."""
        return self._fingerprint(files) == origin.inputs

    def _fingerprint(self, files: SubjectFiles, by_content: bool = True) -> str:
        try:
            return fingerprint(files, self.out, by_content)
        except (CestlearnError, OSError):  # Reading the scan reports it in better words.
            return secrets.token_hex()
