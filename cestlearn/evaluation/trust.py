"""Whether uncertainties hold on held-out voxels, and how many voxels lie outside training."""

from collections.abc import Sequence

from cestlearn.core.scan import ParameterMaps
from cestlearn.evaluation.metrics import OUTLIER, Score, mean_over, whole_mask

_MANY_FLAGGED = 0.1
_LOW_COVERAGE = 0.8


def flagged_share(trust: ParameterMaps) -> float:
    """Of the voxels that have values."""
    return float(trust[OUTLIER].nanmean())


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
