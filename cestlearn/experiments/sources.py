"""The user's files that an experiment reads."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from cestlearn.io.sources import sidecar_of, split_source
from cestlearn.io.subjects import FILES, read_subjects
from cestlearn.io.user_modules import module_file
from cestlearn.settings.data_sources import StudyData
from cestlearn.settings.experiments import Evaluate, Experiment, Train
from cestlearn.settings.learners import Custom


def changed_since(settings: Experiment, time_s: float) -> Path | None:
    """A file that was edited, replaced or moved later, if there is one."""
    for path in _files(settings):
        if path.is_file() and max(path.stat().st_mtime, path.stat().st_ctime) > time_s:
            return path
    return None


def _files(settings: Experiment) -> Iterator[Path]:
    """Every text that could be a path is tried as one."""
    described = [settings.data.model_dump(mode="json")]
    if isinstance(settings.data, StudyData):
        for subject in read_subjects(settings.data.table, lambda _: None):
            described += [asdict(subject), *map(asdict, subject.series)]
    series = {value for fields in described[1:] for key, value in fields.items() if key in FILES}
    texts = [value for fields in described for value in fields.values() if isinstance(value, str)]
    for text in filter(None, texts):
        path = split_source(text)[0]
        yield from path.rglob("*") if text in series and path.is_dir() else [path]
        yield from filter(None, [sidecar_of(text)])
    if isinstance(settings, Train):
        yield split_source(settings.targets.pools)[0]
        yield from (
            module_file(m.module) for m in settings.models.values() if isinstance(m, Custom)
        )
    elif isinstance(settings, Evaluate):
        yield from (settings.run, *settings.run.glob("*.safetensors"))
