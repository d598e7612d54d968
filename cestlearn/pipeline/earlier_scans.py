"""Which scans an earlier command has finished, and whether their maps still hold."""

from collections.abc import Iterable, Sequence

from cestlearn.core.errors import OutputError
from cestlearn.io.output_folders import MANIFEST, read_manifest
from cestlearn.io.publishing import recover
from cestlearn.io.replacing import briefly_listed, subject_of
from cestlearn.io.scans import SubjectFiles
from cestlearn.pipeline.finished_scans import Finished, finished_in, places_of_scans
from cestlearn.pipeline.pool_choice import PoolState
from cestlearn.pipeline.scan_task import ScanTask
from cestlearn.settings.scans import Output


class EarlierScans:
    """The finished scans in and beside a task's output folder."""

    def __init__(self, task: ScanTask, runs_users_code: bool):
        self._task, self._runs_users_code = task, runs_users_code
        self._places = places_of_scans(task.out)
        self._protected: dict[str, Finished] = {}
        """The scans in the output folder whose maps must not change, without `overwrite`."""

    def continued(self, output: Output, command: str, scans: Sequence[SubjectFiles]) -> Output:
        """Let a run add to its own earlier results without `overwrite`, if none would change."""
        if output.overwrite or not (self._task.is_table and output.out.is_dir()):
            return output
        recover(output.out)
        if not (output.out / MANIFEST).is_file():
            return output
        manifest, planned = read_manifest(output.out), {files.subject: files for files in scans}
        present = (name for name in manifest["files"] if (output.out / name).is_file())
        subjects = set(map(subject_of, present)) - {""}
        if manifest["command"] != command or not subjects <= planned.keys():
            return output
        stale: dict[str, list[str]] = {}
        for name in filter(subjects.__contains__, planned):
            found = finished_in(output.out / name)
            if cause := self._change(planned[name], found):
                stale.setdefault(cause, []).append(name)
            elif found:
                self._protected[name] = found
        for cause, names in stale.items():
            raise self._refusal(names, cause)
        return output.model_copy(update={"overwrite": True})

    def check_pools(self, names: Iterable[str], state: PoolState | None) -> None:
        """Refuse to change the maps of `names` without `overwrite`, as other pools would."""
        known = [(name, self._protected[name]) for name in names if name in self._protected]
        if stale := [name for name, found in known if found.record.pools_after != state]:
            raise self._refusal(stale, "were made with other pools than the first scan now chooses")

    def find(self, files: SubjectFiles) -> Finished | None:
        """Return a finished scan with the very maps that the task would make now, if any."""
        task, checked = self._task, self._protected.get(files.subject)
        is_settled = task.pools is None or task.pools.is_settled
        for place in self._places:
            is_checked = checked is not None and place == task.out
            if not (found := checked if is_checked else finished_in(place / files.subject)):
                continue
            pools = found.record.pools_after if is_settled else found.record.pools_before
            is_current = pools == task.pool_state and (is_checked or not self._change(files, found))
            if is_current and found.is_intact():
                return found
        return None

    def _change(self, files: SubjectFiles, found: Finished | None) -> str | None:
        """Say how a scan's maps came about otherwise than they would now, if they did."""
        if found is None or found.record.origin.code != self._task.code:
            return "were made by another version of cestlearn or of its libraries"
        if found.record.origin.settings != self._task.settings:
            if self._runs_users_code:
                return "may differ, since a change in your own code would go unnoticed"
            return "were made with other settings, pools or another model"
        if not self._task.has_inputs(files, found.record.origin):
            return "were made from files or a row of the table that have changed since"
        return None

    def _refusal(self, names: Sequence[str], cause: str) -> OutputError:
        return OutputError(
            f"{self._task.out} already holds files: its maps of {briefly_listed(names)} {cause}. "
            "Choose another folder, or add `overwrite=True` to replace those that are out of date."
        )
