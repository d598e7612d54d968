"""The commands for runs: `train` and `evaluate`, which take Hydra overrides, and `compare`."""

import argparse
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from cestlearn.cli.options import add_options, respell
from cestlearn.core.cautions import repeat_cautions
from cestlearn.core.errors import CestlearnError
from cestlearn.core.paths import user_path
from cestlearn.experiments import sweeps
from cestlearn.experiments.sweeps import Job
from cestlearn.io.output_folders import UNFINISHED, Outcome, check_usable
from cestlearn.io.subjects import COLUMNS
from cestlearn.settings.experiments import Evaluate, Experiment, RunOutput, Train
from cestlearn.settings.scans import FitSettings, Reading
from cestlearn.settings.validation import take_settings

_TRAIN_HELP = """examples:
  cestlearn train                      the simulated cohort
  cestlearn train data=study data.table=subjects.csv model.n_inputs=39 out=runs/a
  cestlearn train model=exchange model.max_seconds=240 model.same_offsets=true
  cestlearn train experiment=compare   is a network worth it?
  cestlearn train -m model=linear,rowlasso,deepcest hydra/launcher=joblib

groups (--cfg prints the settings of each choice):
  targets=plain|paper  split=leave_one_out|none
"""
_EVALUATE_HELP = """example:
  cestlearn evaluate run=runs/a data=study data.table=patients.csv out=runs/a-patients"""


def config_folder() -> Path:
    """Return the YAML files' folder: inside an installed package, and beside it in a clone."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def add_commands(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    """Add the commands. `add_command` takes a name, a summary and the function that runs it."""
    experiments = sorted(path.stem for path in config_folder().glob("experiment/*.yaml"))
    groups = {**Train.tables, "experiment": experiments}
    choices = "\n".join(f"  {group}={'|'.join(names)}" for group, names in groups.items())
    for name, schema, summary, examples in (
        ("train", Train, "train and cross-validate a model", _TRAIN_HELP + choices),
        ("evaluate", Evaluate, "score a trained run on new subjects", _EVALUATE_HELP),
    ):
        parser = add_command(
            name,
            summary,
            partial(_run, name, schema),
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
        parser.add_argument(
            "-m", "--multirun", action="store_true", help="run each combination of KEY=A,B"
        )
        parser.add_argument("--config-dir", type=Path, metavar="DIR", help="your own config groups")
        parser.add_argument(
            "--cfg", nargs="?", const="job", choices=["job"], help="print the config and stop"
        )
        parser.set_defaults(spell=_with_overrides)

    parser = add_command("compare", "set runs, sweeps or folders of fit side by side", _compare)
    parser.add_argument(
        "folders", nargs="+", type=user_path, metavar="DIR", help="runs, sweeps or fits"
    )
    add_options(parser, "out overwrite")


def _with_overrides(text: str) -> str:
    """Spell the Python keywords in a message as Hydra overrides."""
    targets = {*FitSettings.model_fields, "target_b1_ut"} - {*Evaluate.model_fields}

    def spell(name: str, value: object) -> str:
        if name in COLUMNS and name not in Reading.model_fields:
            return f"the table's column {name}"
        group = "data." if name in Reading.model_fields else "targets." if name in targets else ""
        key = group + name.removeprefix("target_")
        return key if value is None else f"{key}={str(value).lower().replace(' ', '')}"

    text = respell(text, [*COLUMNS, *targets, *Reading.model_fields, *Evaluate.model_fields], spell)
    # A message that offers an argument or its column would now name the column twice.
    return re.sub(r"(the table's column (\w+)) (\()?or the table's \2 column(?(3)\))", r"\1", text)


def _run(
    command: str,
    schema: type[Experiment],
    overrides: list[str],
    multirun: bool,
    config_dir: Path | None,
    cfg: str | None,
) -> Iterator[Outcome]:
    from cestlearn.cli.composition import compose_jobs

    jobs = compose_jobs(command, schema, overrides, multirun, config_dir)
    if cfg:
        for job in jobs:
            if len(jobs) > 1:
                _announce(job)
            print(yaml.safe_dump(job.settings.model_dump(mode="json"), sort_keys=False), end="")
        return
    first = jobs[0].settings
    try:
        if multirun:
            yield from _sweep(command, jobs)
        else:
            _launch_folds(jobs[0])
            yield first.start()
    except KeyboardInterrupt:
        out = first.out.parent if multirun else first.out
        if multirun or (out / UNFINISHED).is_dir():
            print(f"To resume, repeat the command with out={out}", file=sys.stderr)
        raise


def _announce(job: Job) -> None:
    print(f"\n# {job.settings.out.name}: {job.label}", flush=True)


def _sweep(command: str, jobs: list[Job]) -> Iterator[Outcome]:
    from cestlearn.cli.launching import has_launcher, launch

    pending, root, overrides = sweeps.begin(jobs), jobs[0].settings.out.parent, jobs[0].overrides
    if len(pending) < len(jobs):
        print(f"{len(jobs) - len(pending)} of {len(jobs)} jobs have finished before, and are kept.")
    tasks = [partial(sweeps.run_job, job.settings) for job in pending]
    launched = launch(command, overrides, root, tasks) if has_launcher(command, overrides) else []
    failures = []
    for number, job in enumerate(pending):
        _announce(job)
        result = launched[number] if launched else tasks[number]()
        if isinstance(result, str):
            print(f"failed: {_with_overrides(result)}", file=sys.stderr)
            failures.append(f"{job.settings.out}: {result}")
        else:
            repeat_cautions(result[1])
            yield result[0]
    if len(failures) < len(jobs):
        print(f"\nTo gather the runs: {shlex.join(['cestlearn', 'compare', str(root)])}")
    if failures:
        raise CestlearnError(f"{len(failures)} of {len(jobs)} jobs failed. {failures[0]}")


def _launch_folds(job: Job) -> None:
    """Train each fold's networks as a job. A linear model takes less time than a job to start."""
    settings = job.settings
    if not (isinstance(settings, Train) and settings.networks):
        return
    from cestlearn.cli.launching import has_launcher, launch

    if has_launcher("train", job.overrides):
        check_usable(settings, settings.command)
        from cestlearn.experiments.train import count_folds, train_ahead

        tasks = [partial(train_ahead, settings, number) for number in range(count_folds(settings))]
        print(f"Launching {len(tasks)} folds", file=sys.stderr)
        launch("train", job.overrides, settings.out, tasks)


def _compare(folders: list[Path], **keywords: Any) -> Iterator[Outcome]:
    output = take_settings(RunOutput, keywords)
    from cestlearn.analyses.fits import run as fits
    from cestlearn.experiments import gather

    yield (fits if any(map(fits.holds_maps, folders)) else gather).run(folders, output)
