"""Which regions a run measures a lesion's contrast between."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.evaluation.lesion_contrast import REST, KeptContrast, kept_contrasts
from cestlearn.evaluation.metrics import Comparison
from cestlearn.evaluation.splits import Split
from cestlearn.settings.analyses import LesionRegions
from cestlearn.simulation.subjects import LESION_PAIRS


class NamedRegions(dict[str, Tensor]):
    """A subject's regions by name, which remember the numbers of the labels that have names."""

    def __init__(self, regions: Mapping[str, Tensor], label_names: Mapping[int, str]):
        super().__init__(regions)
        self.by_number = {f"label_{number}": name for number, name in label_names.items()}


def _name_in(regions: Iterable[str], region: str) -> str:
    """Return a subject's own name for a region that the user may have given by its number."""
    return regions.by_number.get(region, region) if isinstance(regions, NamedRegions) else region


def check_regions(wanted: LesionRegions, regions: Iterable[Iterable[str]]) -> None:
    """Refuse a named region that is among no subject's `regions`."""
    regions = list(regions)
    known = list(dict.fromkeys(name for own in regions for name in own))
    for region in (*wanted.lesion, *(name for name in wanted.healthy if name != REST)):
        if not any(_name_in(own, region) in own for own in regions):
            remedy = suggest(region, known) if known else "Give labels in the subjects table."
            raise InputError(f"no subject has the region '{region}'. {remedy}")


def lesion_contrasts(
    wanted: LesionRegions, comparisons: Sequence[Comparison]
) -> list[KeptContrast]:
    """Measure the named pairs of regions, or else those that each test subject's labels suggest."""

    def pairs(comparison: Comparison) -> Sequence[tuple[str, str]]:
        named, own = zip(wanted.lesion, wanted.healthy, strict=True), comparison.regions
        return [(_name_in(own, a), _name_in(own, b)) for a, b in named] or _default_pairs(
            comparison
        )

    return [kept for c in comparisons for kept in kept_contrasts(c, pairs(c))]


def _default_pairs(comparison: Comparison) -> Sequence[tuple[str, str]]:
    """Two labels are a lesion and its control. Any other number are each set against the rest."""
    if "truth" in comparison.references:
        return LESION_PAIRS
    cross_validated = comparison.split in (Split.LEFT_OUT, Split.BLOCKED)
    labels = [] if cross_validated else list(comparison.regions)
    return [(labels[0], labels[1])] if len(labels) == 2 else [(label, REST) for label in labels]
