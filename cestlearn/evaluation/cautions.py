"""Reasons to doubt a model, from its scores on held-out voxels."""

from collections.abc import Sequence

from cestlearn.core.cautions import caution, cautions_about
from cestlearn.evaluation.lesion_contrast import REST, KeptContrast, mean_contrasts
from cestlearn.evaluation.metrics import OUTLIER, Score
from cestlearn.evaluation.summaries import score_table, target_means

_MANY_FLAGGED = 0.1
_LOW_COVERAGE = 0.8
_MIN_R_SQUARED = 0.25
_LITTLE_CONTRAST = 0.6


def check_outliers(share: float, whose: str = "the") -> None:
    """Caution if the flagged `share` of a mask is over 10%."""
    if share > _MANY_FLAGGED:
        caution(
            f"{share:.0%} of the mask lies outside {whose} training data. Do not trust the voxels "
            f"that {OUTLIER}.nii.gz marks. Look for a lesion, motion, more noise or another "
            "protocol."
        )


def check_scores(scores: Sequence[Score], targets: Sequence[str]) -> None:
    """Caution about targets that were not learned, many outliers, and too narrow intervals."""
    table = score_table(scores, targets)
    # A model that predicts the mean everywhere has smooth maps and a harmless-looking NRMSE.
    for model, own in target_means(table, ["model"], "r_squared").items():
        if weak := [target for target, r_squared in own.items() if r_squared < _MIN_R_SQUARED]:
            caution(
                f"The {model} model explains under {_MIN_R_SQUARED:.0%} of the variance of the "
                f"fitted {', '.join(weak)}. These predicted maps say little more than one mean "
                "value would."
            )
    worst = table.dropna(subset="flagged").groupby("subject", sort=False)["flagged"].idxmax()
    for subject, model, flagged in table.loc[worst, ["subject", "model", "flagged"]].to_numpy():
        with cautions_about(subject):
            check_outliers(flagged, f"the {model} model's")
    for model, coverage in target_means(table, ["model"], "coverage").items():
        if low := [f"{t} ({c:.0%})" for t, c in coverage.items() if c < _LOW_COVERAGE]:
            caution(
                f"The {model} model's 90% intervals contain the fit's value in too few held-out "
                f"voxels of {', '.join(low)}. Its uncertainty maps understate these errors."
            )


def check_contrasts(contrasts: Sequence[KeptContrast]) -> None:
    """Caution about models that keep little of the fit's contrast between a user's two regions."""
    if any(kept.against == "truth" for kept in contrasts):
        return  # The simulator's regions also differ by chance, in pools without a lesion.
    poor: dict[tuple[str, str], list[str]] = {}
    # Of many labels that are each set against the rest, most are tissues.
    one_label = len({kept.lesion for kept in contrasts}) == 1
    for (lesion, healthy, model), shares in mean_contrasts(contrasts, "fit").items():
        for target, share in shares.items():
            if (one_label or healthy != REST) and share < _LITTLE_CONTRAST:
                poor.setdefault((lesion, target), []).append(f"{model} {share:.0%}")
    for (lesion, target), models in poor.items():
        caution(f"Little of the {target} contrast of {lesion} is kept: {', '.join(models)}.")
