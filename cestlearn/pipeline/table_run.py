"""Go through a table's scans: keep those that are finished, and spread the others.

`pools="auto"` learns from the first scans, so these are taken one by one and in order, until the
choice has settled. All other scans then depend on nothing but their own files.
"""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from cestlearn.core import progress
from cestlearn.core.cautions import CestWarning, repeat_cautions
from cestlearn.core.errors import InputError, OutputError
from cestlearn.core.second_process import cpu_seconds
from cestlearn.io.scans import SubjectFiles
from cestlearn.pipeline.cohort import CohortLevels
from cestlearn.pipeline.earlier_scans import EarlierScans
from cestlearn.pipeline.finished_scans import WORK, Finished, finished_in, sole_run, tidy
from cestlearn.pipeline.map_folders import WrittenScan
from cestlearn.pipeline.scan_task import Attempt, ScanTask
from cestlearn.pipeline.workers import Cost, Spreading, count_workers, in_processes

_MOST_JOBS = 256
"""Slurm refuses an array of more than 1,000 jobs, and many clusters far fewer."""


class TableRun:
    """One command's way through the scans `time_points`. `faults` names those known to fail."""

    def __init__(
        self,
        task: ScanTask,
        time_points: Sequence[SubjectFiles],
        faults: dict[str, str],
        levels: CohortLevels | None,
        spreading: Spreading,
        earlier: EarlierScans,
    ):
        self._task, self._levels, self._spreading = task, levels, spreading
        self._earlier, self._names = earlier, [files.subject for files in time_points]
        self._waiting = {one.subject: one for one in time_points if one.subject not in faults}
        self._failures = [CestWarning(f"It failed: {why}", name) for name, why in faults.items()]
        self._cost: Cost | None = None
        self._jobs_may_run = False

    @contextmanager
    def started(self) -> Iterator[Callable[[Path], Generator[WrittenScan]]]:
        """Yield a function that puts the scans in a folder. The block must save that folder."""
        out, is_complete = self._task.out, False
        created = not out.exists()

        def clear() -> None:
            if not self._jobs_may_run:
                tidy(out, everything=is_complete)

        def scans(root: Path) -> Generator[WrittenScan]:
            stack.enter_context(sole_run(out))
            stack.callback(clear)
            yield from self._scans(root)

        try:
            with ExitStack() as stack:
                yield scans
                is_complete = True
        finally:
            if created:
                with suppress(OSError):
                    out.rmdir()

    def _scans(self, root: Path) -> Iterator[WrittenScan]:
        """Yield every scan that can be used, and only then refuse the others."""
        repeat_cautions(self._failures)
        total, self._root = len(self._waiting), root
        if total > 1:
            progress.say(f"Making maps: {total} scans")
        with progress.bar("Making maps", total, "scan") as bar:
            try:
                for written in self._all():
                    bar.update(total - len(self._waiting) - bar.n)
                    yield written
            except (Exception, KeyboardInterrupt) as stop:
                if not isinstance(stop, OutputError):
                    yield from self._finished(self._waiting, is_new=True)
                raise
        if self._failures:
            first = min(self._failures, key=lambda one: self._names.index(str(one.subject)))
            raise InputError(f"{len(self._failures)} of {len(self._names)} scans failed. {first}")

    def _all(self) -> Iterator[WrittenScan]:
        pools = self._task.pools
        while self._waiting and pools and not pools.is_settled:
            name = next(iter(self._waiting))
            written = list(self._finished([name]))
            if name in self._waiting:
                written = list(self._launched([name]) if self._spreading.launch else self._next())
            later = self._waiting if pools.is_settled else ()
            self._earlier.check_pools([name, *later], pools.state)
            yield from written
        # These come first, so that a stop leaves none of them out.
        yield from self._finished(self._waiting)
        if self._waiting and self._spreading.launch:
            yield from self._launched(list(self._waiting))
        may_spread = True
        while self._waiting:
            count = count_workers(self._spreading, len(self._waiting), self._cost)
            if count == 1 or not may_spread:
                yield from self._next()
                continue
            try:
                yield from self._in_processes(count)
            except BrokenExecutor:
                progress.say(
                    "  A process was killed, perhaps for lack of memory. The remaining scans run "
                    "in a single process."
                )
                may_spread = False
                yield from self._finished(self._waiting, is_new=True)

    def _finished(
        self, names: Sequence[str] | dict[str, SubjectFiles], is_new: bool = False
    ) -> Iterator[WrittenScan]:
        """Take those of the waiting scans `names` that need no more work."""
        for name in list(names):
            if found := self._earlier.find(self._waiting[name]):
                record = found.record
                cautions = [CestWarning(text, name) for text in record.cautions]
                attempt = Attempt(None, record.levels_ut, record.pools_after, cautions)
                yield from self._take(name, attempt, found, "" if is_new else ", finished before")

    def _next(self) -> Iterator[WrittenScan]:
        """Work on the first waiting scan in this process."""
        name, files = next(iter(self._waiting.items()))
        wall_s, cpu_s = time.perf_counter(), cpu_seconds()
        attempt = self._task.attempt(files, self._levels.check if self._levels else len)
        if not attempt.error:
            self._cost = Cost(time.perf_counter() - wall_s, cpu_seconds() - cpu_s)
        yield from self._take(name, attempt)

    def _in_processes(self, count: int) -> Iterator[WrittenScan]:
        scans = list(self._waiting.values())
        progress.say(f"  {count} processes share {len(scans)} scans")
        with in_processes(self._task.attempt_quietly, scans, count, self._spreading) as attempts:
            for files, attempt in zip(scans, attempts, strict=True):
                yield from self._take(files.subject, attempt)

    def _launched(self, names: list[str]) -> Iterator[WrittenScan]:
        assert self._spreading.launch
        count = min(len(names), self._spreading.jobs or _MOST_JOBS)
        shares = [[self._waiting[name] for name in names[first::count]] for first in range(count)]
        tasks = [partial(self._task.attempt_as_job, share) for share in shares]
        progress.say(f"  Launching {count} job{'' if count == 1 else 's'}")
        self._jobs_may_run = True
        results = self._spreading.launch(self._task.out / WORK, tasks)
        self._jobs_may_run = False
        for number, name in enumerate(names):
            yield from self._take(name, results[number % count][number // count])

    def _take(
        self, name: str, attempt: Attempt, found: Finished | None = None, note: str = ""
    ) -> Iterator[WrittenScan]:
        """Add a scan to the results, or its failure to the cautions."""
        if attempt.said:
            progress.say(attempt.said)
        error, own = attempt.error, self._task.out / WORK / name
        try:
            if self._levels and attempt.levels_ut:
                self._levels.check(attempt.levels_ut)
            if self._task.pools and attempt.pools:
                self._task.pools.restore(attempt.pools)
        except InputError as other_levels:
            error, attempt.cautions = other_levels, []
        repeat_cautions(attempt.cautions)
        if error:
            if len(self._names) == 1:
                raise error
            del self._waiting[name]
            self._failures.append(CestWarning(f"It failed: {error}", name))
            repeat_cautions(self._failures[-1:])
            progress.say(f"  {name}: failed")
            return
        if not (found := found or finished_in(own)):
            raise InputError(
                f"the maps of {name} have not arrived in {own}. On a cluster, `out` must be on a "
                "file system that all computers share."
            )
        found.copy_to(self._root / name, self._task.is_table)
        del self._waiting[name]
        progress.say(f"  {name}: {found.record.written.summary}{note}")
        yield found.record.written
