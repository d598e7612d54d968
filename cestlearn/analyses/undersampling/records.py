"""The errors of fits and of a learned model, each with fewer offsets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cestlearn.core.map_names import amplitude_names
from cestlearn.evaluation.metrics import Comparison, Score, mean_over, score, whole_mask
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import Split

LEARNED = ""


@dataclass(frozen=True, eq=False)
class Acceleration:
    """The results with 1/`factor` of the offsets. Each comparison has one prediction."""

    factor: float
    learned: Sequence[Comparison]
    fits: Mapping[str, Sequence[Comparison]]
    """The fits by their pattern of kept offsets, such as "011"."""
    responses: Sequence[Response]
    """The sensitivity of the learned model."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The targets that are compared: the solutes' amplitudes."""
        names = self.learned[0].references["fit"].names
        return amplitude_names(names) or names

    @cached_property
    def scores(self) -> dict[str, list[Score]]:
        """The scores of each pattern's fit, and under `LEARNED` those of the model."""
        each = {LEARNED: self.learned, **self.fits}
        return {key: [s for c in group for s in score(c)] for key, group in each.items()}

    def errors(self, key: str, split: Split) -> list[float]:
        """Return each target's mean error over a split's subjects, for a pattern or `LEARNED`."""
        own = [entry for entry in whole_mask(self.scores[key]) if entry.split == split]
        return [mean_over(own, name) for name in self.names]

    def best_pattern(self, split: Split) -> str | None:
        """Choose by the scored subjects' own NRMSE, as Glang et al. do. That favours the fit."""
        return min(self.fits, key=lambda pattern: sum(self.errors(pattern, split)), default=None)
