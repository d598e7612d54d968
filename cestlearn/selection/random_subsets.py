"""Least squares on inputs drawn at random: the yardstick for a selection."""

import torch
from torch import Tensor

from cestlearn.core.threads import one_thread
from cestlearn.selection.exchange import RIDGE
from cestlearn.selection.goal import Goal
from cestlearn.selection.moments import Moments


@one_thread()
def random_subsets(
    moments: Moments, goal: Goal, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Fit random inputs for each size: coefficients (n_sizes, n_targets, n_inputs), intercepts.

    The subsets are the beginnings of one random order, so one factorisation solves them all.
    """
    order = torch.randperm(len(goal.groups), generator=generator).tolist()
    columns = [*goal.keep, *(column for group in order for column in goal.groups[group])]
    identity = torch.eye(len(columns), dtype=moments.gram.dtype)
    factor = torch.linalg.cholesky(moments.gram[columns][:, columns] + RIDGE * identity)
    basis = torch.linalg.solve_triangular(factor, identity, upper=False)
    terms = (basis @ moments.cross[:, columns].T)[:, :, None] * basis[:, None]
    weights = terms.new_zeros(len(goal.sizes), *moments.cross.shape)
    weights[..., columns] = terms.cumsum(dim=0)[[size - 1 for size in goal.sizes]]
    coefficients = moments.target_scale[:, None] * weights / moments.scale[: moments.n_inputs]
    return coefficients, moments.target_mean - coefficients @ moments.mean[: moments.n_inputs]
