"""Hand tasks to the Hydra launcher that the config names, such as joblib's or submitit's."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from cestlearn.cli.composition import hydra_session, quoted
from cestlearn.cli.plugins import load_plugins
from cestlearn.core.errors import CestlearnError

Result = TypeVar("Result")
_LOGS = ".launcher"
_OWN_OUTPUT = ("hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null")


def has_launcher(command: str, overrides: Sequence[str]) -> bool:
    """Return whether the overrides name a launcher."""
    with hydra_session():
        config = compose(command, list(overrides), return_hydra_config=True)
    return not config.hydra.launcher._target_.endswith("BasicLauncher")


def launch(
    command: str, overrides: Sequence[str], out: Path, tasks: Sequence[Callable[[], Result]]
) -> list[Result]:
    """Run the tasks as jobs, and return their results. Hydra passes each job only its number."""
    folder = (out / _LOGS).resolve()
    where = f"hydra.sweep.dir={quoted(str(folder))}"
    with hydra_session():
        config = compose(command, [*overrides, *_OWN_OUTPUT, where], return_hydra_config=True)
        HydraConfig.instance().set_config(config)
        no_hooks: Any = Callback()
        context = HydraContext(GlobalHydra.instance().config_loader(), no_hooks)
        # This launcher starts every job at once on this computer, and limits no threads.
        n_at_once = len(tasks) if config.hydra.launcher._target_.endswith("LocalLauncher") else 1
        try:
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context,
                task_function=partial(_run_task, tasks, n_at_once),
                config=config,
            )
            returns = launcher.launch([[f"+task={n}"] for n in range(len(tasks))], 0)
        except Exception as error:  # A job was killed, or the cluster has refused it.
            cause = " ".join(str(error).split())[:300]
            raise CestlearnError(
                f"the launcher failed: {cause} Any logs are in {folder}. Run the command again "
                f"with out={out} to finish the rest."
            ) from error
    return [returned.return_value for returned in returns]


def _run_task(tasks: Sequence[Callable[[], Any]], n_at_once: int, config: DictConfig) -> Any:
    import torch

    load_plugins()
    torch.set_num_threads(max(1, torch.get_num_threads() // n_at_once))
    return tasks[config.task]()
