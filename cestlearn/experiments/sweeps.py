"""A sweep's folder: which jobs it should hold, and why one has failed."""

import json
import os
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cestlearn.core.cautions import (
    CestWarning,
    collect_cautions,
)
from cestlearn.core.errors import CestlearnError, InputError, OutputError
from cestlearn.io.output_folders import MANIFEST, Outcome, check_usable, read_config
from cestlearn.io.text import read_text
from cestlearn.settings.experiments import Experiment

FORMAT_VERSION = 1
RECORD = "sweep.json"


class Job(NamedTuple):
    """One run of a sweep."""

    label: str
    """The overrides in which it differs from the sweep's other jobs."""
    settings: Experiment
    overrides: Sequence[str] = ()


def begin(jobs: Sequence[Job]) -> list[Job]:
    """Record the sweep, and return the jobs to run: those left, if it was begun before."""
    pending = [job for job in jobs if not _is_done(job.settings)] or list(jobs)
    root = jobs[0].settings.out.parent
    for job in pending:
        if (
            not job.settings.overwrite
            and len(pending) < len(jobs)
            and (job.settings.out / MANIFEST).exists()
        ):
            raise OutputError(
                f"{job.settings.out} holds a job with other settings than {job.label}. Jobs are "
                f"numbered in order, so put a changed sweep in another folder than {root}: "
                "`cestlearn compare` takes several."
            )
        check_usable(job.settings, job.settings.command)
    root.mkdir(parents=True, exist_ok=True)
    listed = {os.path.relpath(job.settings.out, root): job.label for job in jobs}
    partial = root / f".{RECORD}"
    partial.write_text(json.dumps({"format_version": FORMAT_VERSION, "jobs": listed}, indent=1))
    partial.replace(root / RECORD)
    for job in pending:
        failure_file(job.settings.out).unlink(missing_ok=True)
    return pending


def run_job(settings: Experiment) -> tuple[Outcome, list[CestWarning]] | str:
    """Return a job's outcome and cautions, or why it failed, which must not stop the others."""
    try:
        with collect_cautions(silent=True) as cautions:  # It may run in another process.
            return settings.start(), cautions
    except Exception as error:
        if os.environ.get("CESTLEARN_DEBUG"):
            raise
        expected = isinstance(error, CestlearnError | OSError)
        reason = " ".join((str(error) if expected else repr(error)).split())
        details = "" if expected else traceback.format_exc()
        failure_file(settings.out).write_text(f"{reason}\n{details}", encoding="utf-8")
        return reason


def failure_file(folder: Path) -> Path:
    """Return the file that says why the job of this folder has failed."""
    return folder.parent / f"{folder.name}.failed.txt"


def read_jobs(root: Path) -> dict[Path, str]:
    """Read each job's folder and label from a sweep's record."""
    try:
        record = json.loads(read_text(root / RECORD))
        newer = record["format_version"] > FORMAT_VERSION
        jobs = {} if newer else {root / name: str(label) for name, label in record["jobs"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{root / RECORD}: the file is damaged. Name each run's folder."
        ) from error
    if newer:
        raise InputError(f"{root}: a newer cestlearn wrote this sweep. Upgrade cestlearn.")
    return jobs


def _is_done(settings: Experiment) -> bool:
    if settings.overwrite or not (settings.out / MANIFEST).is_file():
        return False
    if read_config(settings.out) | {"overwrite": False} != settings.model_dump(mode="json"):
        return False
    from cestlearn.experiments.datasets.base import input_files  # It imports torch.

    finished = (settings.out / MANIFEST).stat().st_mtime
    for path in input_files(settings):
        if path.is_file() and max(path.stat().st_mtime, path.stat().st_ctime) > finished:
            raise OutputError(
                f"{path} has changed since {settings.out} was finished. Choose another folder, or "
                "add `overwrite=True` to run every job again."
            )
    return True
