"""Hydra composes the config, and pydantic validates it."""

import itertools
import math
import re
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, get_args

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic_core import to_jsonable_python

from cestlearn.cli.experiments import config_folder
from cestlearn.core.errors import InputError, about, require_extra, suggest
from cestlearn.experiments.sweeps import Job
from cestlearn.settings.data_sources import DATA_SOURCES
from cestlearn.settings.experiments import (
    Evaluate,
    Experiment,
    Splitting,
    Targets,
    Train,
    Trainer,
    new_run_folder,
)
from cestlearn.settings.fields import Settings
from cestlearn.settings.validation import unknown_key, validate

MAX_JOBS = 1000
_PATH_KEYS = ("out", "run", "cache", "module", "pools", "model.module", "targets.pools")


def hydra_session() -> initialize_config_dir:
    """Open Hydra on our YAML files, with a config for each entry of the settings' tables."""
    for group, table in Train.tables.items():
        for entry in table.values():
            _store_entry(group, entry)
    _store_plain_groups()
    return initialize_config_dir(str(config_folder()), job_name="cestlearn", version_base="1.3")


@cache
def _store_entry(group: str, entry: Any) -> None:
    ConfigStore.instance().store(entry.name, {"name": entry.name} | _defaults(entry), group)


@cache
def _store_plain_groups() -> None:
    store = ConfigStore.instance()
    for name in get_args(Splitting.model_fields["name"].annotation):
        store.store(name, _defaults(Splitting) | {"name": name}, "split")
    store.store("plain", _defaults(Targets), "targets")
    store.store("default", _defaults(Trainer), "trainer")
    store.store("train_settings", _defaults(Train, *Train.tables, "targets", "split", "trainer"))
    store.store("evaluate_settings", _defaults(Evaluate, *Evaluate.tables))


def _defaults(schema: type[Settings], *groups: str) -> dict[str, Any]:
    return {
        name: MISSING
        if field.is_required()
        else to_jsonable_python(field.get_default(call_default_factory=True))
        for name, field in schema.model_fields.items()
        if name not in groups
    }


def compose_jobs(
    command: str,
    schema: type[Experiment],
    overrides: Sequence[str],
    multirun: bool = False,
    own_configs: Path | None = None,
) -> list[Job]:
    """Compose and validate every job of a run or a sweep, before any of them runs."""
    choices = [_choices(override, multirun) for override in overrides]
    if math.prod(map(len, choices)) > MAX_JOBS:
        raise InputError(f"the sweep has more than {MAX_JOBS} jobs. Split it.")
    if swept := [c[0] for c in choices if len(c) > 1 and c[0].lstrip("+").startswith("hydra")]:
        raise InputError(
            f"one launcher runs all jobs, so give {swept[0].partition('=')[0]} one value."
        )
    search_path = []
    if own_configs is not None:
        if not own_configs.is_dir():
            raise InputError(f"--config-dir {own_configs} is not a folder. Check the path.")
        search_path = [f"hydra.searchpath=[{quoted(f'file://{own_configs.resolve()}')}]"]
    jobs, default_out = [], str(new_run_folder())
    with hydra_session():
        for number, combination in enumerate(itertools.product(*choices)):
            swept = [one for one, among in zip(combination, choices, strict=True) if len(among) > 1]
            label, own = " ".join(swept), [*search_path, *combination]
            with about(f"job {number} ({label})") if label else nullcontext():
                config = _compose(command, schema, own)
                config["out"] = config["out"] or default_out
                if multirun:
                    config["out"] = f"{config['out']}/{number}"
                jobs.append(Job(label, validate(schema, config), own))
    return jobs


def quoted(text: str) -> str:
    """Quote text so that Hydra's grammar takes it as it is."""
    return QuotedString(text, Quote.single).with_quotes()


def _choices(override: str, multirun: bool) -> list[str]:
    """Return the values that one override takes over the jobs."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise InputError(f"'{override}' is not an override. Write KEY=VALUE, without spaces.")
    of_data = (f"data.{name}" for source in DATA_SOURCES.values() for name in source.file_fields)
    if (
        key.lstrip("+") in (*_PATH_KEYS, *of_data)
        and value != "null"
        and not re.fullmatch(r"(['\"]).*\1", value)
    ):
        # Hydra's grammar rejects `=`, commas and accents, and reads 2024_01_05 as a number.
        is_list = (
            multirun
            and key != "out"
            and not Path(
                re.sub(r"(?i)(?:(?<=\.mat)|(?<=\.npz)|(?<=\.py)):[\w.]+$", "", value)
            ).exists()
        )
        return [f"{key}={quoted(path)}" for path in (value.split(",") if is_list else [value])]
    try:
        parsed = OverridesParser.create().parse_override(override)
        if not parsed.is_sweep_override():
            return [override]
        values = list(itertools.islice(parsed.sweep_string_iterator(), MAX_JOBS + 1))
    except (OverrideParseException, HydraException) as error:
        raise InputError(
            f"Hydra cannot read '{override}'. Check its brackets and quotes."
        ) from error
    if not multirun:
        raise InputError(
            f"'{override}' lists several values. Add -m to run each, write a list as [a,b], or "
            "write a decimal with a point."
        )
    return [f"{key}={value}" for value in values]


def _compose(
    command: str, schema: type[Experiment], overrides: list[str], required: bool = True
) -> dict[str, Any]:
    try:
        composed = compose(command, overrides)
        config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=required)
    except MissingMandatoryValue as error:
        value = "FILE.py:Class" if str(error.full_key).endswith("module") else "PATH"
        raise InputError(f"{error.full_key} is not set. Add {error.full_key}={value}.") from error
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        remedy = suggest(choice, error.options) if error.options else "Check --config-dir."
        if group == "hydra/launcher":
            require_extra("sweeps", f"hydra/launcher={choice}", "joblib", "submitit")
        raise InputError(f"there is no {group or 'config'} '{choice}'. {remedy}") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        if unknown := re.match(r"Could not override '([^']+)'", str(error)):
            others = [entry for entry in overrides if entry.partition("=")[0] != unknown[1]]
            if len(others) < len(overrides):
                message = unknown_key(unknown[1], schema, _compose(command, schema, others, False))
                raise InputError(message) from error
        cause = " ".join((str(error) or str(error.__cause__)).split())
        raise InputError(f"the config cannot be composed: {cause}") from error
    return dict(config)
