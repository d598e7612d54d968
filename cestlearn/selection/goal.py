"""What a selection aims at and may choose from, and the rowLASSO problem that this leaves."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.evaluation.error_measures import standardised_error
from cestlearn.selection.least_squares import pseudo_inverse
from cestlearn.selection.moments import Moments
from cestlearn.selection.rowlasso import RowLassoProblem

_NOTHING_NEW = 1e-10
"""A share of variance that is no more than the float32 rounding of a copy."""


@dataclass(frozen=True)
class Goal:
    """The targets that a selection should predict, and the inputs that it may choose from."""

    weights: tuple[float, ...]
    """The weight of each standardised target's squared error. At 0, it has no say."""
    groups: tuple[tuple[int, ...], ...]
    """The inputs to choose from, in groups of one width that are retained or dropped whole."""
    keep: tuple[int, ...] = ()
    kept_suffice: bool = True
    """Whether the kept inputs alone make a selection. B1 maps alone do not."""

    @property
    def targets(self) -> list[int]:
        """The columns of the targets that drive the selection."""
        return [target for target, weight in enumerate(self.weights) if weight > 0]

    @property
    def sizes(self) -> range:
        """The numbers of inputs that a selection can have."""
        width, kept = len(self.groups[0]) if self.groups else 1, len(self.keep)
        smallest = kept if kept and self.kept_suffice else kept + width
        return range(smallest, kept + width * len(self.groups) + 1, width)

    def on(self, moments: Moments) -> Self:
        """Drop the targets that are constant, as their error of zero flatters every selection."""
        varies = moments.varies[moments.n_inputs :].tolist()
        weights = tuple(w * varying for w, varying in zip(self.weights, varies, strict=True))
        if not any(weights):
            raise InputError(
                "the targets that drive the selection are constant, so no input is better than "
                "another. Choose other `targets`, or in training other "
                "model.selection_targets, or widen the pools' bounds."
            )
        if not moments.varies[[*self.keep, *(i for group in self.groups for i in group)]].any():
            raise InputError(
                "no input that may be retained varies between voxels. Leave out fewer."
            )
        return replace(self, weights=weights)

    def standardised_error(self, squared_errors: Tensor, moments: Moments) -> Tensor:
        """Return the weighted RMS of errors (..., n_targets), in SDs of the `moments`' targets."""
        weights = squared_errors.new_tensor(self.weights)
        return standardised_error(squared_errors, moments.target_scale, weights)


class Candidates:
    """A goal's groups, as a problem in which the kept inputs have explained what they can."""

    def __init__(self, moments: Moments, goal: Goal):
        self.goal = goal
        keep, gram = list(goal.keep), moments.gram
        weights = gram.new_tensor(goal.weights)[goal.targets, None]
        cross = (weights / weights.sum()).sqrt() * moments.cross[goal.targets]
        inverse = pseudo_inverse(gram[keep][:, keep])
        through_kept = inverse @ gram[keep]
        variance = weights[:, 0] @ moments.target_variance[goal.targets] / weights.sum()
        variance -= (cross[:, keep] @ inverse * cross[:, keep]).sum()
        gram, cross = gram - gram[:, keep] @ through_kept, cross - cross[:, keep] @ through_kept

        members = torch.tensor(goal.groups or [[]], dtype=torch.long)
        same = moments.gram[members[:, None], members].square() > 1 - _NOTHING_NEW
        is_copy = same.all(dim=2).tril(-1).any(dim=1)
        useful = (gram.diagonal()[members] > _NOTHING_NEW).any(dim=1) & ~is_copy
        columns = members[useful].T.flatten()
        self._groups = [*members[useful].tolist(), *members[~useful].tolist()]
        self.problem = None
        """None if no group could lower the error."""
        if cross[:, columns].square().sum() > _NOTHING_NEW:
            shape = (-1, int(useful.sum()))
            self.problem = RowLassoProblem(
                gram[columns][:, columns], cross[:, columns].reshape(shape), float(variance)
            )

    def inputs(self, groups: Iterable[int]) -> list[int]:
        """List the kept inputs and those of `groups`. Useless groups follow the problem's."""
        return sorted([*self.goal.keep, *(i for group in groups for i in self._groups[group])])
