"""Select inputs by rowLASSO's proximal steps, for a penalty or for a number of inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from cestlearn.core.cautions import collect_cautions
from cestlearn.core.errors import ConvergenceError
from cestlearn.core.threads import one_thread
from cestlearn.models.linear import LinearProjection
from cestlearn.selection import continuation
from cestlearn.selection.goal import Candidates, Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.settings.training import MAX_STEPS, TOLERANCE
from cestlearn.training.data import VoxelDataModule
from cestlearn.training.rowlasso_module import STEPS_PER_EPOCH, RowLassoModule
from cestlearn.training.trainers import new_logger, quiet_trainer

PATIENCE = 10_000
"""Measured spectra take about 2,000 steps. Noise-free ones are so collinear that they stall."""


@dataclass(frozen=True, eq=False)
class Steps:
    """How the proximal steps run, and where they leave their record."""

    tolerance: float = TOLERANCE
    """Of the optimality conditions, as a share of the penalty."""
    max_steps: int = MAX_STEPS
    accelerator: str = "cpu"
    logger: str = "none"
    folder: Path = Path()
    """Where the logger writes."""
    history: list[dict[str, float]] = field(default_factory=list)
    """The steps append a row here after every `STEPS_PER_EPOCH` steps."""


def fit_rowlasso(
    moments: Moments, goal: Goal, relative_lambda: float, steps: Steps
) -> LinearProjection:
    """Select at a share of the penalty that removes every input, and refit without a penalty."""
    if Candidates(moments, goal.on(moments)).problem is None:  # There is nothing to choose.
        return fit_least_squares(moments, sorted(goal.keep))
    return _solve(RowLassoModule(relative_lambda, goal=goal), moments, steps).model


def fit_rowlasso_of_size(path: SelectionPath, size: int, steps: Steps) -> LinearProjection | None:
    """Select `size` inputs by proximal steps, and refit them without a penalty.

    The path supplies the penalty that leaves so many inputs, and checks the result. Returns None
    if the steps stall, which is when they need more than `PATIENCE`.
    """
    problem, n_groups = Candidates(path.moments, path.goal).problem, path.n_groups(size)
    if problem is None or not 0 < n_groups < problem.n_groups:  # There is nothing to choose.
        return path[size]
    module = RowLassoModule(path.certificate(size).relative_lambda, goal=path.goal)

    def inputs() -> list[int]:
        groups = module.problem.strongest(module.weight.cpu(), module.penalty, n_groups)
        return module.candidates.inputs(groups)

    limited = replace(steps, max_steps=min(steps.max_steps, PATIENCE))
    try:
        _solve(module, path.moments, limited, lambda: inputs() == path[size].inputs)
    except ConvergenceError:
        if steps.max_steps <= PATIENCE:
            raise
        return None
    return fit_least_squares(path.moments, inputs())


@one_thread()
def _solve(
    module: RowLassoModule,
    moments: Moments,
    steps: Steps,
    confirms: Callable[[], bool] = lambda: True,
) -> RowLassoModule:
    """Train the module until it is optimal within the tolerance, and `confirms` accepts it."""
    logger, data = new_logger(steps.logger, steps.folder), VoxelDataModule()
    data.moments = moments

    def record_and_stop(trainer: Trainer, _: Any) -> None:
        step, violation = trainer.global_step * STEPS_PER_EPOCH, module.violation
        row = {"loss": module.loss, "active_inputs": module.n_active_inputs, "violation": violation}
        steps.history.append({"step": step, **row})
        if logger:
            logger.log_metrics(row, step)
        # Steps that are as exact as the path need not agree with it on a tie.
        is_exact = violation <= continuation.TOLERANCE
        trainer.should_stop = violation <= steps.tolerance and (is_exact or confirms())

    with (
        collect_cautions(silent=True),  # The error below says it.
        quiet_trainer(
            accelerator=steps.accelerator,
            devices=1,
            max_epochs=max(1, steps.max_steps // STEPS_PER_EPOCH),
            limit_val_batches=0,
            enable_checkpointing=False,
            callbacks=[LambdaCallback(on_train_epoch_end=record_and_stop)],
        ) as trainer,
    ):
        trainer.fit(module, data)
    if logger:
        logger.finalize("success")
    if not trainer.should_stop:
        raise ConvergenceError(
            f"rowLASSO is not optimal after {steps.max_steps} steps: its optimality conditions "
            f"are missed by {module.violation:.2g}, against a tolerance of {steps.tolerance:g}. "
            "Raise trainer.max_steps, or use model=exchange, which takes no steps."
        )
    return module
