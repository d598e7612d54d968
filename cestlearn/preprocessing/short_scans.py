"""Recognise a series that holds only some frames of a model's protocol, and check it.

With few frames, the usual checks on a spectrum's shape say little. The training mean of each
retained frame takes their place.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from cestlearn.core.cautions import caution
from cestlearn.core.errors import ProtocolError
from cestlearn.core.protocol import FRAME, Input, lacking, list_offsets, match_offsets, outside
from cestlearn.core.scan import Series, ShortScanFrames
from cestlearn.core.schedule import SeriesPlan
from cestlearn.preprocessing.normalisation import M0_MIN_OFFSET_PPM, find_m0_frames

Role = float | None
"""A frame's offset, or None for M0 at whatever offset."""
_CLEAR_MISFIT = 0.02
"""The RMS misfit of the mean spectrum, relative to its height, that shows a wrong order."""


@dataclass(frozen=True, eq=False)
class ExpectedSeries:
    """What a model expects of one B1 level."""

    plan: SeriesPlan
    needed: list[int]
    """The positions in the plan of the frames that the model needs."""
    mean_z: Mapping[float, float]
    """The mean Z in training, at each offset that the model retains."""

    def roles(self, positions: Sequence[int]) -> list[Role]:
        """Return the offsets of the plan's frames at these positions, with None for M0."""
        frames = (self.plan.frames[position] for position in positions)
        return [None if frame.is_m0 else frame.offset_ppm for frame in frames]

    def offsets(self, series: Series) -> list[float]:
        """Return the series' offsets, spelt as in the plan wherever they match it."""
        known = series.offsets_ppm.new_tensor([frame.offset_ppm for frame in self.plan.frames])
        nearest, matched = match_offsets(series.offsets_ppm, known)
        return list(torch.where(matched, known[nearest], series.offsets_ppm).tolist())

    def is_exported(self, series: Series) -> bool:
        """Tell whether the series has exactly the frames that `export` lists, in that order."""
        return self.offsets(series) == [self.plan.frames[p].offset_ppm for p in self.needed]

    def is_shortened(self, series: Series) -> bool:
        """Tell whether the series is a shorter exported list, or lacks a saturated offset."""
        saturated = {frame.offset_ppm for frame in self.plan.frames if not frame.is_m0}
        cut = self.is_exported(series) and len(self.needed) < len(self.plan.frames)
        return cut or not saturated <= set(self.offsets(series))


def identify_frames(
    series: Series,
    level: ExpectedSeries,
    m0_frames: Sequence[int],
    normalised: bool,
    order_check: bool = True,
) -> ShortScanFrames:
    """Find each frame of a shortened series in the full protocol, and check the series.

    `m0_frames` are numbers in this series. `normalised` is the user's word that no M0 is needed.
    """
    offsets, everything = level.offsets(series), range(len(level.plan.frames))
    planned = {None, *level.roles(everything)}
    if level.is_exported(series) and not m0_frames:
        is_m0 = [role is None for role in level.roles(level.needed)]
    else:
        # An offset that the plan has only for M0 cannot be anything else.
        only_m0 = {frame.offset_ppm for frame in level.plan.frames} - planned
        numbers = [number for number, offset in enumerate(offsets, 1) if offset in only_m0]
        is_m0 = find_m0_frames(series.offsets_ppm, [*m0_frames, *numbers]).tolist()
    roles = [None if m0 else offset for offset, m0 in zip(offsets, is_m0, strict=True)]
    if foreign := [role for role in roles if role not in planned]:
        raise outside(torch.tensor(foreign))
    _check_complete(roles, level, needs_m0=series.m0 is None and not normalised)
    if order_check:
        _check_order(series, roles, level)
    positions = _locate(roles, level, level.needed) or _locate(roles, level, everything)
    places = torch.tensor(positions or range(len(roles)))
    return ShortScanFrames(places, torch.tensor(is_m0), max(level.mean_z.values()))


def check_numbered_m0(series: Series, level: ExpectedSeries, numbers: Sequence[int]) -> None:
    """Refuse a series in which a model's numbered M0 frame has another offset than in training."""
    for number, offset in enumerate(level.offsets(series), 1):
        moved = number in numbers and offset != level.plan.frames[number - 1].offset_ppm
        if moved and abs(offset) < M0_MIN_OFFSET_PPM:
            raise ProtocolError(
                f"in training, frame {number} was M0, but here it is at {offset:g} ppm. Name this "
                "scan's M0 frames with `m0_frames`."
            )


def _locate(roles: Sequence[Role], level: ExpectedSeries, among: Sequence[int]) -> list[int] | None:
    """Return the positions of `roles`, if they are frames of `among` in the same order."""
    remaining = zip(among, level.roles(among), strict=True)
    found = [next((p for p, planned in remaining if planned == role), -1) for role in roles]
    return None if -1 in found else found


def _check_complete(roles: Sequence[Role], level: ExpectedSeries, needs_m0: bool) -> None:
    """Refuse a series that lacks a needed frame, and caution if it lacks only a repeat of one."""
    plan, missing = level.plan, Counter(level.roles(level.needed)) - Counter(roles)
    offsets = [role for role in missing if role is not None]
    if absent := [offset for offset in offsets if offset not in roles]:
        raise lacking([Input(FRAME, offset, plan.b1_ut) for offset in absent])
    m0_ppm = [frame.offset_ppm for frame in plan.frames if frame.is_m0 and frame.normalises]
    if needs_m0 and None not in roles and (m0_ppm or plan.m0_file):
        where = f"the M0 frames at {m0_ppm[0]:g} ppm" if m0_ppm else "an M0 image"
        raise ProtocolError(
            f"the scan lacks {where}. Give M0 (see `m0` and `m0_frames`), or "
            "`normalisation='none'` for images that are Z-spectra already."
        )
    if needs_m0 and None in missing:
        offsets += m0_ppm[:1]
    if offsets:
        listed = list_offsets(torch.tensor(offsets))
        caution(f"The scan has fewer frames at {listed} than in training, so expect larger errors.")


def _check_order(series: Series, roles: Sequence[Role], level: ExpectedSeries) -> None:
    """Check the frames against the listed order, which sorting may have changed on the way."""
    listed = [role for role in roles if role is not None]
    exported = [role for role in level.roles(level.needed) if role is not None]
    if sorted(listed) != sorted(exported):
        return
    signal = series.signal[:, [role is not None for role in roles]]
    measured = (signal / signal.mean(dim=1, keepdim=True)).nanmedian(dim=0).values

    def misfit(order: Sequence[float]) -> float:
        # Only baseline frames are needed without being retained.
        expected = torch.tensor([level.mean_z.get(offset, 1.0) for offset in order])
        return float((measured - expected / expected.mean()).square().mean().sqrt())

    others = {"the exported": exported, "ascending": sorted(listed)}
    others["descending"] = sorted(listed, reverse=True)
    name = min(others, key=lambda name: misfit(others[name]))
    if misfit(listed) > max(_CLEAR_MISFIT, 2 * misfit(others[name])):
        raise ProtocolError(
            f"the frames look as if they are in {name} order, and not as the offsets list them. "
            "List the offsets in the order of the frames. If they are in that order already, use "
            "`order_check=False`."
        )
    if listed != exported:
        caution("The offsets are not in the exported order. Check that the frames are as listed.")
