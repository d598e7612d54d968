"""What a reader must see of a scan before trusting its maps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from cestlearn.core.header import Header
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.scan import Grid, ParameterMaps, Track
from cestlearn.core.status import Status
from cestlearn.core.tensors import quantiles_of
from cestlearn.physics.signal_model import SignalModel

DIP_SHIFT = "b0_from_dip"
"""The water dip's B0 shift in the slice that reports show, if the scan has a B0 map too."""
_ON_BOUND = 1e-4
"""The distance within which a value is on its bound, as a share of the parameter's range."""


@dataclass(frozen=True, eq=False)
class FrameSummary:
    """One series' frames, in the order of acquisition."""

    b1_ut: float | None
    offsets_ppm: Tensor
    signal: Tensor
    """Each frame's mean over the mask, as a share of the largest."""
    suspects: Sequence[int]
    """The numbers of the frames that look corrupted, counted from 1."""
    header: Header = field(default_factory=Header)
    is_m0: Tensor | None = None
    """Which frames (n_frames,) are M0."""
    has_m0_image: bool = False
    n_skipped: int = 0

    @property
    def described_suspects(self) -> list[str]:
        """The suspect frames with their offsets, as in "7 (3.5 ppm)"."""
        return [f"{n} ({float(self.offsets_ppm[n - 1]):.3g} ppm)" for n in self.suspects]


@dataclass(frozen=True)
class QualityRow:
    """One row of `quality.csv`. Values are medians over the mask, and NaN if they are unknown."""

    subject: str
    n_voxels: int
    without_values: float
    noise: float
    residual: float
    b0_shift: float
    b0_spread: float
    """The width in ppm of the B0 shifts, from their 5th to their 95th percentile."""
    relative_b1: float
    at_bound: float
    """The share of all free parameters' values that lie on a bound."""
    motion_voxels: float
    n_suspect_frames: int


@dataclass(frozen=True, eq=False)
class Quality:
    """The maps and frames from which a reader judges one scan."""

    subject: str
    grid: Grid
    backdrop: Tensor
    maps: Mapping[str, Tensor]
    """The maps (n_voxels,) b0_shift, b0_from_dip, b1_map, noise and residual, if known."""
    status: Tensor
    at_bound: Mapping[str, tuple[float, float]]
    """For each free parameter, the shares of voxels on its lower and its upper bound."""
    frames: Sequence[FrameSummary]
    tracks: Sequence[Track]

    @cached_property
    def row(self) -> QualityRow:
        """The scan's row of `quality.csv`."""

        def percentile(name: str, share: float = 0.5) -> float:
            return quantiles_of(self.maps[name], [share])[0] if name in self.maps else math.nan

        return QualityRow(
            self.subject,
            self.grid.n_voxels,
            float((self.status != Status.OK).float().mean()),
            noise=percentile("noise"),
            residual=percentile("residual"),
            b0_shift=percentile(B0_SHIFT),
            b0_spread=percentile(B0_SHIFT, 0.95) - percentile(B0_SHIFT, 0.05),
            relative_b1=percentile("b1_map"),
            at_bound=float(torch.tensor([sum(pair) for pair in self.at_bound.values()]).mean()),
            motion_voxels=max((float(t.distances.max()) for t in self.tracks), default=math.nan),
            n_suspect_frames=sum(len(series.suspects) for series in self.frames),
        )


def shares_at_bounds(maps: ParameterMaps, table: SignalModel) -> dict[str, tuple[float, float]]:
    """Return the shares of fitted voxels on each free parameter's lower and upper bound."""
    shares, usable = {}, maps.usable.numpy()
    for name in table.free_names:
        values, limits = maps[name].numpy()[usable], table.parameters[name]
        margin = _ON_BOUND * min(limits.upper - limits.lower, max(1, abs(limits.start)))
        low, high = values <= limits.lower + margin, values >= limits.upper - margin
        shares[name] = (float(low.mean()), float(high.mean()))
    return shares
