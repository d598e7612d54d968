"""The commands that take Hydra overrides: `train` and `evaluate`. And `compare`."""

import argparse
import shlex
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import yaml

from cestlearn.cli.validation import validate
from cestlearn.core.errors import CestlearnError
from cestlearn.core.paths import user_path
from cestlearn.experiments import sweeps
from cestlearn.experiments.sweeps import Job
from cestlearn.io.output_folders import UNFINISHED, Outcome, check_usable, new_run_folder
from cestlearn.settings.experiments import Evaluate, Experiment, Train
from cestlearn.settings.scans import Output

_COMMANDS: dict[str, tuple[type[Experiment], str, str]] = {
    "train": (
        Train,
        "train and cross-validate a model",
        "examples:\n"
        "  cestlearn train                      the simulated cohort\n"
        "  cestlearn train data=study data.table=subjects.csv model.n_inputs=39 out=runs/a\n"
        "  cestlearn train model=exchange model.max_seconds=240 model.same_offsets=true\n"
        "  cestlearn train experiment=compare   is a network worth it?\n"
        "  cestlearn train -m model=linear,rowlasso,deepcest hydra/launcher=joblib\n\n"
        "groups: data=simulated|study|matrices  targets=plain|paper  split=leave_one_out|none\n"
        "        model=rowlasso|exchange|lasso|linear|deepcest|residual|mlp|reconstruction|custom\n"
        "        analysis=none|compare|path|undersampling|methods|clustering\n"
        "        experiment=quick|compare|paper|paper_curves|paper_undersampling|paper_maps\n"
        "          |paper_tumour|paper_3t|paper_targets|small_lesion|kale_methods|kale_noise\n"
        "          |kale_sweep",
    ),
    "evaluate": (
        Evaluate,
        "score a trained run on new subjects",
        "example:\n"
        "  cestlearn evaluate run=runs/a data=study data.table=patients.csv out=runs/a-patients",
    ),
}


def add_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    for name, (_, summary, examples) in _COMMANDS.items():
        parser = add_parser(
            name,
            help=summary,
            description=summary,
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
        parser.set_defaults(handler=_run, command=name)

    summary = "gather runs and sweeps into one table and report"
    parser = add_parser("compare", help=summary, description=summary)
    parser.add_argument("folders", nargs="+", type=user_path, metavar="DIR", help="runs or sweeps")
    parser.add_argument("--out", metavar="DIR", help="default: a new folder under runs/")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    parser.set_defaults(handler=_compare)


def _run(options: argparse.Namespace) -> Iterator[Outcome]:
    from cestlearn.cli.composition import compose_jobs

    command = options.command
    jobs = compose_jobs(
        command, _COMMANDS[command][0], options.overrides, options.multirun, options.config_dir
    )
    if options.cfg:
        for job in jobs:
            if len(jobs) > 1:
                _announce(job)
            print(yaml.safe_dump(job.settings.model_dump(mode="json"), sort_keys=False), end="")
        return
    first = jobs[0].settings
    try:
        if options.multirun:
            yield from _sweep(command, jobs)
        else:
            _launch_folds(jobs[0])
            yield sweeps.run(command, first)
    except KeyboardInterrupt:
        out = first.out.parent if options.multirun else first.out
        if options.multirun or (out / UNFINISHED).is_dir():
            print(f"To resume, repeat the command with out={out}", file=sys.stderr)
        raise


def _announce(job: Job) -> None:
    print(f"\n# {job.settings.out.name}: {job.label}", flush=True)


def _sweep(command: str, jobs: list[Job]) -> Iterator[Outcome]:
    from cestlearn.cli.launching import has_launcher, launch

    pending, root, overrides = sweeps.begin(jobs), jobs[0].settings.out.parent, jobs[0].overrides
    if len(pending) < len(jobs):
        print(f"{len(jobs) - len(pending)} of {len(jobs)} jobs have finished before, and are kept.")
    tasks = [partial(sweeps.run_job, command, job.settings) for job in pending]
    launched = launch(command, overrides, root, tasks) if has_launcher(command, overrides) else []
    failures = []
    for number, job in enumerate(pending):
        _announce(job)
        result = launched[number] if launched else tasks[number]()
        if isinstance(result, str):
            print(f"failed: {result}", file=sys.stderr)
            failures.append(f"{job.settings.out}: {result}")
        else:
            yield result
    if len(failures) < len(jobs):
        print(f"\nTo gather the runs: {shlex.join(['cestlearn', 'compare', str(root)])}")
    if failures:
        raise CestlearnError(f"{len(failures)} of {len(jobs)} jobs failed. {failures[0]}")


def _launch_folds(job: Job) -> None:
    """Linear models' folds take less time than a job takes to start."""
    settings = job.settings
    if not (isinstance(settings, Train) and settings.trains_networks):
        return
    from cestlearn.cli.launching import has_launcher, launch

    if has_launcher("train", job.overrides):
        check_usable(settings, settings.command)
        from cestlearn.experiments.train import count_folds, train_ahead

        tasks = [partial(train_ahead, settings, number) for number in range(count_folds(settings))]
        print(f"Launching {len(tasks)} folds", file=sys.stderr)
        launch("train", job.overrides, settings.out, tasks)


def _compare(options: argparse.Namespace) -> Iterator[Outcome]:
    output = validate(
        Output, {"out": options.out or new_run_folder(), "overwrite": options.overwrite}
    )
    from cestlearn.experiments import gather

    yield gather.run(options.folders, output)
