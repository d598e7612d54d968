"""How much of a labelled lesion's contrast each model's maps keep."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cestlearn.core.map_names import amplitude_names
from cestlearn.evaluation.image_quality import contrast_kept
from cestlearn.evaluation.metrics import Comparison
from cestlearn.evaluation.summaries import finite_means, pivot, table_of

REST = "rest"
"""As a healthy region, it is the mask without the lesion."""


@dataclass(frozen=True)
class KeptContrast:
    """A row of `lesions.csv`: the share of a lesion's contrast that one map keeps."""

    model: str
    subject: str
    lesion: str
    healthy: str
    target: str
    against: str
    contrast_kept: float
    """NaN where that reference, or the fit, shows next to no contrast."""


def kept_contrasts(
    comparison: Comparison, pairs: Sequence[tuple[str, str]]
) -> Iterator[KeptContrast]:
    """Measure the contrast kept in each (lesion, healthy) pair of regions that a subject has."""
    regions, fit = comparison.regions, comparison.references["fit"]
    for lesion, healthy in pairs:
        if lesion not in regions or healthy not in (*regions, REST):
            continue
        voxels = (regions[lesion], regions.get(healthy, ~regions[lesion]))
        for against, reference in comparison.references.items():
            for prediction in comparison.predictions:
                for name in amplitude_names(reference.names) or reference.names:
                    kept = contrast_kept(prediction.maps[name], reference[name], *voxels)
                    if math.isnan(contrast_kept(fit[name], fit[name], *voxels)):
                        kept = math.nan  # A model cannot learn what its targets do not show.
                    whose = (prediction.model, comparison.subject)
                    yield KeptContrast(*whose, lesion, healthy, name, against, kept)


def mean_contrasts(
    contrasts: Sequence[KeptContrast], against: str
) -> dict[tuple[str, str, str], dict[str, float]]:
    """For each (lesion, healthy, model), average each target's share over the subjects."""
    table = table_of((kept for kept in contrasts if kept.against == against), KeptContrast)
    return pivot(finite_means(table, ["lesion", "healthy", "model", "target"])["contrast_kept"])
