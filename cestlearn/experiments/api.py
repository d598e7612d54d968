"""`train` and `evaluate` for Python: keywords in, and a `Run` out."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from cestlearn.core.cautions import CestWarning, collect_cautions
from cestlearn.core.errors import CestlearnError, InputError, suggest
from cestlearn.core.paths import Stamps, stamps_of
from cestlearn.io.dataframes import read_table
from cestlearn.io.model_files import load_model
from cestlearn.io.output_folders import MANIFEST, METRICS, Outcome
from cestlearn.io.pool_files import own_model
from cestlearn.io.sources import as_source
from cestlearn.models.base import Model
from cestlearn.pipeline.arguments import table_path, with_plain_pools
from cestlearn.settings.analyses import ModelComparison
from cestlearn.settings.data_sources import DATA_SOURCES
from cestlearn.settings.experiments import Evaluate, Experiment, Train
from cestlearn.settings.learners import LEARNERS, Custom, Learner
from cestlearn.settings.validation import dotted_keys, validate

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A finished run. Its folder `path` is the one that the command writes."""

    path: Path
    outcome: Outcome
    cautions: list[CestWarning]
    module: Any
    """The user's own class, which the model file needs."""
    _model_path: Path
    _stamps: Stamps
    pools: Any = None
    """The user's own signal model, which `evaluate` needs."""

    @property
    def model_path(self) -> Path:
        """The run folder or the file that holds the model."""
        self._check_unchanged()
        return self._model_path

    @cached_property
    def model(self) -> Model:
        """The final model, which was trained on every training subject."""
        return load_model(self.model_path, self.module)

    @cached_property
    def metrics(self) -> "pandas.DataFrame":
        """The table of `metrics.csv`: the errors by model, subject, target and region."""
        return self.table(METRICS)

    def table(self, name: str) -> "pandas.DataFrame":
        """Read one of the run's tables, such as "sensitivity" or "inputs"."""
        self._check_unchanged()
        tables, name = [path.stem for path in self.path.glob("*.csv")], name.removesuffix(".csv")
        if name not in tables:
            raise InputError(f"{self.path} has no table '{name}'. {suggest(name, sorted(tables))}")
        return read_table(self.path / f"{name}.csv")

    def _check_unchanged(self) -> None:
        if stamps_of(path for path, *_ in self._stamps) != self._stamps:
            raise InputError(
                f"the results in {self.path} or their model were replaced or moved after this run. "
                "Give each run its own `out`."
            )

    def __repr__(self) -> str:
        count = len(self.cautions)
        return (
            f"<Run in {self.path}, with {count} caution{'' if count == 1 else 's'}>\n{self.outcome}"
        )


def train(table: str | Path | None = None, model: Any = None, **options: Any) -> Run:
    """Fit a study's targets, train and cross-validate a model, and write a run folder.

    Args:
        table: A subjects table. Without one, `data` describes matrices or a simulated cohort.
        model: A learner's name such as "exchange" or "deepcest", or your own `nn.Module` class.
        options: The settings of `python train.py`. Plain keywords belong to the model, as in
            `n_inputs=18`. The groups `data`, `targets`, `split`, `trainer` and `analysis` are
            mappings, as in `targets={"method": "robust"}`. `out`, `overwrite`, `seed` and `cache`
            belong to the run.
    """
    settings = train_settings(table, model, options)
    return _start(
        settings,
        settings.out,
        getattr(settings.model, "own_class", None),
        own_model(settings.targets.pools),
    )


def evaluate(run: Run | str | Path, table: str | Path | None = None, **options: Any) -> Run:
    """Score a trained run on the subjects of `table`, or on those that `data` describes.

    `options` are the settings of `python evaluate.py`, such as `out`, `module` and `pools`.
    """
    if isinstance(run, Run):
        options, run = {"module": run.module, "pools": run.pools} | options, run.model_path
    with in_python_words():
        data = _data(table, options.get("data"))
        settings = validate(Evaluate, options | {"run": run, "data": data})
    return _start(settings, settings.run, settings.module, settings.pools)


def train_settings(table: str | Path | None, model: Any, options: Mapping[str, Any]) -> Train:
    """Validate the arguments of `train`."""
    own = {key: value for key, value in options.items() if key not in Train.model_fields}
    config = {key: value for key, value in options.items() if key not in own}
    config |= {"data": _data(table, config.get("data")), "model": _learner(model) | own}
    for group in ("targets", "trainer"):
        if isinstance(config.get(group), str):
            example = '{"method": "robust"}' if group == "targets" else '{"max_epochs": 20}'
            raise InputError(f"`{group}` takes a mapping of settings, as in {group}={example}.")
    if isinstance(config.get("targets"), Mapping):
        config["targets"] = with_plain_pools(config["targets"])
    if isinstance(analysis := config.get("analysis"), Mapping) and "models" in analysis:
        config["analysis"] = {**analysis, "models": _compared(analysis["models"])}
    with in_python_words():
        return validate(Train, config)


def _start(settings: Experiment, model_path: Path, module: Any, pools: Any) -> Run:
    with in_python_words(), collect_cautions() as cautions:
        outcome = settings.start()
    # The user may change the working folder, or overwrite the run, before they ask for a table.
    stamps = stamps_of([settings.out / MANIFEST, model_path / MANIFEST, model_path])
    return Run(
        settings.out.absolute(), outcome, cautions, module, model_path.absolute(), stamps, pools
    )


def _learner(model: Any) -> dict[str, Any]:
    """Return the `model` group for a name, a mapping, a learner, or the user's module class."""
    if isinstance(model, nn.Module):
        raise InputError(
            "`model` is an instance, but each fold needs a new one. Give its class, which is built "
            "as Class(n_inputs, n_outputs, **options)."
        )
    if issubclass(kind := model if isinstance(model, type) else type(model), Learner):
        if LEARNERS.get(getattr(kind, "name", "")) is not kind:
            raise InputError(
                f"the learner {kind.__name__} is not in cestlearn.LEARNERS. Give it a name of its "
                "own, and add it with @cestlearn.LEARNERS.add."
            )
        return {"name": kind.name, **(dict(model) if isinstance(model, Learner) else {})}
    if isinstance(model, type) or (isinstance(model, str) and ".py:" in model):
        return {"name": Custom.name, "module": model}
    return dict(model) if isinstance(model, Mapping) else {"name": model} if model else {}


def _compared(changes: Any) -> Any:
    """Apply the user's `changes` to the models of a comparison, as overrides do in a command."""
    if not isinstance(changes, Mapping):
        return changes
    models: dict[str, Any] = {k: _learner(v) for k, v in ModelComparison().models.items()}
    for label, change in changes.items():
        given, default = _learner(change), models.get(label) or {"name": label}
        amends = given.get("name", default["name"]) == default["name"]
        models[label] = None if change is None else default | given if amends else given
    return models


def _data(table: str | Path | None, data: Any) -> dict[str, Any]:
    """Return the `data` group. Without a name, it is the source that knows most of its keys."""
    given = {"name": data} if isinstance(data, str) else dict(data or {})
    given |= {} if table is None else {"table": str(table_path(table))}
    likeliest = max(DATA_SOURCES.values(), key=lambda one: len(one.model_fields.keys() & given))
    source = DATA_SOURCES.choose(given.setdefault("name", likeliest.name))
    return given | {key: as_source(given[key], key) for key in source.file_fields if key in given}


@contextmanager
def in_python_words() -> Iterator[None]:
    """Spell the dotted keys in an error as the keywords and mappings that `train` takes."""
    known = {key for key, _ in dotted_keys(Train)}

    def spell(found: re.Match[str]) -> str:
        group, key = found[1], found[2]
        if f"{group}.{key}" not in known and not found.string[found.end() :].startswith("'"):
            return found[0]
        return key if group == "model" else f'{group}["{key}"]'

    try:
        yield
    except CestlearnError as error:
        groups = "|".join(Train.model_fields)
        error.args = (re.sub(rf"(?<![\w/\\.])({groups})\.(\w+)", spell, str(error)),)
        raise
