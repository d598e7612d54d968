"""How voxels are held out."""

from enum import StrEnum

import torch
from torch import Tensor
from torch.nn.functional import max_pool3d

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid


class Split(StrEnum):
    """How a scored subject relates to the model's training data: the `split` column."""

    LEFT_OUT = "leave_one_subject_out"
    BLOCKED = "blocked_hold_out"
    TEST = "test"
    TRAINED_ON = "trained_on"


SPLIT_NAMES = {
    Split.LEFT_OUT: "left out in turn",
    Split.BLOCKED: "blocked hold-out",
    Split.TEST: "test set",
    Split.TRAINED_ON: "trained on",
}
"""What tables and figures call each split."""


def spatial_folds(grid: Grid, n_folds: int) -> list[tuple[Tensor, Tensor]]:
    """Return the masks (n_voxels,) of one subject that each fold trains on and holds out.

    The mask is cut across its longest axis into 2 * n_folds slabs of about equal volume, and each
    fold holds out two distant ones. Voxels that touch them stay out of that fold's training set,
    because neighbours share signal.
    """
    coordinates = grid.mask.nonzero()
    position = coordinates[:, (coordinates.amax(dim=0) - coordinates.amin(dim=0)).argmax()]
    n_before = torch.searchsorted(position.sort().values, position.contiguous())
    fold_of_voxel = n_before * 2 * n_folds // len(position) % n_folds
    folds = []
    for fold in range(n_folds):
        held_out = fold_of_voxel == fold
        volume = grid.to_volume(held_out.float(), fill=0)
        padded = torch.nn.functional.pad(volume, (1,) * 6)
        training = max_pool3d(padded[None], kernel_size=3, stride=1)[0][grid.mask] == 0
        if not (held_out.any() and training.any()):
            raise InputError(
                f"a mask of {grid.n_voxels} voxels is too small to cut into {n_folds} folds. Add "
                "subjects, or train without a hold-out: split=none."
            )
        folds.append((training, held_out))
    return folds
