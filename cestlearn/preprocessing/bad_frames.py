"""Saturated frames that no Z-spectrum can explain, as after a failed pulse, a spike or a jerk.

A frame is bad if a smooth spectrum fits the mean of the mask without it, and not with it. A very
sharp CEST line looks alike, but also darkens its neighbours, so both explanations are fitted. In
tissue, which has no such line all over, the line has to fit better. Elsewhere the bad frame has to.
"""

from collections.abc import Iterator

import numpy as np

from cestlearn.preprocessing.mean_signal import (
    Frames,
    Values,
    dip_of,
    downfield_excess,
    jitter_of,
    spread_of,
)
from cestlearn.preprocessing.smooth_spectrum import lines, nearest_sum, smooth_shapes

_MIN_FRAMES = 12
_MAX_BAD_SHARE = 0.15
_MIN_ERROR, _MIN_MISFIT, _MISFIT_PER_JITTER = 0.025, 0.012, 7.0
_CORE_PPM = {"tissue": 0.95, "liquid": 1.6}
"""Nearer to the dip, Z is steep in tissue and rings in liquids."""
_TOP = 1.03
_CORE_WEIGHT = 0.1
_NOE, _MT_LOSS = 0.018, 0.035
_ONE_SIDED_MT_LOSS, _STRONG_MT_LOSS = 0.1, 0.25
"""The loss of Z near 5 ppm that marks tissue where NOE is not sampled, or is not seen."""
_USUAL_LINE, _LARGEST_LINE = 0.065, 0.17
"""The depths of lines in tissue."""
_TISSUE_LINE_FACTOR = 2.4
"""Exchange makes a line in tissue this much wider than the narrowest."""
_SPARSE_PPM = 0.6
"""A frame with no neighbour nearer than this may be the only sample of a line."""
_SOLUTES_PPM, _AGENTS_PPM = 6.0, 12.0
_NARROWEST_LINE_HZ, _NARROWEST_LINE_PPM = 30.0, 0.12
"""Saturation at 0.35 µT alone makes a line this wide."""
_GARBLED_SHARE, _GARBLED_PER_USUAL = 0.1, 4.0


def bad_frames(
    offsets_ppm: Values, z: Values, frequency_mhz: float | None = None
) -> dict[int, str]:
    """Return the index of each bad frame among `z` (n_voxels, n_frames), with what is wrong.

    `z` is each voxel's signal over the mean M0, in the order of acquisition. A scan with many such
    frames is not a Z-spectrum with a few faults, and gets none.
    """
    if len(offsets_ppm) < _MIN_FRAMES:
        return {}
    spectrum = _MeanSpectrum(offsets_ppm, z, frequency_mhz)
    found: dict[int, str] = {}
    while worst := spectrum.worst_frames(list(found)):
        found |= worst
        if len(found) > max(2, _MAX_BAD_SHARE * len(offsets_ppm)):
            return {}
    clear_of_water = np.flatnonzero(np.abs(offsets_ppm - spectrum.dip) > _CORE_PPM["liquid"])
    garbled = _garbled(offsets_ppm, z, np.setdiff1d(clear_of_water, list(found)))
    return found | dict.fromkeys(garbled, "has an artefact across the image")


class _MeanSpectrum:
    """The mean Z of each frame, and the smooth spectra that fit it without some frames."""

    def __init__(self, offsets_ppm: Values, spectra: Values, frequency_mhz: float | None):
        z = spectra.mean(axis=0)
        # The smooth spectrum follows part of the noise, of which few voxels leave much.
        self.least_jitter = jitter_of(offsets_ppm, z) if len(spectra) < 10 else 0.0
        self.offsets, self.z, self.dip = offsets_ppm, z, dip_of(offsets_ppm, z)
        self.is_tissue, has_noe = tissue_signs(offsets_ppm, z, self.dip)
        core = _CORE_PPM["tissue" if self.is_tissue else "liquid"]
        self.in_core = np.abs(offsets_ppm - self.dip) < core
        self.weights = np.where(self.in_core, _CORE_WEIGHT, 1.0)
        distances = np.sort(np.abs(offsets_ppm[:, None] - offsets_ppm), axis=1)[:, 1]
        lines_reach = _SOLUTES_PPM if has_noe else _AGENTS_PPM
        is_alone = (distances > _SPARSE_PPM) & (np.abs(offsets_ppm) <= lines_reach)
        # A bright frame at 0 ppm may be M0, which normalisation asks about.
        self.can_judge = ~self.in_core | (self.is_tissue & (offsets_ppm != 0))
        self.is_alone, self.has_noe = is_alone, has_noe
        drift = np.linspace(0, 1, len(z))
        self.shapes = np.column_stack(
            [smooth_shapes(offsets_ppm, self.dip, self.is_tissue), -drift, drift - 1]
        )
        self.narrowest = max(_NARROWEST_LINE_PPM, _NARROWEST_LINE_HZ / (frequency_mhz or np.inf))

    def worst_frames(self, known: list[int]) -> dict[int, str]:
        """Return the next bad frame, or pair of neighbours, besides the `known` ones."""
        order = np.array([i for i in np.argsort(self.offsets, kind="stable") if i not in known])
        misfit = self._misfit(known, self.shapes)
        blocks = [
            (self._misfit([*known, *block], self.shapes), block)
            for block in self._candidates(order, misfit)
        ]
        # A pair is tried after a single frame that explains nearly as much.
        for left, block in sorted(blocks, key=lambda b: (_norm(b[0]) + 0.01) * 1.5 ** len(b[1])):
            jitter = spread_of(np.delete(left, [*known, *block, *np.flatnonzero(self.in_core)]))
            jitter = max(jitter, self.least_jitter)
            size = _norm_between(misfit, left)
            places = np.flatnonzero(np.isin(order, block))
            around = order[max(places[0] - 3, 0) : places[-1] + 4]
            is_clear = size > max(_MIN_MISFIT, _MISFIT_PER_JITTER * jitter) * len(block) ** 0.5
            if not (is_clear and np.abs(left[around]).max() < max(size / 4, 3 * jitter)):
                continue
            expected = nearest_sum(self.shapes, self.z, _TOP, self._weights([*known, *block]))[
                block
            ]
            errors = self.z[block] - expected
            if (errors * np.sign(errors[0])).min() < max(_MIN_ERROR, 5 * jitter):
                continue
            if not self._can_judge(block, errors) or self._is_symmetric(block, misfit):
                return {}
            if self._may_be_lines(known, block, float(errors[0]), left, 0.03 * size + 3 * jitter):
                return {}
            rivals = [b[0] for o, b in blocks if len(b) == 1 and _norm_between(o, left) < size / 5]
            if len(block) == 1 and len(rivals) > 1:  # It is not clear which frame is the bad one.
                if not self.has_noe or self.is_alone[rivals].any():
                    return {}
                return dict.fromkeys(rivals, "or its neighbour is off the spectrum")
            return {
                frame: f"is {abs(share):.0%} too {'dark' if share < 0 else 'bright'}"
                for frame, share in zip(block, errors / expected.clip(0.01), strict=True)
            }
        return {}

    def _candidates(self, order: Frames, misfit: Values) -> Iterator[list[int]]:
        """Yield the frames that the smooth spectrum misses most, alone and with a neighbour."""
        worst = np.argsort(-np.abs(misfit[order]))[:4]
        places = worst[np.abs(misfit[order[worst]]) > _MIN_MISFIT / 3].tolist()
        spans = {(p, p + 1) for p in places} | {(p + s, p + s + 2) for p in places for s in (-1, 0)}
        for start, end in sorted(spans):
            if start >= 0 and end <= len(order):
                yield order[start:end].tolist()

    def _can_judge(self, block: list[int], errors: Values) -> bool:
        """Say whether the frames' `errors` are more than ringing or a line that only they see."""
        if not self.is_alone[block].any():
            return bool(self.can_judge[block].all())
        offset = self.offsets[block[0]]
        outwards = self.offsets * np.sign(offset)
        outer = self.z[np.argsort(outwards)][np.sort(outwards) > abs(offset)][:2]
        outshines = len(block) == 1 and self.z[block[0]] > outer.max(initial=0) + _MIN_ERROR
        is_gross = (outshines and len(outer) > 1) or np.abs(errors).min() > _LARGEST_LINE
        return bool(self.has_noe and is_gross and self.can_judge[block].all())

    def _is_symmetric(self, block: list[int], misfit: Values) -> bool:
        """Say whether the other side has the same misfit, which makes it part of MT's line."""
        frame = block[int(np.abs(misfit[block]).argmax())]
        mirrors = np.isclose(self.offsets, -self.offsets[frame], rtol=0.05)
        is_far = abs(self.offsets[frame]) > _AGENTS_PPM
        return bool(is_far and (misfit[mirrors] / misfit[frame] > 0.4).any())

    def _weights(self, without: list[int]) -> Values:
        return np.where(np.isin(np.arange(len(self.z)), without), 0, self.weights)

    def _misfit(self, without: list[int], shapes: Values) -> Values:
        """Return each frame's weighted residual from the best sum of `shapes`."""
        weights = self._weights(without)
        return weights * (self.z - nearest_sum(shapes, self.z, _TOP, weights))

    def _may_be_lines(
        self, known: list[int], block: list[int], error: float, left: Values, margin: float
    ) -> bool:
        """Say whether sharp lines explain the frames `block`, whose removal has `left` a misfit."""
        middle, is_dark = self.offsets[block].mean(), error < 0
        widths = np.geomspace(self.narrowest, max(2, abs(middle) / 3), 8)
        # Dark frames lie on a line, and bright ones between two.
        others = np.delete(self.offsets, block) - middle
        gaps = [np.abs(side).min(initial=5) for side in (others[others < 0], others[others > 0])]
        steps = np.linspace(0, 0.8, 13) if is_dark else np.linspace(0.6, 2.4, 13)
        centres = middle + np.r_[-gaps[0] * steps, gaps[1] * steps]

        def misfit(without: list[int]) -> Values:
            sharp = (lines(self.offsets, centres, w * widths, gaussian=w > 1) for w in (1, 1.5))
            return self._misfit(without, np.column_stack([self.shapes, *sharp]))

        with_lines = misfit(known)
        if not self.is_tissue:
            return _norm_between(with_lines, left) < margin
        # The deeper it is and the further apart the samples, the less likely is a line on just one.
        could_be = is_dark and min(gaps) < (
            _SPARSE_PPM if -error < _USUAL_LINE else _SPARSE_PPM / 2
        )
        if could_be and self._is_one_line(known, middle, min(gaps), left, margin):
            return True
        cost = _norm_between(with_lines, misfit([*known, *block]))
        return _norm_between(left, with_lines) > 1.5 * margin and cost < margin

    def _is_one_line(
        self, known: list[int], near_ppm: float, gap_ppm: float, left: Values, margin: float
    ) -> bool:
        """Say whether a single line, with no broader one under it, fits as well as the fault."""
        plain = smooth_shapes(self.offsets, self.dip, tissue=True, without_ppm=near_ppm)
        centres = near_ppm + gap_ppm * np.linspace(-0.4, 0.4, 9)
        least = max(self.narrowest * _TISSUE_LINE_FACTOR, 0.9 * gap_ppm)
        for width in least * np.geomspace(1, 2.5, 6):
            line = lines(self.offsets, centres, np.array([width]))
            shapes = np.column_stack([plain, self.shapes[:, -2:], line])
            if _norm_between(self._misfit(known, shapes), left) < margin / 2:
                return True
        return False


def tissue_signs(offsets_ppm: Values, z: Values, dip_ppm: float) -> tuple[bool, bool]:
    """Say whether a mean spectrum has the MT of tissue, and whether it shows NOE too."""
    flanks = z[(np.abs(offsets_ppm) >= 3.9) & (np.abs(offsets_ppm) <= 6.5)]
    loss = 1 - float(np.median(flanks)) if len(flanks) else 0.0
    noe = -float(np.median(downfield_excess(offsets_ppm, z, dip_ppm, np.linspace(3, 4.5, 7))))
    if noe > _NOE and loss > _MT_LOSS:
        return True, True
    return loss > (_ONE_SIDED_MT_LOSS if np.isnan(noe) else _STRONG_MT_LOSS), False


def _norm(misfit: Values) -> float:
    return float(np.linalg.norm(misfit))


def _norm_between(worse: Values, better: Values) -> float:
    """Return the size of the one error that would turn the misfit `better` into `worse`."""
    return float(np.sqrt(max(float(worse @ worse - better @ better), 0)))


def _garbled(offsets_ppm: Values, z: Values, frames: Frames) -> list[int]:
    """Find frames that are too bright in many voxels and too dark in many, as stripes are.

    A line only darkens, and noise is alike in all frames.
    """
    frames = frames[np.argsort(offsets_ppm[frames], kind="stable")]
    if len(z) < 50 or len(frames) < _MIN_FRAMES:
        return []
    ordered = z[:, frames] / z[:, frames].mean(axis=1, keepdims=True).clip(0.1) * z.mean()
    padded = np.pad(ordered, ((0, 0), (3, 3)), mode="reflect")
    around = [padded[:, first : first + len(frames)] for first in (0, 1, 2, 4, 5, 6)]
    excess = ordered - ordered.clip(np.min(around, axis=0), np.max(around, axis=0))
    dark, bright = np.quantile(excess, [_GARBLED_SHARE, 1 - _GARBLED_SHARE], axis=0)
    scores = np.minimum(-dark, bright)
    limit = max(_MIN_ERROR, _GARBLED_PER_USUAL * np.quantile(scores, 0.75))
    return [int(frame) for frame in frames[1:-1][scores[1:-1] > limit]]
