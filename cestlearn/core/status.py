"""Why a voxel has a value, or has none."""

from enum import IntEnum

import torch
from torch import Tensor


class Status(IntEnum):
    """The codes in `status.nii.gz`. Stored results depend on the numbers, so only add to them."""

    OK = 0
    OUTSIDE_MASK = 1
    NOT_FINITE = 2
    NO_SIGNAL = 3
    OUT_OF_RANGE = 4
    BAD_FIELD_MAP = 5
    NO_WATER_DIP = 6
    NOT_CONVERGED = 7
    POOR_FIT = 8
    RINGING_DIP = 9
    LEFT_VIEW = 10


EXPLANATIONS = {
    Status.OK: "the voxel has values",
    Status.OUTSIDE_MASK: "the voxel is outside the mask",
    Status.NOT_FINITE: "a frame holds NaN or infinity",
    Status.NO_SIGNAL: "there is no signal (M0 or a frame is zero, or the spectrum is flat)",
    Status.OUT_OF_RANGE: "Z is far outside 0 to 1",
    Status.BAD_FIELD_MAP: "a B0, B1 or T1 map, or WASSR or WASABI, gives no usable value",
    Status.NO_WATER_DIP: "there is no water dip near 0 ppm",
    Status.NOT_CONVERGED: "the fit did not converge",
    Status.POOR_FIT: "the fit explains under half of the spectrum's variance",
    Status.RINGING_DIP: "the spectrum oscillates near water, so it needs a B0 map or WASABI",
    Status.LEFT_VIEW: "motion took the voxel out of the field of view",
}


def flag(status: Tensor, where: Tensor, reason: Status) -> Tensor:
    """Give `reason` to the voxels in `where`, unless they have failed for an earlier one."""
    return status.masked_fill(where & (status == Status.OK), int(reason))


def first_failure(first: Tensor, *later: Tensor) -> Tensor:
    """Merge the statuses of successive steps, keeping each voxel's earliest failure."""
    for status in later:
        first = torch.where(first == Status.OK, status, first)
    return first


def count_statuses(status: Tensor) -> dict[Status, int]:
    """Return the number of voxels with each status that occurs."""
    codes, counts = status.unique(return_counts=True)
    return dict(zip(map(Status, codes.tolist()), counts.tolist(), strict=True))


def blank_failed(values: Tensor, status: Tensor) -> Tensor:
    """Set the rows of `values` (..., n) to NaN wherever `status` (...) is not OK."""
    blanked = values.clone()
    blanked[(status != Status.OK).expand(values.shape[:-1])] = values.new_tensor([torch.nan])
    return blanked
