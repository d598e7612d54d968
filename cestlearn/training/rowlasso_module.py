"""Train a linear layer by rowLASSO's proximal steps, under any Lightning Trainer."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.goal import Candidates, Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.rowlasso import support
from cestlearn.settings.training import TOLERANCE
from cestlearn.training.fista import GroupFISTA
from cestlearn.training.module import VoxelModule

STEPS_PER_EPOCH = 100
"""A proximal step takes far less time than a turn of Lightning's loop or an optimality check."""


class RowLassoModule(VoxelModule):
    """Selects inputs by rowLASSO. Its `model` is the least-squares refit on those that it retains.

    It learns from the data module's `moments`, in float64. An epoch is one step of the Trainer,
    and holds 100 proximal steps on all voxels; measured spectra need about 20 epochs. Each logs
    `training_loss`, `active_inputs` and the `violation` of the optimality conditions. A fit that
    ends with a violation above `tolerance` gives a `CestWarning`.

    Args:
        relative_lambda: The penalty, as a share of the one that removes every input.
        target_weights: How much each standardised target drives the selection. By default all do
            alike. The model predicts every target in any case.
        tolerance: The largest violation that counts as optimal, as a share of the penalty.
        goal: Weights together with kept and grouped inputs, in place of `target_weights`.
    """

    needs_only_moments = True

    def __init__(
        self,
        relative_lambda: float,
        *,
        target_weights: Sequence[float] | None = None,
        tolerance: float = TOLERANCE,
        goal: Goal | None = None,
    ):
        super().__init__()
        if not relative_lambda > 0:
            raise InputError(f"`relative_lambda` must be above 0, not {relative_lambda}.")
        # NumPy's numbers would keep a checkpoint from loading with `weights_only`.
        relative_lambda, tolerance = float(relative_lambda), float(tolerance)
        target_weights = None if target_weights is None else tuple(map(float, target_weights))
        self.save_hyperparameters(ignore="goal")
        self.relative_lambda, self.tolerance = relative_lambda, tolerance
        self.target_weights, self.goal = target_weights, goal
        self.automatic_optimization = False
        self._fitting = False

    @cached_property
    @torch.inference_mode(False)
    def model(self) -> LinearProjection:  # type: ignore[override]
        """The refit on the inputs that are retained so far. It is on the CPU."""
        model = fit_least_squares(self.moments, self.candidates.inputs(support(self.weight)))
        model.card = self.card
        return model.eval()

    @property
    def weight(self) -> Tensor:
        """The penalised, standardised weights, with one column for each group of candidates."""
        return self.projection.layer.weight.detach()

    @property
    def violation(self) -> float:
        """The worst breach of the optimality conditions, as a share of the penalty."""
        return self.problem.violation(self.weight.cpu(), self.penalty)

    @property
    def loss(self) -> float:
        """The value of rowLASSO's objective."""
        return self.problem.loss(self.weight.cpu(), self.penalty)

    @property
    def n_active_inputs(self) -> int:
        """The number of candidate inputs whose weights are not zero."""
        return self.problem.width * len(support(self.weight))

    def setup(self, stage: str) -> None:
        """Pose the problem for the data module's moments, with weights of zero."""
        if self.trainer.strategy.root_device.type == "mps":
            raise InputError(
                "rowLASSO needs float64, which Apple's GPU lacks. Give the Trainer "
                "accelerator='cpu'."
            )
        self._fitting = stage == "fit"
        if self._fitting or not hasattr(self, "moments"):
            moments = self._training_moments("Give it a data module, and not a DataLoader.")
            self._read_card()
            self._pose(moments, (self.goal or self._plain_goal(moments)).on(moments))

    def configure_optimizers(self) -> GroupFISTA:
        """Return FISTA, with the largest step that is safe."""
        return GroupFISTA(self.parameters(), 1 / self.problem.lipschitz, self.penalty)

    def training_step(self, batch: object) -> None:
        """Take an epoch's proximal steps."""
        parameter, weight = self.projection.layer.weight, self.weight
        problem = move_data_to_device(self.problem, self.device)

        def set_gradient() -> Any:
            parameter.grad = problem.gradient(weight)

        for _ in range(STEPS_PER_EPOCH - 1):
            self.trainer.optimizers[0].step(set_gradient)
        self.optimizers().step(set_gradient)  # type: ignore[union-attr]  # The Trainer counts this.
        vars(self).pop("model", None)
        values = {
            "training_loss": self.loss,
            "active_inputs": float(self.n_active_inputs),
            "violation": self.violation,
        }
        self.log_dict(
            values, prog_bar=True, on_step=False, on_epoch=True, sync_dist=True, batch_size=1
        )

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the refit's standardised RMS error, over the targets that drive the selection."""
        squares = (self.model(x.cpu()) - y.cpu()).square().mean(dim=0)
        return self.candidates.goal.standardised_error(squares, self.moments)

    def on_fit_end(self) -> None:
        """Warn if the steps have not reached the optimum."""
        self._fitting = False
        if not self.violation <= self.tolerance:
            caution(
                "rowLASSO is not optimal yet, so it may retain other inputs than it should: its "
                f"optimality conditions are missed by {self.violation:.2g}, against a tolerance "
                f"of {self.tolerance:g}. Train for more epochs."
            )

    def get_extra_state(self) -> dict[str, Any]:
        """Return the moments and the goal as plain data, so that a checkpoint holds the refit."""
        return {"moments": asdict(self.moments), "goal": asdict(self.candidates.goal)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Pose a checkpoint's problem. A fit that resumes keeps that of its data module."""
        vars(self).pop("model", None)
        if not self._fitting:
            moments = Moments(**move_data_to_device(state["moments"], "cpu"))
            self._pose(moments, Goal(**state["goal"]))

    def _plain_goal(self, moments: Moments) -> Goal:
        n_targets = len(moments.target_mean)
        weights = (1.0,) * n_targets if self.target_weights is None else self.target_weights
        if len(weights) != n_targets or min(weights) < 0 or not 0 < sum(weights) < math.inf:
            raise InputError(
                f"`target_weights` needs {n_targets} numbers: none below 0, and one above."
            )
        return Goal(weights, tuple((column,) for column in range(moments.n_inputs)))

    def _pose(self, moments: Moments, goal: Goal) -> None:
        candidates = Candidates(moments, goal)
        if candidates.problem is None:
            raise InputError("no input is correlated with the targets, so none can be selected.")
        self.moments, self.candidates, self.problem = moments, candidates, candidates.problem
        self.penalty = self.relative_lambda * self.problem.max_penalty
        self.projection = LinearProjection(range(self.problem.n_groups), len(self.problem.cross))
        vars(self).pop("model", None)
