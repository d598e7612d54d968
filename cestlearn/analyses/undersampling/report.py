"""The report of `analysis=undersampling`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from cestlearn.analyses.path.report import label_errors
from cestlearn.core.scan import amplitude_names
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import Comparison, Score, mean_over, score, whole_mask
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.plot.comparisons import comparison_maps
from cestlearn.plot.figures import new_figure
from cestlearn.plot.labels import format_error, short_name
from cestlearn.plot.slices import Slicer
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import cohort_sections
from cestlearn.report.sensitivity import lesion_sections, lowest_sensitivity
from cestlearn.report.tables import Table

LEARNED = ""


@dataclass(frozen=True, eq=False)
class Acceleration:
    """Each comparison has one subject and one prediction."""

    factor: float
    learned: Sequence[Comparison]
    fits: Mapping[str, Sequence[Comparison]]
    """By pattern."""
    responses: Sequence[Response]
    """The learned model's."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        names = self.learned[0].references["fit"].names
        return amplitude_names(names) or names

    @cached_property
    def scores(self) -> dict[str, list[Score]]:
        """By pattern, and under `LEARNED` those of the model."""
        each = {LEARNED: self.learned, **self.fits}
        return {key: [s for c in group for s in score(c)] for key, group in each.items()}

    def whole_mask(self, key: str, split: Split) -> list[Score]:
        return [entry for entry in whole_mask(self.scores[key]) if entry.split == split]

    def errors(self, key: str, split: Split) -> list[float]:
        return [mean_over(self.whole_mask(key, split), name) for name in self.names]

    def best_pattern(self, split: Split) -> str | None:
        """As in the paper, by the scored subjects' own NRMSE, which favours the fit."""
        return min(self.fits, key=lambda pattern: sum(self.errors(pattern, split)), default=None)


def write_undersampling_report(
    path: Path,
    title: str,
    cautions: list[str],
    accelerations: Sequence[Acceleration],
    responses: Sequence[Response],
    contrasts: Sequence[KeptContrast],
    qualities: Sequence[Quality],
) -> None:
    text = (
        "NRMSE against the fit of all offsets, as means over subjects. A pattern repeats over the "
        "ascending offsets, and 1 keeps one. The best has the lowest sum of these errors, on the "
        "scored subjects themselves."
    )
    sections = [Section("Summary", text, summary_table(accelerations))]
    subjects = accelerations[0].learned
    for split in dict.fromkeys(comparison.split for comparison in subjects):
        figure = _error_figure(accelerations, split)
        sections.append(Section(f"Errors ({SPLIT_NAMES[split]})", images=[embed(figure)]))
    sections += lesion_sections(responses, contrasts)
    first, slicer = subjects[0], Slicer(subjects[0].grid)
    for acceleration in reversed(accelerations):
        best = acceleration.best_pattern(first.split)
        shown = [acceleration.learned[0], *(acceleration.fits[best][:1] if best else [])]
        both = replace(
            first,
            references={"fit": first.references["fit"]},
            predictions=tuple(comparison.predictions[0] for comparison in shown),
        )
        sections.append(
            Section(
                f"Maps of {first.subject} at R = {acceleration.factor:g}",
                slicer.caption,
                images=[embed(comparison_maps(slicer, both, acceleration.names))],
                folded=acceleration is not accelerations[-1],
            )
        )
    write_page(path, title, cautions, [*sections, *cohort_sections(qualities)])


def summary_table(accelerations: Sequence[Acceleration]) -> Table:
    names = accelerations[0].names
    table = [["subjects", "R", "model", "inputs", *map(short_name, names), "sensitivity"]]
    for split in dict.fromkeys(comparison.split for comparison in accelerations[0].learned):
        for acceleration in accelerations:
            best = acceleration.best_pattern(split)
            for key in [LEARNED, best] if best else [LEARNED]:
                example = acceleration.whole_mask(key, split)[0]
                row = [SPLIT_NAMES[split], f"{acceleration.factor:g}", example.model]
                errors = map(format_error, names, acceleration.errors(key, split))
                lowest = lowest_sensitivity(acceleration.responses, example.model, split)
                table.append([*row, str(example.n_inputs), *errors, lowest])
    return table


def _error_figure(accelerations: Sequence[Acceleration], split: Split) -> Figure:
    names = accelerations[0].names
    factors = [acceleration.factor for acceleration in accelerations]
    learned = [acceleration.errors(LEARNED, split) for acceleration in accelerations]
    every = [(a.factor, a.errors(pattern, split)) for a in accelerations for pattern in a.fits]
    best = [(a.factor, a.errors(p, split)) for a in accelerations if (p := a.best_pattern(split))]
    method = accelerations[0].learned[0].predictions[0].model
    figure = new_figure(3 * max(len(names), 2), 3.3)
    for index, (axes, name) in enumerate(
        zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True)
    ):
        for points, style, label in (
            (every, "k.", "fit, each pattern"),
            (best, "C0o-", "fit, best pattern"),
            (list(zip(factors, learned, strict=True)), "C1o-", method),
        ):
            axes.plot([r for r, _ in points], [e[index] for _, e in points], style, label=label)
        label_errors(axes, name)
        axes.set(xticks=factors, xlabel="reduction factor R")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure
