"""Hand tasks to the Hydra launcher that the config names, such as joblib's or submitit's."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from cestlearn.cli.composition import hydra_session, quoted
from cestlearn.cli.plugins import load_plugins
from cestlearn.core import progress
from cestlearn.core.errors import CestlearnError, InputError, require_extra, suggest

Result = TypeVar("Result")
_LOGS = ".launcher"
_OWN_OUTPUT = (
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra.output_subdir=null",
    "hydra.job.chdir=false",  # Relative paths must mean in a job what they mean to the user.
)
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def has_launcher(command: str, overrides: Sequence[str]) -> bool:
    """Return whether the overrides name a launcher."""
    with hydra_session():
        config = compose(command, list(overrides), return_hydra_config=True)
    return not config.hydra.launcher._target_.endswith("BasicLauncher")


def scan_launcher(name: str, *settings: str) -> Callable[[Path, Sequence[Any]], list[Any]]:
    """Check a launcher's name and its settings KEY=VALUE, and return a function that uses it."""
    require_extra("sweeps", "`launcher`", "joblib", "submitit")
    overrides = [f"hydra/launcher={name}"]
    for setting in settings:
        plus, (key, equals, value) = re.match(r"\+*", setting), setting.lstrip("+").partition("=")
        if not (plus and equals):
            raise InputError(f"`launcher` takes a name, and then KEY=VALUE, but not '{setting}'.")
        # Hydra would take the comma of partition=short,long for a sweep.
        value = quoted(value) if re.fullmatch(r"[^\[{'\"].*[,&|].*", value) else value
        overrides.append(f"{plus[0]}hydra.launcher.{key.removeprefix('hydra.launcher.')}={value}")
    with hydra_session():
        names = GlobalHydra.instance().config_loader().get_group_options("hydra/launcher")
        if name not in names:
            raise InputError(f"there is no `launcher` '{name}'. {suggest(name, names)}")
        known = compose("train", overrides[:1], return_hydra_config=True).hydra.launcher
        for key in (re.split("[.=]", one)[2] for one in overrides[1:]):
            if key not in list(known):
                raise InputError(f"{name} has no setting '{key}'. {suggest(key, list(known)[1:])}")
        try:
            compose("train", overrides, return_hydra_config=True)
        except HydraException as error:
            cause = " ".join(str(error.__cause__ or error).split())
            raise InputError(f"`launcher` cannot take these settings: {cause}") from error

    def launch_scans(folder: Path, tasks: Sequence[Any]) -> list[Any]:
        try:
            return launch("train", overrides, folder, tasks, "Repeat the command")
        except KeyboardInterrupt:
            if "slurm" in name:
                progress.say(
                    "The jobs go on. Repeat the command when they have ended, or stop them with: "
                    "scancel --me --name cestlearn"
                )
            raise

    return launch_scans


def launch(
    command: str,
    overrides: Sequence[str],
    out: Path,
    tasks: Sequence[Callable[[], Result]],
    remedy: str | None = None,
) -> list[Result]:
    """Run the tasks as jobs, and return their results. Hydra passes each job only its number."""
    folder = (out / _LOGS).resolve()
    where = f"hydra.sweep.dir={quoted(str(folder))}"
    earlier, remedy = _slurm_jobs(folder), remedy or f"Run the command again with out={out}"

    def failure(error: Exception) -> CestlearnError:
        cause = " ".join(str(error).split())[:300]
        return CestlearnError(
            f"the launcher failed: {cause} Any logs are in {folder}. {remedy} to finish the rest."
        )

    with hydra_session():
        config = compose(command, [*overrides, *_OWN_OUTPUT, where], return_hydra_config=True)
        HydraConfig.instance().set_config(config)
        no_hooks: Any = Callback()
        context = HydraContext(GlobalHydra.instance().config_loader(), no_hooks)
        target = config.hydra.launcher._target_
        prepare: Callable[[], None] = _use_granted_cores
        if target.endswith("LocalLauncher"):
            n_gpus, visible = config.hydra.launcher.gpus_per_node, os.environ.get(_VISIBLE_GPUS)
            prepare = partial(_share_this_computer, len(tasks), visible, n_gpus)
        try:
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context,
                task_function=partial(_run_task, tasks, prepare),
                config=config,
            )
            returns = launcher.launch([[f"+task={n}"] for n in range(len(tasks))], 0)
        except Exception as error:  # A job was killed, or the cluster has refused it.
            if target.endswith("SlurmLauncher"):
                _wait_for(_slurm_jobs(folder) - earlier)
            raise failure(error) from error
    try:
        return [returned.return_value for returned in returns]
    except RuntimeError as error:
        # At a job's time limit, submitit raises its error inside the task.
        if type(error).__module__.startswith("submitit"):
            raise failure(error) from error
        raise


def _slurm_jobs(folder: Path) -> set[Path]:
    """Return the folders of the jobs that submitit has sent off."""
    return {path.parent for path in folder.glob(".submitit/*/*_submitted.pkl")}


def _wait_for(jobs: set[Path]) -> None:
    """Let the other jobs end, since Hydra's launcher returns at the first that has failed."""
    from submitit import SlurmJob

    waiting: list[SlurmJob[Any]] = [SlurmJob(job.parent / "%j", job.name) for job in jobs]
    for job in waiting:
        job.wait()


def _share_this_computer(n_jobs: int, visible_gpus: str | None, n_gpus: int | None) -> None:
    """Mend a job of submitit_local, which starts all at once, and limits no threads.

    It also hides every GPU, or with `gpus_per_node` shows the first ones, whoever they are for.
    """
    import torch

    if visible_gpus is not None:
        os.environ[_VISIBLE_GPUS] = ",".join(visible_gpus.split(",")[:n_gpus])
    elif n_gpus is None:
        os.environ.pop(_VISIBLE_GPUS, None)
    torch.set_num_threads(max(1, torch.get_num_threads() // n_jobs))


def _use_granted_cores() -> None:
    """Keep to the job's cores, also on a cluster that does not enforce them."""
    import torch

    from cestlearn.core.threads import usable_cores

    torch.set_num_threads(usable_cores())


def _run_task(
    tasks: Sequence[Callable[[], Any]], prepare: Callable[[], None], config: DictConfig
) -> Any:
    prepare()
    load_plugins()
    return tasks[config.task]()
