"""The fit of a signal model that is no sum of Lorentzians, stage by stage."""

from collections.abc import Callable

import torch
from torch import Tensor

from cestlearn.fitting import solver
from cestlearn.fitting.jacobians import sum_of_squares
from cestlearn.fitting.stages import Step, steps_of
from cestlearn.physics.signal_model import SignalModel

SolveStep = Callable[[Tensor, Tensor, SignalModel, Step, Tensor], solver.Solution]
"""From spectra, offsets, a model, a step and limits to the solution for the step's columns."""


@torch.no_grad()
def solve_formula(
    solve_step: SolveStep,
    z: Tensor,
    offsets_ppm: Tensor,
    model: SignalModel,
    limits: Tensor | None = None,
) -> solver.Solution:
    """Fit `model` to finite spectra `z` (n_voxels, n_offsets). `solver` describes `limits`."""
    limits = (
        z.new_tensor(model.limits).expand(len(z), -1, -1) if limits is None else limits
    ).clone()
    iterations, converged = (
        z.new_zeros(len(z), dtype=torch.int32),
        z.new_ones(len(z), dtype=torch.bool),
    )
    if len(z) == 0:
        return solver.Solution(limits[:, 0], z.new_zeros(0), iterations, converged)
    for step in steps_of(model, offsets_ppm):
        own = model.without(limits, *step.absent)
        found = solve_step(z[:, step.used], offsets_ppm[step.used], model, step, own)
        limits[:, 0, step.columns] = found.parameters.clamp(*limits[:, 1:, step.columns].unbind(1))
        iterations, converged = iterations + found.iterations, converged & found.converged
    cost = sum_of_squares(limits[:, 0], z, offsets_ppm, model)
    return solver.Solution(limits[:, 0].clone(), cost, iterations, converged & cost.isfinite())
