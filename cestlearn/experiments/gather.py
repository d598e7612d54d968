"""`compare`: one table and report from many runs, which names those that have no results."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from cestlearn.core.cautions import (
    CestWarning,
    caution,
    repeat_cautions,
)
from cestlearn.core.errors import InputError
from cestlearn.evaluation.metrics import Score, whole_mask
from cestlearn.evaluation.quality import QualityRow
from cestlearn.evaluation.sensitivity import Response
from cestlearn.experiments import sweeps
from cestlearn.io.dataframes import read_table
from cestlearn.io.output_folders import (
    MANIFEST,
    METRICS,
    QUALITY,
    REPORT,
    SENSITIVITY,
    Outcome,
    is_unfinished,
    read_config,
    read_manifest,
    results_folder,
)
from cestlearn.io.text import read_text
from cestlearn.io.writers import write_csv
from cestlearn.plot.labels import marked_title
from cestlearn.report.runs import SHARED_BASELINE, ComparedRun, runs_table, write_runs_report
from cestlearn.settings.data_sources import DATA_SOURCES
from cestlearn.settings.scans import Output

_IRRELEVANT = ("out", "overwrite", "cache", "model.name")
_CHANGE_THE_TASK = ("data", "targets", "split", "seed")
_PATH = re.compile(r"[\w.]+=[^=]*[/\\][^=]*(?= [\w.]+=|$)")
"""An override whose value is a path."""
Record = TypeVar("Record")


def run(folders: Sequence[Path], output: Output) -> Outcome:
    """Compare the runs and sweeps in `folders`, and write runs.csv, metrics.csv and a report."""
    found = {path.resolve(): (path, label) for f in folders for path, label in _run_folders(f)}
    configs: dict[Path, dict[str, Any]] = {}
    scores: dict[Path, list[Score]] = {}
    responses: dict[Path, list[Response]] = {}
    qualities: dict[str, QualityRow] = {}
    problems: dict[Path, tuple[str, str]] = {}
    for path, _ in found.values():
        try:
            if problem := _problem(path):
                problems[path] = problem
            else:
                scores[path] = _read_records(path / METRICS, Score)
                if not scores[path]:
                    raise InputError(
                        "it was not scored on any held-out subject, so there is nothing to compare."
                    )
                configs[path] = dict(_flattened(read_config(path)))
                if (path / SENSITIVITY).is_file():
                    responses[path] = _read_records(path / SENSITIVITY, Response)
                if (path / QUALITY).is_file():
                    qualities |= {repr(r): r for r in _read_records(path / QUALITY, QualityRow)}
        except InputError as error:
            problems[path] = ("unusable", str(error).removeprefix(f"{path}: "))
    # The report is shared, so it names no path. The terminal does, with each cause in full.
    differences, names = _with_files_numbered(_differences(configs)), _short_names(found.values())
    runs, complaints = [], []
    for path, label in found.values():
        if path in problems:
            status, reason = problems[path]
            complaints.append(ComparedRun(str(path), label, status, reason).complaint)
            if status == "failed":
                reason = f"the cause is in {sweeps.failure_file(path).name}."
            label = " ".join(_PATH.sub("", label).split())
            runs.append(
                ComparedRun(names[path], label, status, reason.replace(f"{path}{os.sep}", ""))
            )
        else:
            run = ComparedRun(names[path], _described(differences[path]), scores=scores[path])
            runs.append(replace(run, responses=responses.get(path, ())))
    if not configs:
        raise InputError(f"there is no finished run to compare. {' '.join(complaints[:3])}")
    repeat_cautions(map(CestWarning, complaints))
    cautions = [CestWarning(run.complaint) for run in runs if not run.scores]
    if not _share_references([scores[path] for path in configs]):
        differing = {key for own in differences.values() for key in own}
        keys = sorted(key for key in differing if key.partition(".")[0] in _CHANGE_THE_TASK)
        text = (
            f"The runs differ in {', '.join(keys) or 'their subjects or files'}, so their errors "
            "are not against the same references."
        )
        caution(text)
        cautions.append(CestWarning(text))
    sources = (DATA_SOURCES.get(config.get("data.name", "")) for config in configs.values())
    simulated = any(source.simulated for source in sources if source)
    title = marked_title(f"{len(configs)} of {len(runs)} runs", simulated)
    with results_folder(output, "compare", {"folders": list(map(str, folders))}) as folder:
        statuses = ({key: getattr(run, key) for key in ComparedRun.COLUMNS} for run in runs)
        write_csv(folder / "runs.csv", statuses)
        rows = ({"run": run.run} | asdict(entry) for run in runs for entry in run.scores)
        write_csv(folder / METRICS, rows)
        write_runs_report(folder / REPORT, title, cautions, runs, list(qualities.values()))
    return Outcome(title, runs_table(runs), output.out / REPORT, [SHARED_BASELINE])


def _run_folders(folder: Path, nested: bool = False) -> Iterator[tuple[Path, str]]:
    """Yield a sweep's jobs, a run, or the runs and sweeps directly inside any other folder."""
    if (folder / sweeps.RECORD).is_file():
        jobs = sweeps.read_jobs(folder)
        earlier = (path.parent for path in sorted(folder.glob(f"[0-9]*/{MANIFEST}")))
        yield from (jobs | {path: "" for path in earlier if path not in jobs}).items()
    elif (folder / MANIFEST).is_file() or is_unfinished(folder):
        yield folder, ""
    elif not nested:
        children = sorted(folder.glob("[!.]*/"), key=lambda path: (len(path.name), path.name))
        inside = [entry for child in children for entry in _run_folders(child, nested=True)]
        yield from inside or [(folder, "")]


def _problem(folder: Path) -> tuple[str, str] | None:
    """Return why a folder has no results. A failure counts first: older ones may lie beside it."""
    if sweeps.failure_file(folder).is_file():
        failure, manifest = sweeps.failure_file(folder), folder / MANIFEST
        if not manifest.is_file() or manifest.stat().st_mtime <= failure.stat().st_mtime:
            return "failed", read_text(failure).partition("\n")[0]
    if not (folder / MANIFEST).is_file():
        if is_unfinished(folder):
            return "unfinished", "it is still running, or was stopped."
        return "missing", "there are no results."
    command = read_manifest(folder)["command"]
    if command == "analysis":
        command += "=" + read_config(folder).get("analysis", {}).get("name", "")
    if command not in ("train", "evaluate", "analysis=compare"):
        return "unusable", f"it holds the results of {command}, which scores no trained model."
    return None


def _read_records(path: Path, kind: type[Record]) -> list[Record]:
    """Read a table's rows. Columns that an earlier release did not write keep their defaults."""
    kinds: dict[str, Any] = kind.__annotations__
    rows = read_table(path).to_dict("records")
    try:
        return [kind(**{key: kinds[key](row[key]) for key in kinds & row.keys()}) for row in rows]
    except (TypeError, ValueError) as error:
        raise InputError(f"{path.name} is damaged, or was saved by another program.") from error


def _share_references(runs: Sequence[list[Score]]) -> bool:
    """Compare the references' means, which change with the data or targets but with no model."""
    first, *others = (
        {(s.subject, s.split, s.target): s.rmse / s.nrmse for s in whole_mask(run) if s.nrmse > 0}
        for run in runs
    )
    return all(
        other.keys() == first.keys()
        and all(math.isclose(other[key], first[key], rel_tol=1e-4, abs_tol=1e-9) for key in first)
        for other in others
    )


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _differences(configs: Mapping[Path, dict[str, Any]]) -> dict[Path, dict[str, Any]]:
    """Return each run's settings that another run has too, with another value.

    A model's settings count only among runs of that model, as the table names the model anyway.
    """
    values: dict[tuple[str, str], set[str]] = {}

    def group(config: dict[str, Any], key: str) -> tuple[str, str]:
        return key, config.get("model.name", "") if key.startswith("model.") else ""

    for config in configs.values():
        for key, value in config.items():
            values.setdefault(group(config, key), set()).add(repr(value))
    return {
        path: {
            key: value
            for key, value in config.items()
            if key not in _IRRELEVANT and len(values[group(config, key)]) > 1
        }
        for path, config in configs.items()
    }


def _with_files_numbered(settings: dict[Path, dict[str, Any]]) -> dict[Path, dict[str, Any]]:
    """Cut each path to its file's name, and number the files if several have that name."""
    values = (value for own in settings.values() for value in own.values())
    paths = dict.fromkeys(v for v in values if isinstance(v, str) and re.search(r"[/\\]", v))
    names = {path: PureWindowsPath(path).name for path in paths}  # It splits at either slash.
    shown = {}
    for path, name in names.items():
        alike = [other for other in names if names[other] == name]
        shown[path] = f"{name}#{alike.index(path) + 1}" if len(alike) > 1 else name
    return {
        run: {key: shown.get(v, v) if isinstance(v, str) else v for key, v in own.items()}
        for run, own in settings.items()
    }


def _short_names(runs: Iterable[tuple[Path, str]]) -> dict[Path, str]:
    """Name runs from the working folder on if all are given so, or else from where they part."""
    whole = {path: path.resolve() for path, _ in runs}
    root = Path.cwd().resolve()
    if any(path.is_absolute() or root not in full.parents for path, full in whole.items()):
        parents = [set(full.parents) for full in whole.values()]  # Two drives share none.
        root = max(set.intersection(*parents), key=lambda path: len(path.parts), default=Path())
    return {path: "/".join(full.parts[len(root.parts) :]) for path, full in whole.items()}


def _described(settings: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={'null' if value is None else value}" for key, value in settings.items()
    )
