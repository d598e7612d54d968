"""Frames that do not fit between their neighbours, as after a jerk, a spike or a wrong offset."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cestlearn.core.protocol import match_offsets
from cestlearn.core.scan import Series, Spectra
from cestlearn.core.status import Status
from cestlearn.core.tensors import some_rows
from cestlearn.preprocessing.normalisation import kept_frames, m0_frames_of

_MIN_OFFSETS = 12
_DIP_PPM = 1.25
_MIN_EXCESS, _EXCESS_PER_USUAL = 0.025, 4.0
_SHARE_OF_VOXELS = 0.25
_M0_TOLERANCE = 0.1
_MAX_VOXELS = 4000
_MAX_SUSPECTS = 8


def suspect_frames(series: Series, spectra: Spectra, m0_frames: Sequence[int]) -> list[int]:
    """Return the numbers, counted from 1, of the frames of a series that look corrupted."""
    usable = some_rows((spectra.status == Status.OK).nonzero()[:, 0], _MAX_VOXELS)
    if not len(usable):
        return []
    kept, is_m0 = kept_frames(series), m0_frames_of(series, m0_frames)
    suspect = torch.zeros_like(kept)
    if len(odd := _odd_offsets(spectra.z[usable], spectra.offsets_ppm)):
        suspect = match_offsets(series.offsets_ppm, odd)[1] & kept & ~is_m0
    if (is_m0 & kept).sum() > 1:
        m0 = series.signal[usable][:, is_m0 & kept]
        typical = m0.quantile(0.5, dim=1, keepdim=True, interpolation="higher")
        suspect[is_m0 & kept] = ((m0 / typical).nanmedian(dim=0).values - 1).abs() > _M0_TOLERANCE
    return list((suspect.nonzero()[:, 0] + 1).tolist())


def _odd_offsets(z: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Find the offsets that stand out, worst first, as that one makes its neighbours look odd."""
    remaining = torch.ones_like(offsets_ppm, dtype=torch.bool)
    for _ in range(_MAX_SUSPECTS if len(offsets_ppm) >= _MIN_OFFSETS else 0):
        excess = _excess(z[:, remaining], offsets_ppm[remaining])
        scores = excess.abs().quantile(1 - _SHARE_OF_VOXELS, dim=0)
        if scores.max() <= max(_MIN_EXCESS, _EXCESS_PER_USUAL * float(scores.quantile(0.75))):
            break
        remaining[remaining.nonzero()[scores.argmax(), 0]] = False
    return offsets_ppm[~remaining]


def _excess(z: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Measure how far each sample lies outside the range of its neighbours. Z ends below 1."""
    ends = torch.ones_like(z[:, :1])
    before, after = torch.hstack([ends, z[:, :-1]]), torch.hstack([z[:, 1:], ends])
    excess = z - z.clamp(before.minimum(after), before.maximum(after))
    return torch.where(offsets_ppm.abs() < _DIP_PPM, excess.clamp_min(0), excess)
