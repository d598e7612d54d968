"""Read a scan for a model, which may hold only the frames that the model needs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cestlearn.core.checks import Z_RANGE
from cestlearn.core.errors import ProtocolError, about
from cestlearn.core.protocol import FRAME, OFFSET_TOLERANCE_PPM, Input, lacking, list_offsets
from cestlearn.core.scan import Excerpt, Scan, Series
from cestlearn.core.schedule import SeriesPlan
from cestlearn.io.scans import SubjectFiles, read_scan
from cestlearn.models.card import ModelCard
from cestlearn.preprocessing.masking import mask_from_signal
from cestlearn.preprocessing.normalisation import M0_MIN_OFFSET_PPM
from cestlearn.workflows.settings import Reading

_FRAMES_FOR_A_MASK = 3


def load_for_model(
    files: SubjectFiles, reading: Reading, card: ModelCard, columns: Sequence[int]
) -> tuple[Scan, list[str]]:
    """The scan with its shortened series marked as such, and cautions about missing frames."""
    levels, plans = card.protocol.levels, card.schedule.series if card.schedule else ()

    def make_mask(images: Tensor, offsets_ppm: Tensor) -> Tensor:
        if plans and len(offsets_ppm) < min(map(len, levels.values())):
            # A short list is neither smooth nor mostly bright, so its outermost frames decide.
            outer = offsets_ppm.abs().argsort(descending=True)[:_FRAMES_FOR_A_MASK]
            images, offsets_ppm = images[..., outer], offsets_ppm[outer]
        return mask_from_signal(images, offsets_ppm)

    known = [offset for level in levels.values() for offset in level.values()]
    known += [frame.offset_ppm for plan in plans for frame in plan.frames]
    scan = read_scan(files, make_mask, reading.offset_unit, reading.frequency_mhz, known)
    if not plans:
        return scan, []
    inputs = [card.protocol.inputs[column] for column in columns]
    marked, cautions = [], []
    for series in scan.series:
        with about(series.source):
            level = card.protocol.matching_level(series.b1_ut, len(scan.series))
            plan = plans[list(levels).index(level)]
            if excerpt := _excerpt(series, plan, inputs):
                cautions += _missing_frames(series, excerpt, plan, inputs, reading)
            elif reading.m0_frames == card.m0_frames:
                _check_numbered_m0(series, plan, card.m0_frames)
        if not excerpt or plan.needed(inputs):  # What is left of an unused level may be M0 alone.
            marked.append(replace(series, excerpt=excerpt))
    if not marked:
        raise lacking(inputs)
    return replace(scan, series=tuple(marked)), cautions


def _excerpt(series: Series, plan: SeriesPlan, inputs: Sequence[Input]) -> Excerpt | None:
    """None for a series with every offset, or in another order than the plan."""
    offsets, everything = series.offsets_ppm.tolist(), range(len(plan.frames))
    if len(offsets) >= len(everything):
        return None
    # The exported list comes first, because it tells an M0 frame from a saturated one at 0 ppm.
    positions = plan.locate(offsets, plan.needed(inputs))
    if positions != plan.needed(inputs):
        positions = positions or plan.locate(offsets, everything)
        found = {plan.frames[position].offset_ppm for position in positions or ()}
        if not positions or all(f.is_m0 or f.offset_ppm in found for f in plan.frames):
            return None
    return Excerpt(torch.tensor(positions), torch.tensor([plan.frames[p].is_m0 for p in positions]))


def _missing_frames(
    series: Series, excerpt: Excerpt, plan: SeriesPlan, inputs: Sequence[Input], reading: Reading
) -> list[str]:
    """A frame can be spared only if another at its offset is there, or if Z needs no M0."""
    present = [plan.frames[position] for position in excerpt.positions.tolist()]
    missing = [plan.frames[p] for p in plan.needed(inputs) if p not in excerpt.positions]
    normalised = reading.normalisation == "none" or series.signal.nanmedian() <= Z_RANGE[1]
    if series.m0 is not None or normalised:
        missing = [frame for frame in missing if not frame.is_m0]
    if absent := [frame for frame in missing if frame not in present]:
        what = "frames" if any(frame.normalises for frame in absent) else "inputs"
        raise lacking([Input(FRAME, frame.offset_ppm, plan.b1_ut) for frame in absent], what)
    if not missing:
        return []
    listed = list_offsets(torch.tensor([frame.offset_ppm for frame in missing]))
    return [f"The scan has fewer frames at {listed} than in training, so expect larger errors."]


def _check_numbered_m0(series: Series, plan: SeriesPlan, numbers: Sequence[int]) -> None:
    """The model's M0 frames go by number, which means another frame in another list."""
    for number in numbers:
        if number <= len(series.offsets_ppm):
            offset = float(series.offsets_ppm[number - 1])
            moved = abs(offset - plan.frames[number - 1].offset_ppm) > OFFSET_TOLERANCE_PPM
            if moved and abs(offset) < M0_MIN_OFFSET_PPM:
                raise ProtocolError(
                    f"in training, frame {number} was M0, but here it is at {offset:g} ppm. Name "
                    "this scan's M0 frames with --m0-frames."
                )
