"""The commands that take Hydra overrides: `train` and `evaluate`."""

import argparse
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from cestlearn.workflows.settings import Evaluate, Experiment, Train

if TYPE_CHECKING:
    from cestlearn.workflows.run_folder import Outcome

_COMMANDS: dict[str, tuple[type[Experiment], str, str]] = {
    "train": (
        Train,
        "train and cross-validate a model",
        "examples:\n"
        "  cestlearn train                      the simulated cohort\n"
        "  cestlearn train data=study data.table=subjects.csv model.n_inputs=39 out=runs/a\n"
        "  cestlearn train model=exchange model.max_seconds=240 model.same_offsets=true\n"
        "  cestlearn train -m model=linear,rowlasso\n\n"
        "groups: data=simulated|study|matrices  model=rowlasso|exchange|lasso|linear\n"
        "        targets=paper|plain  split=leave_one_out|none\n"
        "        analysis=none|path|undersampling|methods|clustering\n"
        "        experiment=quick|paper|paper_curves|paper_undersampling|paper_maps|paper_tumour\n"
        "          |paper_3t|paper_targets|small_lesion|kale_methods|kale_noise|kale_sweep",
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
            "-m", "--multirun", action="store_true", help="run each combination of KEY=A,B in turn"
        )
        parser.add_argument("--config-dir", type=Path, metavar="DIR", help="your own config groups")
        parser.add_argument(
            "--cfg", nargs="?", const="job", choices=["job"], help="print the config and stop"
        )
        parser.set_defaults(handler=_run, command=name)


def _run(options: argparse.Namespace) -> Iterator["Outcome"]:
    from cestlearn.cli.composition import compose_jobs

    schema = _COMMANDS[options.command][0]
    jobs = compose_jobs(
        options.command, schema, options.overrides, options.multirun, options.config_dir
    )
    for label, settings in jobs:
        if len(jobs) > 1:
            print(f"\n# {label}", flush=True)
        if options.cfg:
            print(yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False), end="")
        else:
            yield import_module(f"cestlearn.workflows.{options.command}").run(settings)
