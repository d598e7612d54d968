"""Sentences on how a scan was acquired, read and corrected.

They follow the steps that the pipeline has recorded, so that a setting without effect is not
reported. A step that no rule knows is quoted as it is, and never dropped.
"""

import re
from collections.abc import Mapping, Sequence

from cestlearn.core.errors import listed
from cestlearn.evaluation.quality import FrameSummary, Quality
from cestlearn.report.methods.paragraph import number

_SHIFTED = "Each spectrum was shifted along a cubic spline to correct for B0"
_RULES = {
    r"Resampled .* from its grid": "Masks and maps from other grids were resampled to the scan's.",
    r"Average of the repeats (.*), of (\d+)": r"The repeats \1 of \2 were averaged.",
    r"Repeat \d+, of (\d+)": r"Each set of maps was made from one of the \1 repeats.",
    r"Motion of .* corrected": "Motion was corrected by rigid registration.",
    r"Left out .* registered": "Frames that could not be registered were left out.",
    r"Frame .* and is left out": "Corrupted frames were found automatically, and left out.",
    r"Frame .* and is filled in": "Corrupted frames were found automatically, and filled in from "
    "their neighbours.",
    r"WASABI fit for (.*? ms)": r"A WASABI series [@wasabi] with a block pulse of \1 was fitted "
    "in each voxel for the B0 shift and the relative B1.",
    r"B0 mapped from WASABI": "Of these two maps, only that of B0 was used.",
    r"Mask made from the signal": "The mask was made automatically from the signal.",
    r"B0 correction from the water dip": f"{_SHIFTED}, which was taken from the minimum of a "
    "smoothing spline through the water dip.",
    r"B0 correction from the given map": f"{_SHIFTED}, which was taken from a separate B0 map.",
    r"B0 correction from WASSR": f"{_SHIFTED}, which was mapped by WASSR [@wassr].",
    r"PCA with (\d+ components.*)": r"The spectra were denoised by principal component analysis "
    r"[@pca], keeping \1.",
    r"Z-B1 correction to (.*)": r"The B1 levels were merged by a linear Z-B1 correction [@z_b1] "
    r"to \1.",
    r"B1 levels interpolated to (.*)": r"The B1 levels were interpolated to a nominal \1, without "
    "a correction by a B1 map.",
    r"Spline resampling in steps of (.*)": r"A spline resampled the spectra in steps of \1.",
}
_MODEL_RULES = {
    r"The model takes (.*)": r"The signal model took \1.",
    r"Saturation by (.*)": r"The saturation was modelled as \1.",
    r"Amplitudes, contrasts and the spectra shown are those at (.*)": r"Amplitudes and contrasts "
    r"are those at \1.",
    r".* all voxels share these widths in ppm: ([^;]*)": "Since the offsets miss the "
    r"wings of MT, these line widths in ppm were fixed for all voxels: \1.",
}
_SAID_ELSEWHERE = re.compile(
    r"Reoriented |No |A contrast is left out|AREX with |B0 and B1 mapped|Frame \d+ skipped"
    r"|The sequence file's B1 levels|.*[Ff]it of the pools |.* moved from .*, which it fits"
    r"|The maps lie on "
)


def acquisition(quality: Quality, normalisation: str) -> list[str]:
    """Describe a scan's offsets and saturation, and how its frames became Z-spectra."""
    header = quality.frames[0].header
    offsets = [offset for series in quality.frames for offset in _saturated(series)]
    counts = listed(list(dict.fromkeys(str(len(_saturated(one))) for one in quality.frames)))
    text = f"Z-spectra with {counts} offsets from {number(min(offsets))} to {number(max(offsets))}"
    text += f" ppm were {'simulated' if header.simulated else 'acquired'}"
    if header.frequency_mhz:
        text += f" at {header.frequency_mhz:.0f} MHz"
    levels = [number(b1) for one in quality.frames if (b1 := one.b1_ut or one.header.b1_ut)]
    known = [f"a nominal B1 of {listed(levels)} µT"] if levels else []
    known += [f"{number(header.saturation_s)} s of saturation"] if header.saturation_s else []
    text += f", with {' and '.join(known)}." if known else "."
    return [text, *dict.fromkeys(_normalisation(one, normalisation) for one in quality.frames)]


def _saturated(series: FrameSummary) -> set[float]:
    offsets = series.offsets_ppm if series.is_m0 is None else series.offsets_ppm[~series.is_m0]
    return {round(offset, 4) for offset in offsets.tolist()}


def _normalisation(series: FrameSummary, method: str) -> str:
    n_m0 = 0 if series.is_m0 is None else int(series.is_m0.sum())
    if method == "baseline":
        return "They were divided by the signal at ±100 ppm, interpolated over the frames."
    if method == "none" or not (n_m0 or series.has_m0_image):
        return "They had been normalised beforehand."
    if series.has_m0_image:
        return "They were divided by a separate M0 image."
    if n_m0 == 1:
        return "They were divided by the M0 frame."
    return f"They were divided by M0, interpolated linearly between {n_m0} M0 frames."


def processing(quality: Quality, steps: Sequence[str], corrects: bool) -> list[str]:
    """Turn a scan's `steps` into sentences. A run that `corrects` must say if it left B0."""
    sentences = list(dict.fromkeys(filter(None, map(_sentence, steps))))
    if quality.tracks and not any(step.startswith("Motion of") for step in steps):
        moved = any(track.has_moved for track in quality.tracks)
        still = "Rigid registration of the frames found no motion to correct."
        sentences.insert(0, "The subject moved, and this was not corrected." if moved else still)
    if count := sum(series.n_skipped for series in quality.frames):
        sentences.insert(0, f"Of the frames, {count} {'was' if count == 1 else 'were'} not used.")
    if corrects and not any(step.startswith("B0 correction") for step in steps):
        sentences.append("B0 was not corrected.")
    return sentences


def model_inputs(steps: Sequence[str]) -> list[str]:
    """Return the sentences for those `steps` that say what the signal model was given."""
    return list(filter(None, (_reworded(step, _MODEL_RULES) for step in steps)))


def _sentence(step: str) -> str:
    if _SAID_ELSEWHERE.match(step) or _reworded(step, _MODEL_RULES):
        return ""
    return _reworded(step, _RULES) or f"{step.removesuffix('.')}."


def _reworded(step: str, rules: Mapping[str, str]) -> str:
    matches = ((re.match(pattern, step), text) for pattern, text in rules.items())
    return next((found.expand(text) for found, text in matches if found), "")
