"""A lesion minus the other side. Regions are paired by their names."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from cestlearn.evaluation.regions import WHOLE_MASK, RegionResult, ratio

_OTHER_SIDE = r"contralateral|contra|mirrored|mirror|other side"
_SIDES = {"left": "right", "ipsilateral": "contralateral", "ipsi": "contra"}
_HEALTHY = rf"{_OTHER_SIDE}|healthy|normal|control|reference|nawm"
_LESION = r"\b(lesion|stroke|infarct|core|penumbra|tumou?r|o?edema|ipsilateral|ipsi)\b"
_ABOUT_THE_FIT = re.compile(r".*_(se|sd)|residual|r_squared|clusters|outlier|outlier_score")


@dataclass(frozen=True)
class RegionDifference:
    """A row of `region_differences.csv`: one map's estimate in a region, minus that in another."""

    subject: str
    region: str
    other: str
    map: str
    difference: float
    difference_se: float
    relative: float
    """The difference as a share of the other region's estimate."""

    @property
    def name(self) -> str:
        """What tables and figures call the pair."""
        return f"{self.region} − {self.other}"


def describes_tissue(name: str) -> bool:
    """Tell whether a map is a measurement, and not an error or a residual."""
    return not _ABOUT_THE_FIT.fullmatch(name)


def region_pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pair each region with its other side.

    That is `X_contralateral` for `X`, and `X_right` for `X_left`. A lesion that has neither gets a
    region called `contralateral` or `healthy`. Any two regions that stand alone are a pair too.
    """
    words = {name: " ".join(re.findall(r"[^\W_]+", name.lower())) for name in names}
    words.pop(WHOLE_MASK, None)
    healthy = [name for name, own in words.items() if re.fullmatch(_HEALTHY, own)]
    healthy.sort(key=lambda name: not re.fullmatch(_OTHER_SIDE, words[name]))
    pairs = []
    for name, own in words.items():
        swapped = " ".join(_SIDES.get(word, word) for word in own.split())
        mirror = rf"{own} ({_OTHER_SIDE})|({_OTHER_SIDE}) {own}|{swapped}"
        others = [
            other for other in words if words[other] != own and re.fullmatch(mirror, words[other])
        ]
        if re.search(_LESION, own) and not re.search(rf"\b({_OTHER_SIDE})\b", own):
            others += healthy
        pairs += [(name, other) for other in others[:1]]
    if not pairs and len(words) == 2:
        first, second = sorted(words, key=lambda name: name in healthy)
        return [(first, second)]
    return pairs


def region_differences(
    subject: str, results: Mapping[str, RegionResult]
) -> Iterator[RegionDifference]:
    """Yield the difference in each measured map, for each pair among a scan's regions."""
    for region, other in region_pairs(results):
        ours, theirs = results[region].estimates, results[other].estimates
        for name in (name for name in ours if name in theirs and describes_tissue(name)):
            one, base = ours[name], theirs[name]
            difference, se = one.value - base.value, math.hypot(one.se, base.se)
            relative = math.nan if base.detected == "no" else ratio(difference, abs(base.value))
            yield RegionDifference(subject, region, other, name, difference, se, relative)
