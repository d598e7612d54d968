"""Train a linear layer with the rowLASSO penalty through Lightning, then refit what it retains."""

from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.utils.data import DataLoader

from cestlearn.core.errors import ConvergenceError
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.goal import Candidates, Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.rowlasso import RowLassoProblem, support
from cestlearn.training.fista import GroupFISTA
from cestlearn.training.quiet import quiet_lightning

_STEPS_PER_EPOCH = 100
"""A step takes microseconds, far less than a turn of Lightning's loop or an optimality check."""


class RowLassoModule(lightning.LightningModule):
    """Full-batch training: the one batch holds the moments of all training voxels."""

    def __init__(
        self, model: LinearProjection, problem: RowLassoProblem, penalty: float, tolerance: float
    ):
        super().__init__()
        self.model, self.problem, self.penalty, self.tolerance = model, problem, penalty, tolerance
        self.automatic_optimization = False
        self.violation = torch.inf

    def train_dataloader(self) -> DataLoader[RowLassoProblem]:
        batches: Any = [self.problem]
        return DataLoader(batches, batch_size=None, generator=torch.Generator())

    def configure_optimizers(self) -> GroupFISTA:
        return GroupFISTA(self.model.parameters(), 1 / self.problem.lipschitz, self.penalty)

    def training_step(self, batch: RowLassoProblem) -> None:
        weight = self.model.layer.weight

        def set_gradient() -> Any:
            weight.grad = batch.gradient(weight.detach())

        for _ in range(_STEPS_PER_EPOCH):
            self.trainer.optimizers[0].step(set_gradient)
        self.violation = batch.violation(weight.detach(), self.penalty)
        self.trainer.should_stop = self.violation <= self.tolerance


def solve_rowlasso(
    problem: RowLassoProblem,
    penalty: float,
    tolerance: float = 1e-4,
    max_steps: int = 200_000,
    accelerator: str = "cpu",
) -> Tensor:
    """The standardised weights, in the shape of `problem.cross`."""
    model = LinearProjection(range(problem.n_groups), len(problem.cross))
    module = RowLassoModule(model, problem, penalty, tolerance)
    with quiet_lightning():
        lightning.Trainer(
            accelerator=accelerator,
            devices=1,
            precision="64-true",
            max_epochs=max(1, max_steps // _STEPS_PER_EPOCH),
            barebones=True,
            # One process, also inside a Slurm job that has several tasks.
            plugins=[LightningEnvironment()],
        ).fit(module)
    if not module.violation <= tolerance:
        raise ConvergenceError(
            f"rowLASSO is not optimal after {max_steps} steps: its conditions are off by "
            f"{module.violation:.2g}, against a tolerance of {tolerance:g}. Raise "
            "trainer.max_steps, or set model.n_inputs instead."
        )
    return model.layer.weight.detach().cpu()


def fit_rowlasso(
    moments: Moments,
    goal: Goal,
    relative_lambda: float,
    tolerance: float = 1e-4,
    max_steps: int = 200_000,
    accelerator: str = "cpu",
) -> LinearProjection:
    """Select at a share of the penalty that removes every input, and refit without a penalty."""
    candidates, groups = Candidates(moments, goal.on(moments)), []
    if problem := candidates.problem:
        penalty = relative_lambda * problem.max_penalty
        groups = support(solve_rowlasso(problem, penalty, tolerance, max_steps, accelerator))
    return fit_least_squares(moments, candidates.inputs(groups))
