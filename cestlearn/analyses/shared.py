"""What the reports of several analyses have in common."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from cestlearn.core.cautions import CestWarning
from cestlearn.core.map_names import is_position
from cestlearn.evaluation.error_measures import STANDARDISED
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import Comparison, Score
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import Split
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.study import Study
from cestlearn.models.card import ModelCard
from cestlearn.plot.labels import marked_title, short_name
from cestlearn.report.methods.paragraph import methods_section
from cestlearn.report.methods.training import scoring_sentences, target_sentences
from cestlearn.report.page import Section, write_page
from cestlearn.report.quality import cohort_sections
from cestlearn.report.sensitivity import LOWEST, contrast_ranges


@dataclass(frozen=True, eq=False)
class Page:
    """What the report of every analysis has around its own sections."""

    topic: str
    simulated: bool
    cautions: Sequence[CestWarning]
    qualities: Sequence[Quality]
    methods: Sequence[str]
    """The sentences of the methods paragraph."""

    @property
    def title(self) -> str:
        """The heading of the page and of the terminal's table."""
        return marked_title(self.topic, self.simulated)

    def write(self, path: Path, sections: Iterable[Section]) -> None:
        """Write the cautions, the `sections`, the quality of the scans, and the methods."""
        quality = cohort_sections(self.qualities)
        write_page(
            path, self.title, self.cautions, [*sections, *quality, methods_section(self.methods)]
        )


@dataclass(frozen=True, eq=False)
class HeldOutReport:
    """The results of several models on the held-out subjects of one study."""

    card: ModelCard
    comparisons: Sequence[Comparison]
    scores: Sequence[Score]
    responses: Sequence[Response]
    contrasts: Sequence[KeptContrast]

    @property
    def notes(self) -> list[str]:
        """The sentences that explain the summary table."""
        return [LOWEST] if self.responses else []

    def contrast_ranges(self, split: Split) -> dict[str, str]:
        """Format the range of lesion contrast that each model keeps in the subjects of a split."""
        subjects = {c.subject for c in self.comparisons if c.split == split}
        return contrast_ranges([kept for kept in self.contrasts if kept.subject in subjects])


def study_sentences(study: Study, folds: Sequence[Fold], own: Iterable[str]) -> list[str]:
    """Return the methods of an analysis that trains models, around its `own` sentences."""
    steps = [subject.steps for subject in study.subjects]
    splits = {fold.split for fold in folds if fold.scored}
    return [*target_sentences(study.card, study.qualities, steps), *own, *scoring_sentences(splits)]


def label_errors(axes: Axes, name: str) -> None:
    """Title a chart of one target's errors, and give it a y axis from 0 in their unit."""
    axes.set_title(short_name(name), fontsize=10)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.grid(alpha=0.3)
    if name == STANDARDISED or is_position(name):
        axes.set_ylabel("RMSE (SD)" if name == STANDARDISED else "RMSE (ppm)")
    else:
        axes.set_ylabel("NRMSE")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
