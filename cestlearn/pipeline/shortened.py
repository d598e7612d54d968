"""Read a scan for a model, which may hold only the frames that the model needs."""

from dataclasses import replace

from torch import Tensor

from cestlearn.core.errors import about
from cestlearn.core.protocol import lacking
from cestlearn.core.schedule import SeriesPlan
from cestlearn.io.scans import SubjectFiles
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.pipeline.scans import LoadedScan, load_time_point
from cestlearn.preprocessing.masking import mask_from_signal
from cestlearn.preprocessing.short_scans import ExpectedSeries, check_numbered_m0, identify_frames
from cestlearn.settings.scans import Reading

_FRAMES_FOR_A_MASK = 3


def load_for_model(
    files: SubjectFiles, reading: Reading, card: ModelCard, loaded: LoadedScan | None = None
) -> LoadedScan:
    """Read a scan as a model needs it. One that is `loaded` already serves, if it is the same."""
    levels, plans = card.protocol.levels, _plans(card)

    def is_short(offsets_ppm: Tensor) -> bool:
        return bool(plans) and len(offsets_ppm) < min(map(len, levels.values()))

    def make_mask(images: Tensor, offsets_ppm: Tensor) -> Tensor:
        if is_short(offsets_ppm):
            # A short list is neither smooth nor mostly bright, so its outermost frames decide.
            outer = offsets_ppm.abs().argsort(descending=True)[:_FRAMES_FOR_A_MASK]
            images, offsets_ppm = images[..., outer], offsets_ppm[outer]
        return mask_from_signal(images, offsets_ppm)

    same = loaded and loaded.request.reading == reading
    if loaded and same and (files.mask or not is_short(loaded.series[0].offsets_ppm)):
        return loaded
    if loaded:
        loaded.request.check_unchanged()
    known = [offset for level in levels.values() for offset in level.values()]
    known += [frame.offset_ppm for plan in plans for frame in plan.frames]
    return load_time_point(files, reading, make_mask=make_mask, known_ppm=known)


def mark_short_series(
    scan: LoadedScan, reading: Reading, model: Model, card: ModelCard
) -> LoadedScan:
    """Return the scan with each shortened series placed in the model's full protocol."""
    if not (plans := _plans(card)):
        return scan
    own_m0 = () if reading.m0_frames == card.m0_frames else reading.m0_frames
    marked = []
    for series in scan.series:
        with about(series.source):
            b1_ut = card.protocol.matching_level(series.b1_ut, len(scan.series))
            level = _level(model, card, plans[list(card.protocol.levels).index(b1_ut)])
            if not level.is_shortened(series):
                check_numbered_m0(series, level, () if own_m0 else card.m0_frames)
                marked.append(series)
            elif level.needed:  # What is left of an unused level may be M0 alone.
                frames = identify_frames(
                    series, level, own_m0, reading.normalisation == "none", reading.order_check
                )
                marked.append(replace(series, short_scan=frames))
    if not marked:
        raise lacking(card.protocol.at(model.inputs))
    return replace(scan, series=tuple(marked))


def _plans(card: ModelCard) -> tuple[SeriesPlan, ...]:
    return card.recorded_schedule.series if card.recorded_schedule else ()


def _level(model: Model, card: ModelCard, plan: SeriesPlan) -> ExpectedSeries:
    offsets = card.protocol.levels[plan.b1_ut]
    means = zip(model.inputs, model.input_mean.tolist(), strict=True)
    mean_z = {offsets[column]: mean for column, mean in means if column in offsets}
    return ExpectedSeries(plan, plan.needed(card.protocol.at(model.inputs)), mean_z)
