"""Reasons to doubt a model, from its scores on held-out voxels."""

from collections.abc import Sequence

from cestlearn.evaluation.lesion_contrast import REST, KeptContrast, mean_contrasts
from cestlearn.evaluation.metrics import OUTLIER, Score
from cestlearn.evaluation.summaries import score_table, target_means

_MANY_FLAGGED = 0.1
_LOW_COVERAGE = 0.8
_MIN_R_SQUARED = 0.25
_LITTLE_CONTRAST = 0.6


def outlier_cautions(share: float, whose: str = "the") -> list[str]:
    """Return a caution if the flagged `share` of a mask is over 10%."""
    if not share > _MANY_FLAGGED:
        return []
    return [
        f"{share:.0%} of the mask lies outside {whose} training data. Do not trust the voxels of "
        f"{OUTLIER}.nii.gz. Look for a lesion, motion, more noise or another protocol."
    ]


def trust_cautions(scores: Sequence[Score], targets: Sequence[str]) -> list[str]:
    """Name the subjects with many flagged voxels, and the models whose intervals are too narrow."""
    cautions, table = [], score_table(scores, targets)
    worst = table.dropna(subset="flagged").groupby("subject", sort=False)["flagged"].idxmax()
    for subject, model, flagged in table.loc[worst, ["subject", "model", "flagged"]].to_numpy():
        cautions += [f"{subject}: {c}" for c in outlier_cautions(flagged, f"the {model} model's")]
    for model, coverage in target_means(table, ["model"], "coverage").items():
        if low := [f"{t} ({c:.0%})" for t, c in coverage.items() if c < _LOW_COVERAGE]:
            cautions.append(
                f"The {model} model's 90% intervals hold too few held-out voxels of "
                f"{', '.join(low)}. Its uncertainty maps understate these errors."
            )
    return cautions


def unlearned_cautions(scores: Sequence[Score], targets: Sequence[str]) -> list[str]:
    """Name the models that explain little of a target, although their NRMSE may look harmless."""
    return [
        f"The {model} model explains under {_MIN_R_SQUARED:.0%} of the variance of the fitted "
        f"{', '.join(weak)}. Its maps of these say little more than their mean."
        for model, own in target_means(score_table(scores, targets), ["model"], "r_squared").items()
        if (weak := [target for target, r_squared in own.items() if r_squared < _MIN_R_SQUARED])
    ]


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
