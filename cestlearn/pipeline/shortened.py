"""Read a scan for a model, which may hold only the frames that the model needs."""

from dataclasses import replace

from torch import Tensor

from cestlearn.core.errors import about
from cestlearn.core.protocol import lacking
from cestlearn.core.scan import Scan
from cestlearn.core.schedule import SeriesPlan
from cestlearn.io.scans import SubjectFiles
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.pipeline.loading import load_scan
from cestlearn.preprocessing.masking import mask_from_signal
from cestlearn.preprocessing.short_scans import ExpectedSeries, check_numbered_m0, identify_frames
from cestlearn.settings.scans import Reading

_FRAMES_FOR_A_MASK = 3


def load_for_model(
    files: SubjectFiles, reading: Reading, model: Model, card: ModelCard
) -> tuple[Scan, list[str]]:
    """Load a scan, and return it with its shortened series marked, and cautions about them."""
    levels = card.protocol.levels
    plans = card.recorded_schedule.series if card.recorded_schedule else ()

    def make_mask(images: Tensor, offsets_ppm: Tensor) -> Tensor:
        if plans and len(offsets_ppm) < min(map(len, levels.values())):
            # A short list is neither smooth nor mostly bright, so its outermost frames decide.
            outer = offsets_ppm.abs().argsort(descending=True)[:_FRAMES_FOR_A_MASK]
            images, offsets_ppm = images[..., outer], offsets_ppm[outer]
        return mask_from_signal(images, offsets_ppm)

    known = [offset for level in levels.values() for offset in level.values()]
    known += [frame.offset_ppm for plan in plans for frame in plan.frames]
    scan = load_scan(files, reading, make_mask, known)
    if not plans:
        return scan, []
    own_m0 = () if reading.m0_frames == card.m0_frames else reading.m0_frames
    marked, cautions = [], []
    for series in scan.series:
        with about(series.source):
            b1_ut = card.protocol.matching_level(series.b1_ut, len(scan.series))
            level = _level(model, card, plans[list(levels).index(b1_ut)])
            if not level.is_shortened(series):
                check_numbered_m0(series, level, () if own_m0 else card.m0_frames)
                marked.append(series)
            elif level.needed:  # What is left of an unused level may be M0 alone.
                short_scan, doubts = identify_frames(
                    series, level, own_m0, reading.normalisation == "none"
                )
                marked.append(replace(series, short_scan=short_scan))
                cautions += doubts
    if not marked:
        raise lacking(card.protocol.at(model.inputs))
    return replace(scan, series=tuple(marked)), list(dict.fromkeys(cautions))


def _level(model: Model, card: ModelCard, plan: SeriesPlan) -> ExpectedSeries:
    offsets = card.protocol.levels[plan.b1_ut]
    means = zip(model.inputs, model.input_mean.tolist(), strict=True)
    mean_z = {offsets[column]: mean for column, mean in means if column in offsets}
    return ExpectedSeries(plan, plan.needed(card.protocol.at(model.inputs)), mean_z)
