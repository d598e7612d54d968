"""Train a linear layer by rowLASSO's proximal steps in Lightning, then refit what it retains."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.utils.data import DataLoader

from cestlearn.core.errors import ConvergenceError
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.continuation import TOLERANCE
from cestlearn.selection.goal import Candidates, Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.selection.rowlasso import RowLassoProblem, support
from cestlearn.selection.threads import one_thread
from cestlearn.training.fista import GroupFISTA
from cestlearn.training.quiet import quiet_lightning
from cestlearn.training.runner import new_logger

_STEPS_PER_EPOCH = 100
"""A step takes microseconds, far less than a turn of Lightning's loop or an optimality check."""
PATIENCE = 10_000
"""Measured spectra take about 2,000 steps. Noise-free ones are so collinear that they stall."""


@dataclass(frozen=True, eq=False)
class Steps:
    """How the proximal steps run, and where they leave their record."""

    tolerance: float = 1e-4
    """Of the optimality conditions, as a share of the penalty."""
    max_steps: int = 200_000
    accelerator: str = "cpu"
    logger: str = "none"
    folder: Path = Path()
    """Where the logger writes."""
    history: list[dict[str, float]] = field(default_factory=list)
    """The steps append a row here after every `_STEPS_PER_EPOCH` steps."""


class RowLassoModule(lightning.LightningModule):
    """Full-batch training from weights of zero: the one batch holds the training moments.

    It stops once the weights are optimal within the tolerance, and `confirms` accepts them.
    """

    def __init__(
        self,
        problem: RowLassoProblem,
        penalty: float,
        steps: Steps,
        confirms: Callable[[Tensor], bool],
    ):
        super().__init__()
        self.model = LinearProjection(range(problem.n_groups), len(problem.cross))
        self.problem, self.penalty, self.steps, self.confirms = problem, penalty, steps, confirms
        self.automatic_optimization = False
        self.violation, self.converged = torch.inf, False

    def train_dataloader(self) -> DataLoader[RowLassoProblem]:
        batches: Any = [self.problem]
        return DataLoader(batches, batch_size=None, generator=torch.Generator())

    def configure_optimizers(self) -> GroupFISTA:
        return GroupFISTA(self.model.parameters(), 1 / self.problem.lipschitz, self.penalty)

    def training_step(self, batch: RowLassoProblem) -> None:
        parameter, optimiser = self.model.layer.weight, self.trainer.optimizers[0]
        weight = parameter.detach()

        def set_gradient() -> Any:
            parameter.grad = batch.gradient(weight)

        for _ in range(_STEPS_PER_EPOCH):
            optimiser.step(set_gradient)
        self.violation = batch.violation(weight, self.penalty)
        # Steps that are as exact as the path need not agree with it on a tie.
        self.converged = self.trainer.should_stop = self.violation <= self.steps.tolerance and (
            self.violation <= TOLERANCE or self.confirms(weight.cpu())
        )
        step = (self.current_epoch + 1) * _STEPS_PER_EPOCH
        row = {
            "loss": batch.loss(weight, self.penalty),
            "active_inputs": batch.width * len(support(weight)),
            "violation": self.violation,
        }
        self.steps.history.append({"step": step, **row})
        if self.logger:
            self.logger.log_metrics(row, step)


@one_thread()
def solve_rowlasso(
    problem: RowLassoProblem,
    penalty: float,
    steps: Steps,
    confirms: Callable[[Tensor], bool] = lambda _: True,
) -> Tensor:
    """Return the standardised weights, in the shape of `problem.cross`."""
    module = RowLassoModule(problem, penalty, steps, confirms)
    with quiet_lightning():
        lightning.Trainer(
            accelerator=steps.accelerator,
            devices=1,
            precision="64-true",
            max_epochs=max(1, steps.max_steps // _STEPS_PER_EPOCH),
            logger=new_logger(steps.logger, steps.folder),
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            # One process, also inside a Slurm job that has several tasks.
            plugins=[LightningEnvironment()],
        ).fit(module)
    if not module.converged:
        raise ConvergenceError(
            f"rowLASSO is not optimal after {steps.max_steps} steps: its conditions are off by "
            f"{module.violation:.2g}, against a tolerance of {steps.tolerance:g}. Raise "
            "trainer.max_steps, or use model=exchange, which takes no steps."
        )
    return module.model.layer.weight.detach().cpu()


def fit_rowlasso(
    moments: Moments, goal: Goal, relative_lambda: float, steps: Steps
) -> LinearProjection:
    """Select at a share of the penalty that removes every input, and refit without a penalty."""
    candidates, groups = Candidates(moments, goal.on(moments)), []
    if problem := candidates.problem:
        groups = support(solve_rowlasso(problem, relative_lambda * problem.max_penalty, steps))
    return fit_least_squares(moments, candidates.inputs(groups))


def fit_rowlasso_of_size(path: SelectionPath, size: int, steps: Steps) -> LinearProjection | None:
    """Select `size` inputs by proximal steps, and refit them without a penalty.

    The path supplies the penalty that leaves so many inputs, and checks the result. Returns None
    if the steps stall, which is when they need more than `PATIENCE`.
    """
    candidates, n_groups = Candidates(path.moments, path.goal), path.n_groups(size)
    problem = candidates.problem
    if problem is None or not 0 < n_groups < problem.n_groups:  # There is nothing to choose.
        return path[size]
    penalty = path.certificate(size).relative_lambda * problem.max_penalty

    def inputs(weight: Tensor) -> list[int]:
        return candidates.inputs(problem.strongest(weight, penalty, n_groups))

    limited = replace(steps, max_steps=min(steps.max_steps, PATIENCE))
    try:
        weight = solve_rowlasso(problem, penalty, limited, lambda w: inputs(w) == path[size].inputs)
    except ConvergenceError:
        if steps.max_steps <= PATIENCE:
            raise
        return None
    return fit_least_squares(path.moments, inputs(weight))
