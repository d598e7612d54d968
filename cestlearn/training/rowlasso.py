"""Train a linear layer with the rowLASSO penalty through Lightning, then refit what it retains."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.utils.data import DataLoader

from cestlearn.core.errors import ConvergenceError, InputError
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.rowlasso import RowLassoProblem, support, support_of_size
from cestlearn.training.fista import GroupFISTA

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


class RowLassoSolver:
    """Solves one problem at any penalty, each time starting from the last solution."""

    def __init__(
        self,
        problem: RowLassoProblem,
        tolerance: float = 1e-4,
        max_steps: int = 200_000,
        accelerator: str = "cpu",
    ):
        self.problem, self.tolerance = problem, tolerance
        self.max_steps, self.accelerator = max_steps, accelerator
        n_targets, n_inputs = problem.cross.shape
        self._model = LinearProjection(range(n_inputs), n_targets)

    def __call__(self, penalty: float) -> Tensor:
        """The standardised weights (n_targets, n_inputs)."""
        module = RowLassoModule(self._model, self.problem, penalty, self.tolerance)
        with _quiet_lightning():
            lightning.Trainer(
                accelerator=self.accelerator,
                devices=1,
                precision="64-true",
                max_epochs=max(1, self.max_steps // _STEPS_PER_EPOCH),
                barebones=True,
                # One process, also inside a Slurm job that has several tasks.
                plugins=[LightningEnvironment()],
            ).fit(module)
        if not module.violation <= self.tolerance:
            raise ConvergenceError(
                f"rowLASSO is not optimal after {self.max_steps} steps: its conditions are off by "
                f"{module.violation:.2g}, against a tolerance of {self.tolerance:g}. Raise "
                "trainer.max_steps, or retain fewer inputs."
            )
        return self._model.layer.weight.detach().cpu().clone()


def fit_rowlasso(
    moments: Moments,
    selection_targets: Sequence[int],
    *,
    n_inputs: int | None = None,
    relative_lambda: float | None = None,
    tolerance: float = 1e-4,
    max_steps: int = 200_000,
    accelerator: str = "cpu",
) -> LinearProjection:
    """Select inputs for `selection_targets`, and refit all targets on them without a penalty.

    Give either `n_inputs`, or the penalty as a share of the one that removes every input.
    """
    if (n_inputs is None) == (relative_lambda is None):
        raise InputError("give either n_inputs or relative_lambda.")
    problem = RowLassoProblem(moments.gram, moments.cross[list(selection_targets)])
    if problem.max_penalty == 0:
        raise InputError(
            "the targets that drive the selection are constant, so no input is better than "
            "another. Name others in model.selection_targets, or widen the pools' bounds."
        )
    solve = RowLassoSolver(problem, tolerance, max_steps, accelerator)
    varying = moments.varies[: moments.n_inputs].nonzero()[:, 0].tolist()
    if relative_lambda is not None:
        inputs = support(solve(relative_lambda * problem.max_penalty))
    elif n_inputs is not None and n_inputs < len(varying):
        inputs = support_of_size(problem, n_inputs, solve)
    else:
        inputs = varying
    return fit_least_squares(moments, inputs)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Lightning would print its banner and its hardware tips at each of dozens of short runs."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch.
            yield
    finally:
        logger.setLevel(level)
