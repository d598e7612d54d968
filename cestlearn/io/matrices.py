"""Inputs and targets that were made elsewhere: matrices, or images with the columns last."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.checks import MAX_COLUMNS
from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid
from cestlearn.core.tensors import as_float_tensor
from cestlearn.io.arrays import read_array
from cestlearn.io.sources import Source

MAX_TARGETS = 100
MAX_SUBJECTS = 1000


@dataclass(frozen=True, eq=False)
class VoxelMatrices:
    """The inputs `x` (n_voxels, n_inputs) and targets `y` (n_voxels, n_targets) of a mask."""

    grid: Grid
    """The rows of a matrix lie along the grid's first axis."""
    x: Tensor
    y: Tensor
    n_without_targets: int = 0
    """Voxels that have inputs, but are not in the mask."""


def read_pairs(x_source: Source, y_source: Source, n_targets: int | None = None) -> VoxelMatrices:
    """Read inputs and targets, in the voxels where both hold numbers and neither only zeros.

    With `n_targets`, later columns of the targets are dropped.
    """
    inputs, y = read_array(x_source), read_array(y_source).values
    x = inputs.values
    shape = x.shape[:-1]
    own, given = ([n for n in lengths if n > 1] for lengths in (shape, y.shape))
    if not 2 <= x.ndim <= 4 or given[: len(own)] != own or len(given) > len(own) + 1:
        raise InputError(
            f"{x_source} has shape {x.shape} and {y_source} {y.shape}. Give both with the voxels "
            "first and the columns last."
        )
    shape = (*shape, 1, 1)[:3]
    x, y = x.reshape(*shape, -1), y.reshape(*shape, -1)[..., :n_targets]
    for source, values, limit in ((x_source, x, MAX_COLUMNS), (y_source, y, MAX_TARGETS)):
        if values.shape[3] > limit:
            raise InputError(
                f"{source}: {values.shape[3]:,} columns are past the limit of {limit:,}. Put the "
                "voxels in the rows."
            )
    has_inputs = np.isfinite(x).all(axis=3) & x.any(axis=3)
    mask = has_inputs & np.isfinite(y).all(axis=3)
    if y.shape[3] > 1:  # One target alone may well be zero.
        mask &= y.any(axis=3)
    if not mask.any():
        raise InputError(
            f"{x_source} with {y_source}: no voxel has values for all inputs and targets. Look "
            "for a column that is NaN throughout."
        )
    grid = Grid(torch.from_numpy(np.ascontiguousarray(mask)), inputs.placement)
    n_without_targets = int((has_inputs & ~mask).sum())
    return VoxelMatrices(
        grid, as_float_tensor(x[mask]), as_float_tensor(y[mask]), n_without_targets
    )


def split_by_subject(pairs: VoxelMatrices, source: Source) -> dict[int, VoxelMatrices]:
    """Split the voxels by subject. `source` has a subject's number for each row."""
    numbers, mask = read_array(source).values.squeeze(), pairs.grid.mask
    if numbers.shape != mask.squeeze().shape:
        raise InputError(
            f"{source}: its shape {numbers.shape} does not give one subject number for each of "
            f"the {tuple(mask.squeeze().shape)} voxels."
        )
    by_row = torch.from_numpy(numbers.reshape(mask.shape)[mask.numpy()].astype(np.float64))
    present = by_row.unique()
    if len(present) > MAX_SUBJECTS or not (present.frac() == 0).all():
        raise InputError(f"{source}: give whole numbers, for up to {MAX_SUBJECTS:,} subjects.")
    subjects = {}
    for number in present.tolist():
        rows = by_row == number
        grid = Grid(pairs.grid.to_volume(rows, fill=False), pairs.grid.placement)
        subjects[int(number)] = VoxelMatrices(grid, pairs.x[rows], pairs.y[rows])
    return subjects
