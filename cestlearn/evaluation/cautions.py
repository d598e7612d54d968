"""Reasons to doubt a model, from its scores on held-out voxels."""

from collections.abc import Sequence

from cestlearn.evaluation.lesion_contrast import REST, KeptContrast, mean_contrasts
from cestlearn.evaluation.metrics import OUTLIER, Score, mean_over, whole_mask

_MANY_FLAGGED = 0.1
_LOW_COVERAGE = 0.8


def outlier_cautions(share: float, whose: str = "the") -> list[str]:
    if not share > _MANY_FLAGGED:
        return []
    return [
        f"{share:.0%} of the mask lies outside {whose} training data. Do not trust the voxels of "
        f"{OUTLIER}.nii.gz. Look for a lesion, motion, more noise or another protocol."
    ]


def trust_cautions(scores: Sequence[Score], targets: Sequence[str]) -> list[str]:
    cautions, whole = [], whole_mask(scores)
    worst: dict[str, Score] = {}
    for entry in whole:
        if entry.subject not in worst or entry.flagged > worst[entry.subject].flagged:
            worst[entry.subject] = entry
    for subject, entry in worst.items():
        found = outlier_cautions(entry.flagged, f"the {entry.model} model's")
        cautions += [f"{subject}: {caution}" for caution in found]
    for model in dict.fromkeys(entry.model for entry in whole):
        own = [entry for entry in whole if entry.model == model]
        coverage = {target: mean_over(own, target, "coverage") for target in targets}
        if low := [f"{t} ({c:.0%})" for t, c in coverage.items() if c < _LOW_COVERAGE]:
            cautions.append(
                f"The {model} model's 90% intervals hold too few held-out voxels of "
                f"{', '.join(low)}. Its uncertainty maps understate these errors."
            )
    return cautions


_MIN_R_SQUARED = 0.25


def unlearned_cautions(scores: Sequence[Score], targets: Sequence[str]) -> list[str]:
    """A model that predicts the mean everywhere has smooth maps and a harmless-looking NRMSE."""
    cautions = []
    whole = whole_mask(scores)
    for model in dict.fromkeys(entry.model for entry in whole):
        own = [entry for entry in whole if entry.model == model]
        if weak := [t for t in targets if mean_over(own, t, "r_squared") < _MIN_R_SQUARED]:
            cautions.append(
                f"The {model} model explains under {_MIN_R_SQUARED:.0%} of the variance of the "
                f"fitted {', '.join(weak)}. Its maps of these say little more than their mean."
            )
    return cautions


_LITTLE_CONTRAST = 0.6


def lost_contrast_cautions(contrasts: Sequence[KeptContrast]) -> list[str]:
    """Name the models that keep little of the fit's contrast between a user's two regions."""
    if any(kept.against == "truth" for kept in contrasts):
        return []  # The simulator's regions also differ by chance, in pools without a lesion.
    poor: dict[tuple[str, str], list[str]] = {}
    # Of many labels that are each set against the rest, most are tissues.
    one_label = len({kept.lesion for kept in contrasts}) == 1
    for (lesion, healthy, model), shares in mean_contrasts(contrasts, "fit").items():
        for target, share in shares.items():
            if (one_label or healthy != REST) and share < _LITTLE_CONTRAST:
                poor.setdefault((lesion, target), []).append(f"{model} {share:.0%}")
    return [
        f"Little of the {target} contrast of {lesion} is kept: {', '.join(models)}."
        for (lesion, target), models in poor.items()
    ]
